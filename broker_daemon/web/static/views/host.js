import { ask } from "../api.js";
import { html } from "../dom.js";
import { number, size, time } from "../format.js";
import { badge, card, empty, facts, heading, link, table } from "../parts.js";
import { address } from "../route.js";
import { chartCard, chartWindow } from "./gantt.js";
import { use } from "./hosts.js";

export async function host({ item: name, query, width }) {
  const window = chartWindow(query);
  const where = `Name =?= ${JSON.stringify(name)}`;
  const [chart, ad] = await Promise.all([ask("chart", { where, ...window.request }), ask("ad", { name })]);
  if (!chart.rows.length) return empty(`There is no host ${name}.`);
  const [{ host }] = chart.rows;
  const resources = Object.keys(host.total).map((resource) => [
    { cpus: "Cores", memory: "Memory", gpus: "GPUs" }[resource] ?? resource,
    use(host, resource, resource === "memory" ? size : number),
  ]);
  const about = facts([
    ["Because", host.reason],
    ...resources,
    ["Jobs", host.jobs],
    ["Load", host.load?.toFixed(2)],
    ["Limits by", host.limits],
    ["Last heard", host.heard_ms && time(host.heard_ms)],
  ]);
  return [
    heading([link(address("hosts"), "Hosts"), " / ", name], badge(host.state)),
    chartCard(chart, window, width),
    html("div.columns.narrow-first", card("Now", null, about), card("Ad", null, adTable(ad))),
  ];
}

function adTable(ad) {
  if (!ad.length) return empty("Its ad has expired.");
  const columns = [
    ["Attribute", "", ([name]) => name],
    ["Value", ".code.wraps", ([, value]) => value],
  ];
  return table(
    columns,
    ad.toSorted(([a], [b]) => a.localeCompare(b)),
  );
}
