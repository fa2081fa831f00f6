import { h } from "../dom.js";
import { devices, hasGateway, isLinked, now, state } from "../live.js";
import { badge, card, empty, heading, icon, status, timeline } from "../parts.js";
import { STATES, byName, count, date, number, span } from "../words.js";
import { isSpeaking, peers } from "./circles.js";
import { cells } from "./tiles.js";

const MOST_LISTED = 12;

// A node is keyed by its epoch, so that a rekey makes a new one, which flashes.
const node = (kind, key, ...content) => h("div.node", { key, class: kind }, content);
const branch = (key, head, children) =>
  h("li", { key }, head, children.length > 0 && h("ul", children));

function subgroup({ name, members, epoch }, all) {
  const inside = all.filter((device) => device.subgroup === name).sort(byName);
  const title = h(
    "p",
    h("b", name),
    h("span.note", count(members, "member")),
    badge("accent", `epoch ${number(epoch)}`),
  );
  return branch(
    name,
    node(
      "subgroup",
      epoch,
      title,
      cells(inside, (device) => STATES[device.state].tone),
    ),
    [],
  );
}

function gateway(each, keys, upper, all) {
  const head = node(
    "gateway",
    each.name,
    h(
      "p",
      h("b", each.name),
      isLinked() && each.state === "offline"
        ? badge("bad", "Offline")
        : status(isLinked() ? each.state : "unknown"),
    ),
    h(
      "p.note",
      `${each.name === keys.root ? "Root gateway" : "Gateway"} on ${each.broker || "the hub"}`,
    ),
    each.roster_version != null &&
      each.roster_version < keys.roster_version &&
      badge("warn", `On old roster ${each.roster_version}`),
    each.upper_epoch != null &&
      each.upper_epoch < upper &&
      h("p.note", `Holds upper epoch ${number(each.upper_epoch)}`),
  );
  const none = branch("", node("subgroup vacant", "", h("p.note", "No device has joined")), []);
  return branch(
    each.name,
    head,
    each.subgroups.length ? each.subgroups.map((group) => subgroup(group, all)) : [none],
  );
}

function tree(keys) {
  const upper = keys.gateways.find(({ name }) => name === keys.root)?.upper_epoch;
  const head = node(
    "upper",
    upper ?? 0,
    h("p", icon("keys"), h("b", "Upper key")),
    h("p.note", `Held by ${count(keys.gateways.length, "gateway")}`),
    badge(upper ? "accent" : "off", upper ? `epoch ${number(upper)}` : "not heard"),
  );
  const all = devices();
  return h(
    "ul.tree",
    branch(
      "",
      head,
      keys.gateways.map((each) => gateway(each, keys, upper, all)),
    ),
  );
}

const list = (rows, line) => [
  h("ul.lines", rows.slice(0, MOST_LISTED).map(line)),
  rows.length > MOST_LISTED && h("p.note", `And ${number(rows.length - MOST_LISTED)} more.`),
];
const member = (name, role) => h("span.grow", h("b", name), h("span.note", ` ${role}`));

function certificates({ expiring, next_expiry: next }) {
  const line = ({ name, role, ends }) =>
    h(
      "li",
      member(name, role),
      ends < now()
        ? badge("bad", "Expired", date(ends))
        : badge("warn", `${span(ends - now())} left`, date(ends)),
    );
  return expiring.length
    ? [list(expiring, line), h("p.note", "Renew them with ", h("code", "covey fleet renew"), ".")]
    : empty(
        "check",
        "None within 90 days",
        next && `The next is ${next.name}’s, on ${date(next.ends)}.`,
      );
}

// With no gateway there are no group keys: a revocation takes effect as peers take the roster.
function spread(keys) {
  const all = peers().sort(byName);
  const behind = all.filter((peer) => peer.roster_version < keys.roster_version);
  const line = (peer) =>
    h(
      "li",
      member(peer.name, isSpeaking(peer) ? "" : "as last heard"),
      badge("warn", `On old roster ${peer.roster_version}`),
    );
  return card(
    { title: "Roster", note: "Peers pass it on, and shun whom it revokes.", class: "needs-link" },
    behind.length
      ? list(behind, line)
      : h(
          "p",
          all.length
            ? `Held by ${count(all.length, "peer")}, and none is behind.`
            : "No peer has been heard.",
        ),
  );
}

export function keysView() {
  const { keys } = state;
  const groups = keys.gateways.flatMap((each) => each.subgroups).length;
  const size = hasGateway()
    ? `${count(keys.gateways.length, "gateway")} · ${count(groups, "subgroup")}`
    : "no gateway, so no group keys";
  const hierarchy = {
    title: "Key hierarchy",
    note: "An epoch rises with each new key. Every square is a device.",
    class: "needs-link",
  };
  return [
    heading("Keys", `Roster ${keys.roster_version} · ${size}`),
    hasGateway() ? card(hierarchy, tree(keys)) : spread(keys),
    h(
      "div.columns",
      card(
        { title: "Recent changes" },
        keys.events.length
          ? timeline(keys.events.slice(0, MOST_LISTED))
          : empty("keys", "None seen yet", "Members that join, move or are revoked show here."),
      ),
      h(
        "div.pile",
        card(
          { title: "Revoked", class: "revoked" },
          keys.revoked.length
            ? list(keys.revoked, ([name, role]) =>
                h("li", member(name, role), badge("off", "Keys revoked")),
              )
            : empty(
                "check",
                "Nobody is revoked",
                "To shut out a lost board:",
                "covey fleet revoke NAME",
              ),
        ),
        card({ title: "Certificates near expiry" }, certificates(keys)),
      ),
    ),
  ];
}
