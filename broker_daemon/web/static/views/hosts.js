import { Problem, askOrRefusal } from "../api.js";
import { TILE_KEYS, tileMap } from "../charts/tiles.js";
import { html } from "../dom.js";
import { counted, number, percent, size, sum } from "../format.js";
import {
  badge,
  card,
  choices,
  heading,
  hostLink,
  legend,
  meter,
  muted,
  pager,
  refusal,
  table,
} from "../parts.js";
import { changed } from "../route.js";
import { STATE_GROUPS, groupName, hostChoice, hostSearch, noHosts, trail } from "./choosing.js";

const PAGE = 50;
const GROUP_WIDTH = 240;

export async function hosts({ query, site, width }) {
  const choice = hostChoice(query, PAGE);
  const map = await askOrRefusal("hosts", choice);
  const states = Object.entries(STATE_GROUPS).map(([name, members]) => [
    name,
    [name, muted(number(sum(members.map((state) => site.hosts[state] ?? 0))))],
  ]);
  const top = [
    heading(
      "Hosts",
      choices("State", "state", query.get("state"), [[null, "All"], ...states], { offset: null }),
    ),
    hostSearch(query, map.levels),
  ];
  if (map instanceof Problem) return [top, refusal(map)];
  const way = trail(choice.within, map.levels);
  if (!map.matching) return [top, card(null, null, way, noHosts(site))];
  return [
    top,
    card(way ?? counted(map.matching, "host"), legend(TILE_KEYS), groups(map, choice.within, width)),
    card(null, null, hostTable(map), pager(choice.offset, PAGE, map.matching)),
  ];
}

function groups({ groups, levels, groups_left_out: leftOut }, within, width) {
  const level = levels[within.length];
  if (!level) return html("div.padded", summary(groups[0]), tileMap(groups[0].tiles, width / GROUP_WIDTH));
  const boxes = groups.map((group) =>
    html(
      "a.group",
      { href: changed({ in: [...within, group.value], offset: null }) },
      html("strong", groupName(level, group.value)),
      summary(group),
      tileMap(group.tiles),
    ),
  );
  return html(
    "div.groups",
    boxes,
    leftOut > 0 && muted(`${counted(leftOut, "more group")}: narrow the filter.`),
  );
}

const summary = (group) =>
  html(
    "p.summary",
    `${counted(group.tiles.length, "host")} · ${percent(group.cpus_used, group.cpus)} of ${counted(group.cpus, "core")}`,
    group.hosts.down && html("span.alarm", ` · ${number(group.hosts.down)} down`),
  );

export function use(host, resource, format = number) {
  const [used, total] = [host.used[resource] ?? 0, host.total[resource]];
  return total ? html("span.use", meter(used, total), format(used), muted(` / ${format(total)}`)) : null;
}

function hostTable({ rows, levels }) {
  const hasGpus = rows.some(({ host }) => host.total.gpus);
  const levelColumn = (level, depth) => [level, ".wide-only", ({ path }) => path[depth]];
  return table(
    [
      ["Host", ".strong", ({ host }) => hostLink(host.name)],
      ...levels.map(levelColumn),
      ["State", "", ({ host }) => badge(host.state)],
      ["Cores", "", ({ host }) => use(host, "cpus")],
      ["Memory", ".wide-only", ({ host }) => use(host, "memory", size)],
      ...(hasGpus ? [["GPUs", ".wide-only", ({ host }) => use(host, "gpus")]] : []),
      ["Jobs", ".number.wide-only", ({ host }) => number(host.jobs)],
      ["Load", ".number.wide-only", ({ host }) => host.load?.toFixed(1)],
      ["Note", ".fills.wide-only", ({ host }) => muted(host.reason)],
    ],
    rows,
  );
}
