import { h } from "../dom.js";
import {
  devices,
  hasGateway,
  isLinked,
  isLive,
  now,
  resource,
  showsAlerts,
  state,
} from "../live.js";
import { badge, card, deviceLink, empty, flags, more, status, timeline, when } from "../parts.js";
import { SEVERITIES, byConcern, count, isUnwell } from "../words.js";
import { answers } from "./answers.js";
import { bridgesCard } from "./bridges.js";
import { noDevices } from "./fleet.js";
import { tiles } from "./tiles.js";
import { scoreCard } from "./training.js";

const MOST_LISTED = 6;
const MOST_BRIEF = 4;
const [latest, gravest, recent] = [resource(), resource(), resource()];

function latestAlerts() {
  const ask = (source, severity) =>
    source(`api/alerts?limit=${MOST_LISTED}&state=open&severity=${severity}`, state.alerts.revision)
      ?.alerts;
  const [critical, others] = [ask(gravest, "critical"), ask(latest, "medium")];
  if (!critical || !others) return null;
  // Critical alerts stay on top, however many lesser ones follow.
  const alerts = [...critical, ...others.filter((alert) => alert.severity !== "critical")].slice(
    0,
    MOST_LISTED,
  );
  if (!alerts.length && !isLinked())
    return empty("warning", "None are stored", "No alert can arrive until the link is back.");
  if (!alerts.length)
    return empty("check", "Nothing to review", "New alerts appear here as they arrive.");
  const line = (alert) =>
    h(
      "li",
      { key: alert.id },
      badge(`${SEVERITIES[alert.severity]} ${alert.severity} severity`, alert.severity),
      h(
        "span.grow",
        h("a.name", { href: `#/alerts?show=${alert.id}&held=${alert.id}` }, alert.class),
        h("span.note", ` on ${alert.device}`),
      ),
      when(alert.time),
    );
  return h("ul.lines", alerts.map(line));
}

function troubles(all) {
  const { gateways, expiring } = state.keys;
  const line = (...content) => h("li", content);
  const lines = [
    ...gateways
      .filter((gateway) => gateway.state === "offline")
      .map(({ name }) =>
        line(h("a.name.grow", { href: "#/keys" }, name), badge("bad", "Gateway down")),
      ),
    ...(expiring.length
      ? [
          line(
            h("a.name.grow", { href: "#/keys" }, count(expiring.length, "certificate")),
            badge("warn", "Near expiry"),
          ),
        ]
      : []),
    ...all
      .filter(isUnwell)
      .sort(byConcern)
      .map((device) =>
        line(
          h("span.grow", deviceLink(device.name)),
          flags({ ...device, alerts: 0 }),
          device.state === "silent" && status("silent"),
        ),
      ),
  ];
  if (lines.length) return h("ul.lines", lines.slice(0, MOST_BRIEF));
  if (!isLive()) return h("p.note", "Not known now.");
  return h("p.note", "Nothing: no hot board, low battery, fault, suspect or expiring certificate.");
}

function activity() {
  const events = [...(recent("api/events", Math.floor(now() / 2)) ?? []), ...state.keys.events];
  return events.length
    ? timeline(events.sort((a, b) => b.time - a.time).slice(0, MOST_BRIEF))
    : h("p.note", "Devices that come, go or arm are noted here, as are new keys.");
}

export function overview() {
  const all = devices();
  const unwell = all.filter(isUnwell).length;
  const whole = all.length > 0 && more("#/fleet", count(all.length, "device"));
  const fleet = card(
    { title: "Fleet", class: "needs-link", action: whole },
    all.length ? tiles(all) : noDevices(),
  );
  const alerts =
    showsAlerts() &&
    card({ title: "Open alerts", action: more("#/alerts", "All alerts") }, latestAlerts());
  const brief = [
    card(
      {
        title: "Needs a look",
        action: unwell > 0 && more("#/fleet?show=unwell", count(unwell, "device")),
      },
      troubles(all),
    ),
    card({ title: "Activity", class: "brief" }, activity()),
  ];
  const score = scoreCard(state.training.run, more("#/training", "Training"));
  const cards = hasGateway()
    ? [fleet, alerts, score, h("div.pile", brief)]
    : [all.length ? bridgesCard(more("#/peers", "Peers")) : fleet, h("div.pile", alerts, brief)];
  return [h("h1.unseen", "Overview"), answers(all), h("div.columns", cards)];
}
