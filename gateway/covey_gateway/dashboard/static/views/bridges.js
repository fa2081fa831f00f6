// The brokers, and the peers that hang on each.

import { h } from "../dom.js";
import { devices, hasGateway, isLinked, state } from "../live.js";
import { badge, card } from "../parts.js";
import { count } from "../words.js";
import { isSpeaking, peers } from "./circles.js";
import { tiles } from "./tiles.js";

const row = (key, kind, head, list) =>
  h("li", { key }, h("div.node", { class: kind }, head), h("div.pile", tiles(list)));

function bridge({ name, address, hub, heard }, hanging) {
  const known = isLinked() && heard;
  const head = [
    h("p", h("b", name), badge(known ? "good" : "off", known ? "Up" : "Not heard")),
    h("p.note", hub ? "The hub" : `Bridged, at ${address}`),
    h("p.note", hanging.length ? count(hanging.length, "peer") : "No peer is heard on it"),
  ];
  return row(name, !known ? "vacant" : hub ? "hub" : "", head, hanging);
}

export function bridgesCard(action) {
  const { bridges } = state.peers;
  const where = new Map(peers().map((peer) => [peer.name, isSpeaking(peer) && peer.bridge]));
  const listed = new Set(bridges.map(({ name }) => name));
  const all = devices().filter(({ name }) => where.has(name) || !hasGateway());
  const on = (name) => all.filter((device) => where.get(device.name) === name);
  const rest = all.filter((device) => !listed.has(where.get(device.name)));
  return card(
    { title: "Bridges", class: "needs-link", action },
    h(
      "ul.bridges",
      bridges.map((each) => bridge(each, on(each.name))),
      rest.length > 0 && row(" ", "vacant", h("p.note", "On no known bridge"), rest),
    ),
  );
}
