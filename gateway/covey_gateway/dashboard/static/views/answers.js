// The four questions at the top of the overview. None claims all is well on old data.

import { bars, legend, sparkline } from "../charts.js";
import { h } from "../dom.js";
import { feed, hasGateway, isLinked, isLive, now, showsAlerts, state } from "../live.js";
import { budgetTone, meter } from "../parts.js";
import {
  SEVERITIES,
  STATES,
  clock,
  count,
  decimal,
  inReach,
  isUnwell,
  estimated,
  number,
  percent,
  score,
  scoredOn,
  sourceOf,
} from "../words.js";
import { openCount } from "./alerts.js";
import { bridging, peerLearning, peerPrivacy } from "./peer_answers.js";

const answer = (href, question, [tone, headline, detail], picture) =>
  h(
    "a.card.answer",
    { href, class: tone },
    h("h2", question),
    h("p.headline", h("i.dot"), h("span", headline)),
    h("p.note", detail),
    h("div.picture", picture),
  );

function alertHours() {
  const latest = Math.floor(now() / 3600) * 3600;
  const hours = Array.from({ length: 24 }, (_, index) => {
    const start = latest - (23 - index) * 3600;
    const rows = state.alerts.hours.filter(([hour]) => hour === start);
    const total = rows.reduce((sum, [, , n]) => sum + n, 0);
    const parts = rows.map(([, severity, n]) => [SEVERITIES[severity], n]);
    return { title: `${clock(start)}: ${count(total, "alert")}`, parts };
  });
  return bars("Alerts in each of the last 24 hours", hours, ["24 h ago", "now"]);
}

function threat(devices) {
  const [worst, ...others] = state.alerts.threats;
  const [open, watching] = [openCount(), devices.filter(inReach).length];
  if (worst) {
    const tone = SEVERITIES[worst.severity];
    const rest = others.length
      ? `, and ${count(others.length, "other class", "other classes")}`
      : "";
    const detail = [
      h("b", worst.class),
      ` on ${count(worst.devices, "device")}${rest}, in the last 10 minutes`,
    ];
    return [`${tone} loud`, tone === "bad" ? "Under attack" : "Anomaly seen", detail];
  }
  if (!isLinked()) return ["void", "Unknown", "No alert can reach this page now"];
  if (open)
    return ["warn", `${number(open)} to review`, "Open alerts, none from the last 10 minutes"];
  if (!watching) return ["void", "Unknown", "No device is in reach to raise an alert"];
  const muted = state.alerts.mutes.length
    ? `, with ${count(state.alerts.mutes.length, "mute")} on`
    : "";
  return ["good", "No open alerts", `From the ${count(watching, "device")} in reach${muted}`];
}

function health(devices) {
  const [unwell, near] = [devices.filter(isUnwell).length, devices.filter(inReach).length];
  const reach = `${number(near)} of ${number(devices.length)} in reach`;
  const down = state.keys.gateways.filter((gateway) => gateway.state === "offline").length;
  if (!devices.length) return ["void", "No devices yet", "The roster lists none"];
  if (!isLive())
    return [
      "void",
      "Unknown",
      isLinked() ? `${reach}; their health comes through the root` : "No board can be heard now",
    ];
  if (down)
    return [
      "bad",
      `${count(down, "gateway")} down`,
      reach + (unwell ? `; trouble on ${number(unwell)}` : ""),
    ];
  if (unwell) return ["warn", `${number(unwell)} need${unwell === 1 ? "s" : ""} a look`, reach];
  if (!near) return ["off", "None in reach", `The roster lists ${count(devices.length, "device")}`];
  if (near < devices.length) return ["off", reach, "Those in reach report no trouble"];
  return [
    "good",
    near === 1 ? "It is well" : `All ${number(near)} are well`,
    "In reach, and reporting no trouble",
  ];
}

function stateBar(devices) {
  const shares = Object.entries(STATES)
    .map(([name, { tone, label }]) => [
      `${tone} ${name}`,
      label,
      devices.filter((d) => d.state === name).length,
    ])
    .filter(([, , n]) => n);
  return [
    h(
      "div.stack",
      shares.map(([tone, , n]) => h("i", { class: tone, style: { "flex-grow": n } })),
    ),
    legend(shares.map(([tone, label, n]) => [tone, `${number(n)} ${label.toLowerCase()}`])),
  ];
}

function learning({ run, models }) {
  if (!run) return [["void", "No run yet", "Nothing has been trained"]];
  const active = ["running", "waiting"].includes(run.state);
  const scored = run.history.filter(score);
  const done = run.history.at(-1)?.round ?? 0;
  const progress = `round ${number(done)} of ${number(run.rounds)}`;
  if (!scored.length && run.evaluation) {
    const source = `From ${sourceOf(run.evaluation)}`;
    return [
      [isLive() ? "good" : "void", `${estimated(run.evaluation)} accuracy`, source],
      [meter(done / run.rounds), h("p.legend", `${run.task} · ${run.state}`)],
    ];
  }
  if (!scored.length) {
    const detail = run.validation_records
      ? `The run is at ${progress}`
      : "The run has no validation file to score on";
    return [
      ["void", run.validation_records ? "No score yet" : "Not measured", detail],
      [meter(done / run.rounds), h("p.legend", progress)],
    ];
  }
  const [first, last] = [score(scored[0]), score(scored.at(-1))];
  const heldBack =
    !active && models.find((model) => model.version === run.model)?.accepted === false;
  const trend =
    scored.length < 2
      ? ""
      : `${last.value < first.value ? "Down" : last.value > first.value ? "Up" : "Unchanged"} from ${first.text} in round ${scored[0].round}, on `;
  const tone = heldBack || run.state === "waiting" || last.value < first.value ? "warn" : "good";
  const standing = heldBack ? "held back" : active ? progress : run.state;
  return [
    [
      isLive() ? tone : "void",
      `${last.text} ${last.name}`,
      `${trend || "On "}${scoredOn(run.validation_records)}`,
    ],
    [
      sparkline(
        scored.map((row) => [row.round, score(row).value]),
        run.rounds,
      ),
      h("p.legend", `${run.task} · ${run.state === "waiting" ? "waiting at " : ""}${standing}`),
    ],
  ];
}

function privacy(devices) {
  const budgets = devices
    .flatMap((device) => device.budget ?? [])
    .sort((a, b) => a.share - b.share);
  if (!budgets.length) return [["void", "Unknown", "No device has reported its budget"]];
  const { median_budget_left: median, exhausted } = state.summary.totals;
  const middle = budgets[Math.floor(budgets.length / 2)];
  const detail = exhausted
    ? `Median. ${count(exhausted, "device has", "devices have")} none until new records come`
    : `Enough for a run of ε\u00a0${decimal(middle.run, 2)} on the median device`;
  const tenths = Array.from({ length: 10 }, (_, tenth) => {
    const n = budgets.filter(({ share }) => Math.min(9, Math.floor(share * 10)) === tenth).length;
    return {
      title: `${tenth * 10}–${tenth * 10 + 10}% left: ${count(n, "device")}`,
      parts: [[budgetTone(tenth / 10), n]],
    };
  });
  return [
    [!isLive() ? "void" : median < 0.1 ? "warn" : "good", `${percent(median, 0)} left`, detail],
    bars("Devices by the share of their budget that is left", tenths, ["0% left", "100%"]),
  ];
}

export function answers(devices) {
  const peersLead = !hasGateway() || (feed() === "no-root" && state.peers.circles.length > 0);
  return h(
    "div.answers",
    showsAlerts()
      ? answer("#/alerts", "Is anything attacking us?", threat(devices), alertHours())
      : answer("#/peers", "Are the bridges up?", ...bridging()),
    answer(
      "#/fleet",
      "Is every board well?",
      health(devices),
      devices.length > 0 && stateBar(devices),
    ),
    peersLead
      ? [
          answer("#/peers", "What have the peers learned?", ...peerLearning()),
          answer("#/peers", "How much privacy is spent?", ...peerPrivacy()),
        ]
      : [
          answer("#/training", "Is the model improving?", ...learning(state.training)),
          answer("#/fleet?sort=budget", "How much privacy is left?", ...privacy(devices)),
        ],
  );
}
