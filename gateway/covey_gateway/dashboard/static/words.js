// Numbers, times and states as people read them.

import { now } from "./live.js";

export const NONE = "–";
const whole = new Intl.NumberFormat("en");
const formatter = (options) => {
  const format = new Intl.DateTimeFormat(undefined, options);
  return (time) => format.format(time * 1000);
};

export const number = (value) => (value == null ? NONE : whole.format(value));
export const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;
export const percent = (share, digits = 1) =>
  share == null ? NONE : `${(100 * share).toFixed(digits)}%`;
export const decimal = (value, digits = 3) => (value == null ? NONE : value.toFixed(digits));
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const clock = formatter({ hour: "2-digit", minute: "2-digit" });
export const day = formatter({ month: "short", day: "numeric" });
export const date = formatter({ dateStyle: "medium" });
export const moment = formatter({ dateStyle: "medium", timeStyle: "medium" });

export function span(seconds) {
  if (seconds < 60) return `${Math.max(0, Math.floor(seconds))} s`;
  if (seconds < 3570) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${number(Math.round(seconds / 86400))} days`;
}

export function ago(time) {
  if (time == null) return NONE;
  const seconds = now() - time;
  return seconds < -60 ? moment(time) : seconds < 3 ? "just now" : `${span(seconds)} ago`;
}

export const STATES = {
  online: { label: "Online", tone: "good" },
  training: { label: "Training", tone: "good" },
  armed: { label: "Armed", tone: "air" },
  silent: { label: "Silent", tone: "warn", hint: "No last will came, but it is no longer heard" },
  offline: { label: "Offline", tone: "off" },
  never: { label: "Never seen", tone: "void" },
  unknown: { label: "Unknown", tone: "void" },
};
export const inReach = (device) => ["online", "training", "armed"].includes(device.state);
export const isUnwell = (device) => device.warnings.length > 0 || device.state === "silent";

export const collator = new Intl.Collator("en", { numeric: true });
export const byName = (a, b) => collator.compare(a.name, b.name);
const concern = (device) =>
  4 * (device.alerts > 0) + 2 * isUnwell(device) + (device.state === "offline");
export const byConcern = (a, b) => concern(b) - concern(a) || byName(a, b);

export const WARNINGS = {
  hot: "Hot",
  memory: "Low memory",
  battery: "Low battery",
  drops: "Dropping input",
  fault: "Fault",
  suspect: "Suspect",
  doubted: "Doubted",
};

export const SEVERITIES = { critical: "bad", high: "bad", medium: "warn", info: "off" };

// The figure by which a run or a model is judged. It depends on the kind of task.
export function score(row) {
  if (row?.hit_rate != null)
    return { name: "hit@10", key: "hit_rate", value: row.hit_rate, text: percent(row.hit_rate) };
  if (row?.auc != null) return { name: "AUC", key: "auc", value: row.auc, text: decimal(row.auc) };
  if (row?.accuracy == null) return null;
  return { name: "accuracy", key: "accuracy", value: row.accuracy, text: percent(row.accuracy) };
}

export const scoredOn = (records) => `${number(records)} public validation records`;

// A figure with a margin comes from the devices' noised counts, and is not exact.
export const estimated = ({ accuracy, margin }) => `${percent(accuracy)} ± ${percent(margin)}`;
export const sourceOf = ({ records, margin }) =>
  margin == null ? scoredOn(records) : `devices’ noised counts of about ${number(records)} records`;
