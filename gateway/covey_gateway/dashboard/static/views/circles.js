// What the peers' presences add up to, in words. A circle is all who can share one model.

import { isLinked, state } from "../live.js";
import { count, number, percent } from "../words.js";

export const peers = () =>
  state.peers.peers.map((peer) => (isLinked() ? peer : { ...peer, state: "unknown" }));
export const peerNamed = (name) => peers().find((peer) => peer.name === name);
export const isSpeaking = (peer) => ["online", "training"].includes(peer.state);
export const short = (digest) => digest.slice(0, 8);

// A tone, a headline and a detail.
export function agreement(circle) {
  const { task, peers, learning, with_model, model, agreeing, releases, accuracy } = circle;
  if (state.peers.circles.some((other) => other !== circle && other.task === task))
    return ["warn", "Tasks differ", `Peers with another version of ${task} ignore these`];
  if (!model)
    return learning
      ? ["accent", "Learning", "The first model is under way"]
      : ["void", "No model yet", "No peer has learned one"];
  if (agreeing === peers)
    return ["good", peers > 1 ? `All ${number(peers)} agree` : "One peer", `Model ${short(model)}`];
  // Peers that merge a classifier end with models that are alike, but not the same.
  if (!releases)
    return [
      learning ? "accent" : with_model < peers ? "warn" : "good",
      accuracy == null ? count(with_model, "model") : `About ${percent(accuracy, 0)} right`,
      "Each keeps its own merge",
    ];
  return [
    learning ? "accent" : "warn",
    `${number(agreeing)} of ${number(peers)} agree`,
    `Most use ${short(model)}`,
  ];
}
