// Devices at a glance: named tiles for a few, and small cells for many.

import { legend } from "../charts.js";
import { h } from "../dom.js";
import { toneOf } from "../parts.js";
import { STATES, WARNINGS, byConcern, byName, count, number } from "../words.js";

const MOST_TILES = 24;
const MOST_CELLS = 2000;
const TONES = {
  good: "Well",
  air: "Armed",
  warn: "Needs a look",
  bad: "Open alerts",
  off: "Offline",
  void: "Not heard",
};

function describe(device) {
  if (device.alerts) return count(device.alerts, "alert");
  return WARNINGS[device.warnings[0]] ?? STATES[device.state].label;
}

// The Fleet view is the way through these by keyboard.
export const cells = (list, tone = toneOf) =>
  h(
    "div.cells",
    { "aria-hidden": true, class: list.length > 300 ? "many" : "" },
    list.map((device) =>
      h("a", {
        key: device.name,
        class: tone(device),
        href: `#/fleet/${device.name}`,
        title: `${device.name}: ${describe(device)}`,
        tabindex: -1,
      }),
    ),
  );

const tile = (device) =>
  h(
    "a.tile",
    { key: device.name, href: `#/fleet/${device.name}`, class: toneOf(device), title: device.name },
    h("b", device.name),
    h("span.note", h("i.dot"), describe(device)),
  );

export function tiles(all) {
  if (all.length <= MOST_TILES) return h("div.tiles", all.sort(byName).map(tile));
  const shown = all.sort(byConcern).slice(0, MOST_CELLS).sort(byName);
  return [
    cells(shown),
    legend(Object.entries(TONES)),
    shown.length < all.length && h("p.note", `The ${number(shown.length)} of most concern.`),
  ];
}
