// Choosing hosts, which the list of hosts and the Gantt chart do alike.

import { html } from "../dom.js";
import { empty, link, muted, search } from "../parts.js";
import { changed, integer } from "../route.js";

export const STATE_GROUPS = {
  working: ["busy", "full"],
  idle: ["idle"],
  drained: ["draining", "drained"],
  down: ["down"],
};

export const hostChoice = (query, limit) => ({
  where: query.get("where"),
  states: STATE_GROUPS[query.get("state")] ?? [],
  levels:
    query
      .get("by")
      ?.split(/[\s,/]+/)
      .filter(Boolean) ?? [],
  within: query.getAll("in"),
  offset: integer(query, "offset", 0),
  limit,
});

export const hostSearch = (query, levels = []) =>
  search(query, [
    ["where", "Filter", 'Memory >= 65536 && Arch == "X86_64"', ".grows.code"],
    ["by", "Group by", levels.join(", ") || "rack"],
  ]);

export const groupName = (level, value) => (value ? `${level} ${value}` : `no ${level}`);

/** The way down the hierarchy to the chosen group. */
export function trail(within, levels) {
  if (!within.length) return null;
  const steps = within.map((value, depth) => [
    muted("›"),
    link(
      changed({ in: within.slice(0, depth + 1), offset: null }),
      groupName(levels[depth] ?? "group", value),
    ),
  ]);
  return html(
    "nav.trail",
    { "aria-label": "Hierarchy" },
    link(changed({ in: null, offset: null }), "All hosts"),
    steps,
  );
}

export const noHosts = (site) =>
  Object.keys(site.hosts).length
    ? empty("No host matches.", "Loosen the filter, or look at all hosts.")
    : empty("This site has no hosts yet.", "Add one with `broker host add`, and start its agent.");
