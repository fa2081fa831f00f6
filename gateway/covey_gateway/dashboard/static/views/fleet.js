import { h } from "../dom.js";
import { devices, hasGateway, route, setParams, showsAlerts, state } from "../live.js";
import {
  budgetTone,
  card,
  deviceLink,
  empty,
  flags,
  heading,
  meter,
  pageOf,
  searchBox,
  segments,
  select,
  status,
  table,
  when,
} from "../parts.js";
import {
  NONE,
  STATES,
  byConcern,
  byName,
  collator,
  count,
  date,
  inReach,
  isUnwell,
  number,
  percent,
} from "../words.js";

const PAGE = 50;

export const noDevices = () =>
  empty(
    "fleet",
    "No devices yet",
    "Enrol one on its board, then add its request here.",
    "covey fleet add drone-1.request",
  );

export const modelsOf = (device) =>
  Object.entries(device.models)
    .map(([task, version]) => `${task} ${version ? `v${version}` : "(other)"}`)
    .join(", ");

function vital(key, label, unit, warning, falling = true) {
  const cell = (device) => {
    const tone = !device.measured ? "old" : device.warnings.includes(warning) ? "flagged" : "";
    const title = device.measured || device[key] == null ? null : "As last heard";
    return h(
      "span",
      { class: tone, title },
      device[key] == null ? NONE : `${number(device[key])}${unit}`,
    );
  };
  return { key, label, class: "numeric", value: (device) => device[key], falling, cell };
}

// `falling` columns sort their largest first, so that one click brings the worst to the top.
const OWN_COLUMNS = [
  {
    key: "name",
    label: "Device",
    class: "lead",
    value: (d) => d.name,
    cell: (d) => h("span.flags", deviceLink(d.name), flags(d)),
  },
  {
    key: "state",
    label: "State",
    class: "aside",
    value: (d) => STATES[d.state].label,
    cell: (d) => status(d.state),
  },
  {
    key: "contact",
    label: "Last contact",
    value: (d) => d.last_contact,
    cell: (d) => when(d.last_contact),
  },
];
const CERTIFICATE = {
  key: "certificate",
  label: "Certified until",
  class: "budget",
  value: (d) => d.certificate_ends,
  cell: (d) => date(d.certificate_ends),
};
const GATEWAY_COLUMNS = [
  {
    key: "version",
    label: "Version",
    class: "minor",
    value: (d) => d.version || null,
    cell: (d) => d.version || NONE,
  },
  {
    key: "model",
    label: "Model",
    class: "minor clipped",
    value: (d) => modelsOf(d) || null,
    cell: (d) => modelsOf(d) || NONE,
  },
  vital("cpu", "CPU", "%"),
  vital("memory", "Memory", "%", "memory"),
  vital("celsius", "Temp", " °C", "hot"),
  vital("battery", "Battery", "%", "battery", false),
  vital("dropped", "Drops", "", "drops"),
  {
    key: "budget",
    label: "Budget left",
    class: "numeric budget",
    value: (d) => d.budget?.share,
    cell: ({ budget }) =>
      budget
        ? h(
            "span.gauge",
            meter(budget.share, budgetTone(budget.share)),
            h("span", percent(budget.share, 0)),
          )
        : NONE,
  },
];

const FILTERS = {
  all: ["All", () => true],
  unwell: ["Needs a look", isUnwell],
  alerts: ["Alerting", (device) => device.alerts > 0],
  near: ["In reach", inReach],
  armed: ["Armed", (device) => device.state === "armed"],
  away: ["Out of reach", (device) => !inReach(device)],
};

function ordering(column, reversed) {
  if (!column) return byConcern;
  const sign = Boolean(column.falling) === reversed ? 1 : -1;
  return (a, b) => {
    const [x, y] = [column.value(a), column.value(b)];
    if (x == null || y == null) return (x == null) - (y == null) || byName(a, b);
    return sign * (typeof x === "string" ? collator.compare(x, y) : x - y) || byName(a, b);
  };
}

function sortBy(key) {
  const { sort, reverse } = route().params;
  setParams({ sort: key, reverse: key === sort && !reverse ? 1 : null, page: null });
}

export function fleetView({ params }) {
  const all = devices();
  const columns = [...OWN_COLUMNS, ...(hasGateway() ? GATEWAY_COLUMNS : [CERTIFICATE])];
  const under = hasGateway()
    ? ` under ${count(state.keys.gateways.length, "gateway")}`
    : ", with no gateway to report their vitals";
  const title = heading("Fleet", count(all.length, "device") + under);
  if (!all.length) return [title, card({}, noDevices())];
  const show = Object.hasOwn(FILTERS, params.show) ? params.show : "all";
  const words = (params.search ?? "").toLowerCase().split(/\s+/);
  const found = all.filter((device) => {
    const text =
      `${device.name} ${device.gateway} ${device.version} ${modelsOf(device)}`.toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const [sorted, reversed] = [
    columns.find(({ key }) => key === params.sort),
    Boolean(params.reverse),
  ];
  const rows = found.filter(FILTERS[show][1]).sort(ordering(sorted, reversed));
  const [shown, pager] = pageOf(rows, params.page, PAGE);
  const head = (column) => {
    const direction = Boolean(column.falling) === reversed ? "ascending" : "descending";
    const button = h("button.plain", { onclick: () => sortBy(column.key) }, column.label);
    return h(
      "th",
      { class: column.class, "aria-sort": column === sorted ? direction : null },
      button,
    );
  };
  const applies = { alerts: showsAlerts(), armed: hasGateway() || all.some(FILTERS.armed[1]) };
  const filters = Object.entries(FILTERS)
    .filter(([key]) => applies[key] ?? true)
    .map(([key, [label, test]]) => [key, label, found.filter(test).length]);
  const orders = [
    ["", "Concern first"],
    ...columns.map(({ key, label }) => [key, `By ${label.toLowerCase()}`]),
  ];
  return [
    title,
    h(
      "div.tools",
      searchBox("Search devices", params.search),
      select("Order", sorted?.key ?? "", orders, sortBy),
      segments("Show", show, filters, (key) =>
        setParams({ show: key === "all" ? null : key, page: null }),
      ),
    ),
    card(
      { class: "flush needs-link" },
      rows.length
        ? table("devices", columns, shown, (d) => d.name, head)
        : empty("search", "No device matches", "Try other words, or another filter."),
      pager,
    ),
  ];
}
