// The overview's answers in a fleet with no gateway. Each is [[tone, headline, detail], picture].

import { legend } from "../charts.js";
import { h } from "../dom.js";
import { isLinked, state } from "../live.js";
import { meter } from "../parts.js";
import { count, decimal, number, percent } from "../words.js";
import { agreement, isSpeaking, peers } from "./circles.js";

const UNHEARD = [["void", "Unknown", "No peer can be heard now"]];

export function bridging() {
  const { bridges } = state.peers;
  if (!isLinked()) return [["void", "Unknown", "No broker is in reach"]];
  const quiet = bridges.filter((bridge) => !bridge.heard);
  const up = bridges.length - quiet.length;
  const picture = legend(
    bridges.slice(0, 4).map((b) => [b.heard ? "good" : "off", `${number(b.peers)} on ${b.name}`]),
  );
  if (!quiet.length)
    return [["good", `${number(up)} of ${number(up)} up`, "Each broker is heard"], picture];
  const names = quiet.map(({ name }) => name).join(", ");
  const headline = `${number(up)} of ${number(bridges.length)} heard`;
  return [["warn", headline, `Down, cut off or with no peer: ${names}`], picture];
}

export function peerLearning() {
  const [circle, ...others] = state.peers.circles;
  if (!isLinked() || !circle) return UNHEARD;
  const { task, peers, learning, with_model, agreeing, releases } = circle;
  const facts = [
    task,
    releases > 0 && count(releases, "release"),
    learning > 0 && `${number(learning)} learning`,
    others.length > 0 && count(others.length, "other task"),
  ];
  return [
    agreement(circle),
    [
      meter((releases ? agreeing : with_model) / peers),
      h("p.legend", facts.filter(Boolean).join(" · ")),
    ],
  ];
}

export function peerPrivacy() {
  const heard = peers().filter(isSpeaking);
  if (!heard.length) return UNHEARD;
  const most = heard.reduce((a, b) => (b.epsilon_spent > a.epsilon_spent ? b : a));
  const share = Math.min(1, most.epsilon_spent / most.epsilon || 0);
  return [
    [
      "good",
      `ε ${decimal(most.epsilon_spent, 2)} of ${number(most.epsilon)}`,
      "The most on any peer. New records bring a budget of their own",
    ],
    [meter(share), h("p.legend", `${percent(share, 0)} of that peer’s ε`)],
  ];
}
