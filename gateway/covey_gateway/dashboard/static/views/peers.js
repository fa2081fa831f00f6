// Learning among peers: whether they agree, the bridges, and what each says of itself.

import { h } from "../dom.js";
import { hasGateway, isLinked, state } from "../live.js";
import {
  badge,
  card,
  deviceLink,
  empty,
  figure,
  heading,
  pageOf,
  searchBox,
  status,
  table,
} from "../parts.js";
import { NONE, byName, count, decimal, number, percent, sentence } from "../words.js";
import { bridgesCard } from "./bridges.js";
import { agreement, isSpeaking, peers, short } from "./circles.js";

const PAGE = 50;

const links = (names) =>
  names.length ? names.map((name, index) => [index > 0 && ", ", deviceLink(name)]) : NONE;
const role = (peer) => badge(peer.role === "kernel" ? "accent" : "off", peer.role.toUpperCase());
const spent = (peer) => `${decimal(peer.epsilon_spent, 2)} of ${number(peer.epsilon)}`;

function model(peer) {
  if (!peer.model) return h("span.note", "None yet");
  const circle = state.peers.circles.find((each) => each.circle === peer.circle);
  const differs = isSpeaking(peer) && circle?.releases > 0 && circle.model !== peer.model;
  return h("span.flags", h("code", short(peer.model)), differs && badge("warn", "Differs"));
}

function learned({ releases, exchanges, accuracy }) {
  if (releases) return count(releases, "release");
  const score = accuracy == null ? "" : `, about ${percent(accuracy, 0)} right`;
  return exchanges || score ? count(exchanges, "exchange") + score : NONE;
}

const doubted = (peer) =>
  isLinked() &&
  peer.doubted_by > 0 &&
  badge(peer.suspect ? "warn" : "off", `Doubted by ${number(peer.doubted_by)}`);

const COLUMNS = [
  {
    label: "Peer",
    class: "lead",
    cell: (peer) => h("span.flags", deviceLink(peer.name), doubted(peer)),
  },
  {
    label: "Role",
    class: "aside",
    cell: (peer) => (isSpeaking(peer) ? role(peer) : status(peer.state)),
  },
  {
    label: "Activity",
    class: "wide activity",
    cell: (peer) => (isSpeaking(peer) ? sentence(peer.activity) : h("span.old", "As last heard")),
  },
  { label: "Model", class: "half", cell: model },
  { label: "Learned from", class: "half", cell: learned },
  { label: "ε spent", class: "half", cell: spent },
  { label: "Bridge", class: "half clipped", cell: (peer) => peer.bridge || "The hub" },
  { label: "Latest cluster", class: "half names", cell: (peer) => links(peer.cluster) },
  { label: "Doubts", class: "half names", cell: (peer) => links(peer.doubts) },
];

function circleCard(circle) {
  const [tone, headline, detail] = agreement(circle);
  return card(
    {
      key: `${circle.task} ${circle.circle}`,
      title: `Task ${circle.task}`,
      class: "needs-link circle",
      action: badge(tone, headline),
    },
    h(
      "dl.figures",
      figure("Peers", number(circle.peers), `${number(circle.learning)} learning now`),
      figure("With a model", number(circle.with_model), detail),
      circle.releases > 0 && figure("Releases", number(circle.releases), "in a typical peer’s sum"),
      circle.accuracy != null &&
        figure("Accuracy", `about ${percent(circle.accuracy, 0)}`, "median of noised scores"),
    ),
  );
}

export function peerCard(peer) {
  return card(
    {
      title: [`A peer for ${peer.task}`, isSpeaking(peer) && role(peer), doubted(peer)],
      note: isSpeaking(peer) ? peer.activity && `${peer.name} ${peer.activity}.` : "As last heard.",
      class: "needs-link peer",
    },
    h(
      "dl.figures",
      COLUMNS.slice(3).map(({ label, cell }) => figure(label, cell(peer))),
    ),
  );
}

export function peersView({ params }) {
  const all = peers().sort(byName);
  const heard = `${number(all.filter(isSpeaking).length)} of ${count(all.length, "peer")} heard now`;
  const title = heading(
    "Peers",
    all.length > 0 && heard + (hasGateway() ? " · they learn while no gateway is in reach" : ""),
    all.length > 0 && searchBox("Search peers", params.search),
  );
  if (!all.length) {
    const how = "A device becomes one with a [peers] table in its device.toml.";
    return [title, card({}, empty("peers", "No peer has been heard", how))];
  }
  const words = (params.search ?? "").toLowerCase().split(/\s+/);
  const found = all.filter(({ name, task, bridge, model, activity }) => {
    const text = `${name} ${task} ${bridge} ${model ?? ""} ${activity}`.toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const [shown, pager] = pageOf(found, params.page, PAGE);
  return [
    title,
    isLinked() && state.peers.circles.map(circleCard),
    card(
      { class: "flush needs-link" },
      found.length
        ? table("peers", COLUMNS, shown, (peer) => peer.name)
        : empty("search", "No peer matches", "Try other words."),
      pager,
    ),
    bridgesCard(),
  ];
}
