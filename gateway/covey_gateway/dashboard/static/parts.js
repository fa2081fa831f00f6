// Pieces that several views share.

import { h } from "./dom.js";
import { setParams } from "./live.js";
import { STATES, WARNINGS, ago, isUnwell, moment, number } from "./words.js";

const ICONS = {
  overview: "M4 4h7v9H4zM14 4h6v5h-6zM14 12h6v8h-6zM4 16h7v4H4z",
  fleet: "M8 9l4-4 4 4M3 18l4-4 4 4M13 18l4-4 4 4",
  alerts: "M6 16v-5a6 6 0 0 1 12 0v5l2 2H4zM10 21h4",
  training: "M4 4v16h16M8 15l4-5 3 2 5-6",
  peers:
    "M12 3a2.5 2.5 0 1 0 .01 0M5 15.5a2.5 2.5 0 1 0 .01 0M19 15.5a2.5 2.5 0 1 0 .01 0M10.5 8l-4.3 7.5M13.5 8l4.3 7.5M8 18h8",
  keys: "M14 13a5 5 0 1 0-3-3l-8 8v3h4v-3h3v-2zM16.5 7.5h.01",
  theme: "M12 4a8 8 0 1 0 0 16a8 8 0 1 0 0-16v16M12 8h6.5M12 12h8M12 16h6.5",
  warning: "M12 4l9 16H3zM12 10v4M12 17h.01",
  check: "M5 12.5l4.5 4.5L19 7.5",
  lock: "M6 11h12v9H6zM8.5 11V8a3.5 3.5 0 0 1 7 0v3",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13a6.5 6.5 0 1 0 0-13M15.5 15.5L20 20",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  mute: "M6 16v-5c0-1 .2-1.8.6-2.6M10 5.3A6 6 0 0 1 18 11v3M4 18h14M10 21h4M4 4l16 16",
  chevron: "M9 6l6 6-6 6",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: ICONS[name] }));

export const badge = (tone, text, title) => h("span.badge", { class: tone, title }, text);

export function status(state) {
  const { label, tone, hint } = STATES[state];
  return h("span.status", { class: `${tone} ${state}`, title: hint }, h("i.dot"), label);
}

export const deviceLink = (name) => h("a.name", { href: `#/fleet/${name}` }, name);
export const when = (time) => h("time", { title: time == null ? null : moment(time) }, ago(time));

export const flags = (device) => [
  device.alerts > 0 && badge("bad", `${number(device.alerts)} open`, "Open alerts"),
  device.warnings.map((warning) => badge("warn", WARNINGS[warning])),
];

export const toneOf = (device) =>
  device.alerts ? "bad" : isUnwell(device) ? "warn" : STATES[device.state].tone;

export const meter = (share, tone = "accent") =>
  h("span.meter", { class: tone }, h("i", { style: { width: `${100 * share}%` } }));

export const budgetTone = (share) => (share < 0.1 ? "warn" : "accent");

export const heading = (title, note, ...actions) =>
  h("div.heading", h("div", h("h1", title), h("p.note", note)), h("div.actions", actions));

export const card = ({ title, note, action, ...props }, ...content) =>
  h(
    "section.card",
    props,
    title && h("header", h("div", h("h2", title), note && h("p.note", note)), action),
    content,
  );

export const more = (href, text) => h("a.more", { href }, text, icon("chevron"));

export const empty = (name, title, text, command) =>
  h("div.empty", icon(name), h("h3", title), h("p", text), command && h("code", command));

export const figure = (label, value, note) =>
  h("div.figure", h("dt", label), h("dd", h("b", value), note && h("span.note", note)));

export const searchBox = (label, value = "") =>
  h(
    "label.search",
    icon("search"),
    h("input", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      maxlength: 200,
      value,
      oninput: (event) => setParams({ search: event.target.value, page: null, through: null }),
    }),
  );

export const select = (label, value, choices, choose, props = {}) =>
  h(
    "select",
    { "aria-label": label, ...props, value, onchange: (event) => choose(event.target.value) },
    choices.map(([key, text]) => h("option", { key, value: key }, text)),
  );

export const segments = (label, value, choices, choose) =>
  h(
    "div.segments",
    { role: "group", "aria-label": label },
    choices.map(([key, text, n]) =>
      h(
        "button",
        { key, "aria-pressed": key === value, onclick: () => choose(key) },
        text,
        n != null && h("span.note", number(n)),
      ),
    ),
  );

export const timeline = (events, { subjects = true } = {}) =>
  h(
    "ol.timeline",
    events.map((event) =>
      h("li", subjects && h("b", event.subject), h("span", event.text), when(event.time)),
    ),
  );

// On a phone each row becomes a block, and each cell shows its column's name.
export const table = (
  className,
  columns,
  rows,
  keyOf,
  head = (column) => h("th", { class: column.class }, column.label),
) =>
  h(
    "div.scroller",
    h(
      "table",
      { class: className },
      h("thead", h("tr", columns.map(head))),
      h(
        "tbody",
        rows.map((row) =>
          h(
            "tr",
            { key: keyOf(row) },
            columns.map((column) =>
              h("td", { class: column.class, "data-label": column.label }, column.cell(row)),
            ),
          ),
        ),
      ),
    ),
  );

export const pageOf = (rows, page, size, key = "page") => {
  const last = Math.max(0, Math.ceil(rows.length / size) - 1);
  const at = Math.min(last, Math.max(0, Math.floor(Number(page)) || 0));
  const shown = rows.slice(at * size, (at + 1) * size);
  const turn = (text, to, disabled) =>
    h("button", { disabled, onclick: () => setParams({ [key]: to || null }) }, text);
  const range = `${number(at * size + 1)}–${number(at * size + shown.length)}`;
  const pager =
    last > 0 &&
    h(
      "footer.pager",
      h("span.note", `${range} of ${number(rows.length)}`),
      turn("Previous", at - 1, at === 0),
      turn("Next", at + 1, at === last),
    );
  return [shown, pager];
};
