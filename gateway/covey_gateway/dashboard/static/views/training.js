import { legend, lineChart, ticks } from "../charts.js";
import { h } from "../dom.js";
import { devices, resource, setParams, state } from "../live.js";
import {
  badge,
  card,
  deviceLink,
  empty,
  figure,
  heading,
  meter,
  pageOf,
  select,
  table,
} from "../parts.js";
import {
  NONE,
  STATES,
  byName,
  count,
  decimal,
  estimated,
  inReach,
  number,
  percent,
  score,
  scoredOn,
  sentence,
  sourceOf,
} from "../words.js";

const RUN_TONES = { running: "good", waiting: "warn", finished: "accent", stopped: "off" };
const earlier = resource();

const pointsOf = (run, key) =>
  run.history.filter((row) => row[key] != null).map((row) => [row.round, row[key]]);

function byRound(run, label, series, y, size) {
  const marks = ticks(0, run.rounds, 5).filter(
    (tick) => Number.isInteger(tick) && tick <= run.rounds,
  );
  const x = {
    least: 0,
    most: run.rounds,
    ticks: marks,
    tick: number,
    read: (round) => `Round ${number(round)}`,
  };
  return lineChart({ label, series, x, y, size });
}

const noRun = () =>
  empty(
    "training",
    "No run yet",
    "Start one from the workstation:",
    "covey train start --task network",
  );

export function scoreCard(run, action) {
  const last = score(run?.history.at(-1));
  const props = { title: "Score by round", class: "needs-root", action };
  if (!run) return card(props, noRun());
  if (!last && run.validation_records)
    return card(props, empty("training", "No score yet", "The curve begins with the first round."));
  if (!last && run.evaluation) {
    const why = `From ${sourceOf(run.evaluation)}, at the run’s end. A curve needs a public file.`;
    return card(props, empty("lock", `${estimated(run.evaluation)} accuracy`, why));
  }
  if (!last) {
    const why = "Devices’ records are private, so a curve needs a public file. This run has none.";
    return card(
      props,
      empty("lock", "This run is not scored", why, "covey train start --validation public.csv"),
    );
  }
  const series = (
    last.key !== "accuracy"
      ? [[last.key, sentence(last.name), "accent"]]
      : [
          ["accuracy", "Accuracy", "accent"],
          ["f1", "Macro-F1", "second"],
        ]
  ).map(([key, name, tone], index) => ({ name, tone, points: pointsOf(run, key), filled: !index }));
  const write = last.key === "auc" ? decimal : percent;
  const values = series.flatMap(({ points }) => points.map(([, value]) => value));
  const marks = ticks(
    Math.max(0, Math.min(...values) - 0.02),
    Math.min(1, Math.max(...values) + 0.02),
  );
  const y = { ticks: marks, tick: (tick) => write(tick, last.key === "auc" ? 2 : 0), read: write };
  return card(
    { ...props, note: `Task ${run.task}, on ${scoredOn(run.validation_records)}` },
    byRound(run, "Score by round", series, y),
    legend(series.map(({ name, tone, points }) => [tone, `${name} ${write(points.at(-1)?.[1])}`])),
  );
}

function smallCard(run, title, note, key, most, write) {
  const points = pointsOf(run, key);
  const marks = ticks(0, Math.max(most, ...points.map(([, value]) => value)), 2);
  const series = [{ name: title, tone: "accent", points, filled: true }];
  const chart = points.length
    ? byRound(run, title, series, { ticks: marks, tick: String, read: write }, "small")
    : h("p.blank.note", "No round has closed yet.");
  return card({ title, note, class: "needs-root" }, chart);
}

function progress(run, isLatest) {
  const lost = !isLatest && ["running", "waiting"].includes(run.state);
  const last = run.history.at(-1);
  const [done, best] = [last?.round ?? 0, score(last)];
  return card(
    {
      title: [
        `Task ${run.task}`,
        lost ? badge("off", "End not seen") : badge(RUN_TONES[run.state], sentence(run.state)),
      ],
      note: !lost && sentence(run.detail),
      class: "needs-root run",
    },
    meter(done / run.rounds),
    h(
      "dl.figures",
      figure(
        "Round",
        `${number(done)} of ${number(run.rounds)}`,
        `${run.algorithm}, ${run.mechanism} noise`,
      ),
      figure(
        sentence(best?.name ?? "accuracy"),
        best?.text ?? (run.evaluation ? estimated(run.evaluation) : NONE),
        run.validation_records
          ? "on public validation data"
          : run.evaluation
            ? "from devices’ noised counts"
            : "no validation file",
      ),
      figure(
        "ε spent",
        decimal(Math.max(last?.epsilon ?? 0, run.epsilon_spent)),
        `of ${decimal(run.epsilon)} planned, δ ${run.delta ? run.delta.toExponential() : 0}`,
      ),
      figure("Devices", number(last?.devices), "in the latest round"),
    ),
  );
}

function part(device, run) {
  if (!inReach(device)) return STATES[device.state].label;
  if (device.reason) return sentence(device.reason);
  return device.state === "training"
    ? "Taking part"
    : ["running", "waiting"].includes(run.state)
      ? "Has yet to join"
      : "Done";
}

function turnout(run, params) {
  const all = devices().sort((a, b) => a.rounds - b.rounds || byName(a, b));
  const asked = run.history.at(-1)?.round ?? 0;
  const most = Math.max(1, asked, ...all.map((device) => device.rounds));
  const columns = [
    { label: "Device", class: "lead", cell: (device) => deviceLink(device.name) },
    {
      label: "Rounds",
      class: "aside",
      cell: (d) =>
        h(
          "span.gauge",
          meter(d.rounds / most),
          h("span", `${number(d.rounds)} of ${number(asked && most)}`),
        ),
    },
    { label: "", class: "wide", cell: (device) => h("span.note", part(device, run)) },
  ];
  const [shown, pager] = pageOf(all, params.page, 8);
  const note = `${number(all.filter((device) => device.rounds).length)} of ${count(all.length, "device")}, those in the fewest rounds first`;
  return card(
    { title: "Who took part", note, class: "flush needs-root" },
    table("", columns, shown, (device) => device.name),
    pager,
  );
}

const DOUBTS = {
  impossible: ["bad", "Impossible answer", "No records could give what it sent"],
  opposed: [
    "warn",
    "Pulls against the fleet",
    "False labels, or data that is truly unlike the rest",
  ],
  outsized: ["warn", "Outsized answers", "Scaled answers, or far more records than the rest"],
};

function suspects(run, params) {
  const columns = [
    { label: "Device", class: "lead", cell: ({ name }) => deviceLink(name) },
    { label: "Why", class: "aside", cell: ({ reason }) => badge(...DOUBTS[reason]) },
    {
      label: "Counts for",
      class: "numeric",
      cell: ({ weight }) => (weight ? percent(Math.max(weight, 0.01), 0) : "Nothing"),
    },
    { label: "", class: "wide", cell: ({ reason }) => h("span.note", DOUBTS[reason][2]) },
  ];
  const [shown, pager] = pageOf(run.suspects, params.suspects, 8, "suspects");
  return card(
    {
      title: count(run.suspects.length, "suspect"),
      note: "Their answers count for less in this run. Only you can revoke a device.",
      class: "flush needs-root suspects",
    },
    table("", columns, shown, ({ name }) => name),
    pager,
  );
}

function standing({ trial, current, accepted, note }) {
  if (trial)
    return badge(
      "air",
      trial.live.length ? `On trial on ${count(trial.live.length, "device")}` : "In shadow",
    );
  if (current) return badge("good", "In use");
  return accepted
    ? h("span.note", "Earlier")
    : [badge("warn", "Held back"), " ", h("span.note", note)];
}

function versions(models) {
  const all = devices();
  const metric = (label, cell) => ({
    label,
    class: "numeric",
    cell: ({ metrics }) => (metrics ? cell(metrics) : NONE),
  });
  const columns = [
    { label: "Model", class: "lead", cell: (model) => h("b", `${model.task} v${model.version}`) },
    metric("Score", (metrics) => {
      const { text, name } = score(metrics);
      return `${metrics.margin == null ? text : estimated(metrics)} ${name}`;
    }),
    metric("Macro-F1", (metrics) => percent(metrics.hit_rate == null ? metrics.f1 : null)),
    { label: "Run’s ε", class: "numeric", cell: (model) => decimal(model.epsilon) },
    {
      label: "Devices",
      class: "numeric",
      cell: (model) =>
        number(all.filter((device) => device.models[model.task] === model.version).length),
    },
    {
      label: "Scored on",
      class: "wide",
      cell: ({ metrics }) => h("span.note", metrics ? sentence(sourceOf(metrics)) : "Not scored"),
    },
    { label: "", class: "wide", cell: standing },
  ];
  return card(
    {
      title: "Model versions",
      note: models.length > 50 && "The latest 50",
      class: "flush needs-root",
    },
    models.length
      ? table("", columns, models.slice(-50).reverse(), (model) => model.version)
      : empty("training", "No model yet", "A run leaves one when it ends."),
  );
}

export function trainingView({ params }) {
  const { run: latest, models } = state.training;
  const past = (earlier("api/runs", latest?.id) ?? []).filter(({ id }) => id !== latest?.id);
  const run = past.find(({ id }) => id === params.run) ?? latest;
  const label = ({ id, task }) => {
    const model = models.find((each) => each.run === id);
    return `${task}, ${model ? `model ${model.version}` : id.slice(0, 8)}`;
  };
  const runs = [["", "Latest run"], ...past.map((each) => [each.id, label(each)])];
  const choice =
    past.length > 0 &&
    select("Run", run === latest ? "" : run.id, runs, (id) => setParams({ run: id }));
  const title = heading("Training", run && `Run ${run.id}`, choice);
  if (!run) return [title, card({}, noRun()), models.length > 0 && versions(models)];
  return [
    title,
    progress(run, run === latest),
    run.suspects.length > 0 && suspects(run, params),
    h(
      "div.columns",
      scoreCard(run),
      h(
        "div.pile",
        smallCard(
          run,
          "ε spent",
          "For a device that was in every round",
          "epsilon",
          Math.floor(run.epsilon * 1e4) / 1e4,
          decimal,
        ),
        smallCard(run, "Devices in each round", null, "devices", 2, number),
      ),
    ),
    versions(models),
    run === latest && turnout(run, params),
  ];
}
