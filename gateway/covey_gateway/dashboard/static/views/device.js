import { lineChart, ticks } from "../charts.js";
import { h } from "../dom.js";
import { devices, hasGateway, now, resource, setParams, showsAlerts, state } from "../live.js";
import {
  card,
  empty,
  figure,
  flags,
  heading,
  more,
  segments,
  status,
  timeline,
  when,
} from "../parts.js";
import {
  NONE,
  clock,
  count,
  date,
  day,
  decimal,
  moment,
  number,
  percent,
  sentence,
} from "../words.js";
import { alertList } from "./alert_list.js";
import { peerNamed } from "./circles.js";
import { modelsOf } from "./fleet.js";
import { peerCard } from "./peers.js";

const SPANS = [
  ["600", "10 min"],
  ["3600", "Hour"],
  ["86400", "Day"],
  ["604800", "Week"],
  ["2592000", "Month"],
];
const TICK_SECONDS = { 600: 180, 3600: 900, 86400: 21600, 604800: 172800, 2592000: 604800 };
const PLOTS = [
  { key: "cpu", title: "CPU", unit: "%", most: 100 },
  { key: "memory", title: "Memory", unit: "%", most: 100 },
  {
    key: "celsius",
    title: "Temperature",
    unit: "°",
    most: 80,
    absent: "The board reports no temperature.",
  },
  {
    key: "battery",
    title: "Battery",
    unit: "%",
    most: 100,
    absent: "The board reports no battery.",
  },
  { key: "dropped", title: "Capture drops", unit: "", most: 2 },
  { key: "budget_left", title: "Budget left", unit: "%", most: 100 },
];
const [past, alerts] = [resource(), resource()];

function timeAxis(seconds) {
  const [most, step] = [now(), TICK_SECONDS[seconds]];
  const zone = new Date(most * 1000).getTimezoneOffset() * 60;
  const marks = [];
  for (let at = Math.floor((most - zone) / step) * step + zone; at > most - seconds; at -= step) {
    if (at < most - seconds * 0.04) marks.push(at);
  }
  return {
    least: most - seconds,
    most,
    ticks: marks,
    tick: seconds > 86400 ? day : clock,
    read: moment,
  };
}

function plotCard({ key, title, unit, most, absent }, device, { step, readings }, x) {
  const points = readings
    .filter((reading) => reading[key] != null && reading.time + step > x.least)
    .map((reading) => [Math.min(x.most, Math.max(x.least, reading.time)), reading[key]]);
  const values = points.map(([, value]) => value);
  const write = (value) => (value == null ? NONE : `${number(value)}${unit}`);
  const latest = key === "budget_left" ? percent(device.budget?.share, 0) : write(device[key]);
  const y = {
    ticks: ticks(Math.min(0, ...values), Math.max(most, ...values), 2),
    tick: write,
    read: write,
  };
  const series = [{ name: title, tone: "accent", points, filled: true }];
  return card(
    { title, action: h("b.reading", { class: device.measured ? "" : "old" }, latest) },
    points.length
      ? lineChart({ label: title, series, x, y, gap: Math.max(35, 1.5 * step), size: "small" })
      : h("p.blank.note", (readings.length && absent) || "No readings in this time."),
  );
}

function facts(device) {
  const { budget, subgroup } = device;
  const run = state.training.run;
  return h(
    "dl.figures",
    figure(
      "Last contact",
      when(device.last_contact),
      device.gateway && `through ${device.gateway}`,
    ),
    hasGateway() && [
      figure("Model", modelsOf(device) || NONE, device.version && `Covey ${device.version}`),
      figure(
        "Privacy spent",
        budget ? `ε ${decimal(budget.spent)} of ${budget.epsilon}` : NONE,
        budget && `next run: up to ε ${decimal(budget.run, 2)}`,
      ),
      figure("Latest run", run ? count(device.rounds, "round") : NONE, run && `task ${run.task}`),
    ],
    figure("Certified until", date(device.certificate_ends), subgroup && `subgroup ${subgroup}`),
  );
}

function vitals(device, history, seconds) {
  const choose = segments("Time span", seconds, SPANS, (span) => setParams({ span }));
  return [
    h(
      "div.heading",
      h(
        "div",
        h("h2", "History"),
        history?.step > 10 &&
          h("p.note", `Each point is the worst of ${history.step / 60} minutes; drops are summed.`),
      ),
      choose,
    ),
    history &&
      h(
        "div.plots",
        PLOTS.map((plot) => plotCard(plot, device, history, timeAxis(Number(seconds)))),
      ),
  ];
}

export function deviceView({ name, params }) {
  const device = devices().find((each) => each.name === name);
  const back = h("a.back", { href: "#/fleet" }, "← Fleet");
  if (!device) {
    const revoked = state.keys.revoked.some(([each]) => each === name);
    return [
      back,
      card(
        {},
        empty(
          "fleet",
          revoked ? `${name} is revoked` : "No such device",
          "The fleet’s roster does not list it.",
        ),
      ),
    ];
  }
  const seconds = Object.hasOwn(TICK_SECONDS, params.span) ? params.span : "3600";
  const history = past(
    `api/devices/${name}?seconds=${seconds}`,
    `${Math.floor(now() / 5)} ${device.state}`,
  );
  const latest = alerts(`api/alerts?device=${name}&limit=5`, state.alerts.revision)?.alerts.filter(
    (alert) => alert.device === name,
  );
  const notes = [
    device.reason && `${name} ${device.reason}.`,
    device.suspicion && `In the latest run, ${name} ${device.suspicion}.`,
    ...device.problems.map(sentence),
  ].filter(Boolean);
  const peer = peerNamed(name);
  return [
    back,
    heading([name, status(device.state), flags(device)], null),
    card(
      { class: "needs-root" },
      facts(device),
      notes.length > 0 &&
        h(
          "ul.remarks",
          notes.map((note) => h("li", note)),
        ),
    ),
    peer && peerCard(peer),
    hasGateway() && vitals(device, history, seconds),
    h(
      showsAlerts() ? "div.columns" : "div",
      showsAlerts() &&
        card(
          {
            title: "Alerts",
            class: "flush",
            action: more(`#/alerts?state=all&device=${name}`, "All"),
          },
          latest &&
            (latest.length
              ? alertList(latest, params, { compact: true })
              : empty("check", "No alerts", "This device has raised none that are still kept.")),
        ),
      card(
        { title: "Events" },
        history &&
          (history.events.length
            ? timeline(history.events.slice(0, 8), { subjects: false })
            : empty("fleet", "No events yet", "Arrivals, departures and arming are noted here.")),
      ),
    ),
  ];
}
