// The frame around every view: navigation, the state of the feed, and the theme.

import { h, patch } from "./dom.js";
import { feed, hasGateway, now, redraw, route, showsAlerts, start, state } from "./live.js";
import { empty, icon } from "./parts.js";
import { alertsView, openCount } from "./views/alerts.js";
import { deviceView } from "./views/device.js";
import { fleetView } from "./views/fleet.js";
import { keysView } from "./views/keys.js";
import { overview } from "./views/overview.js";
import { peersView } from "./views/peers.js";
import { trainingView } from "./views/training.js";
import { count, number, sentence, span } from "./words.js";

const VIEWS = {
  overview,
  fleet: (place) => (place.name ? deviceView(place) : fleetView(place)),
  alerts: alertsView,
  training: trainingView,
  peers: peersView,
  keys: keysView,
};

function tabs() {
  const applies = {
    alerts: showsAlerts(),
    training: hasGateway(),
    peers: state.peers && (!hasGateway() || state.peers.peers.length > 0),
  };
  return Object.keys(VIEWS).filter((name) => !(name in applies) || applies[name]);
}

const FEEDS = {
  live: { tone: "good", label: "Live" },
  connecting: { tone: "off", label: "Connecting" },
  "no-root": {
    tone: "warn",
    label: "Stale",
    title: "The root gateway is silent",
    effect: "Alerts and presence still arrive. Health, budgets and training are as last heard.",
  },
  "no-broker": {
    tone: "bad",
    label: "No broker",
    title: "The broker is out of reach",
    effect: "Nothing here is current, and no alert can arrive. Reconnecting.",
  },
  "no-dashboard": {
    tone: "bad",
    label: "Disconnected",
    title: "This page has lost the dashboard",
    effect: "Nothing here is current. Check that “covey dashboard” still runs. Reconnecting.",
  },
  revoked: { tone: "bad", label: "Revoked", title: "This monitor is revoked", effect: "" },
};

const page = document.documentElement;
if (localStorage.theme) page.dataset.theme = localStorage.theme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (page.dataset.theme ?? system) === "dark" ? "light" : "dark";
  page.dataset.theme = next;
  if (next === system) localStorage.removeItem("theme");
  else localStorage.theme = next;
}

const banner = (tone, title, ...text) =>
  h("div.banner", { class: tone }, icon("warning"), h("div", h("b", title), text));

function banners() {
  const { tone, title, effect } = FEEDS[feed()];
  const { problem, heard_at, notices = [] } = state.summary ?? {};
  const cause = feed() !== "no-dashboard" && problem && `${problem}. `;
  const age =
    heard_at && h("span", { "aria-hidden": true }, `Last update ${span(now() - heard_at)} ago.`);
  return h(
    "div.banners",
    { role: "alert" },
    title && banner(tone, title, h("p", effect), h("p.note", cause, age)),
    [...notices, state.failure].map((text) => text && banner("warn", text)),
  );
}

function header(current, open) {
  const { tone, label } = FEEDS[feed()];
  const tab = (name) =>
    h(
      "a",
      { key: name, href: `#/${name}`, "aria-current": name === current ? "page" : null },
      icon(name),
      h("span", sentence(name)),
      name === "alerts" && open > 0 && h("b.count", open > 999 ? "999+" : open),
    );
  return h(
    "header.top",
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "" }), "Covey"),
    h("nav", { "aria-label": "Views" }, tabs().map(tab)),
    h("span.feed", { class: tone, role: "status" }, h("i.dot"), label),
    h(
      "button.plain",
      { "aria-label": "Switch between light and dark", onclick: switchTheme },
      icon("theme"),
    ),
  );
}

const footer = ({ summary, about }) =>
  h(
    "footer.bottom.note",
    `Fleet ${summary.fleet} · seen as ${summary.viewer} · `,
    `history kept for ${count(about.retention_days, "day")} · Covey ${about.version}`,
  );

let shown;

function draw() {
  const place = route();
  const current = tabs().includes(place.view) ? place.view : "overview";
  const key = `${current}/${place.name}`;
  const open = state.summary ? openCount() : 0;
  const trouble = FEEDS[feed()].title ? `${FEEDS[feed()].label} · ` : "";
  document.title = `${open ? `(${number(open)}) ` : ""}${trouble}${place.name ?? sentence(current)} · Covey`;
  if (document.hidden && shown) return;
  page.dataset.feed = feed();
  patch(document.getElementById("app"), [
    header(current, open),
    banners(),
    h(
      "main",
      { key, tabindex: -1 },
      state.about ? VIEWS[current](place) : empty("overview", "Connecting", ""),
    ),
    state.about && footer(state),
  ]);
  if (shown && shown !== key) {
    document.querySelector("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shown = key;
}

addEventListener("hashchange", redraw);
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
start(draw);
