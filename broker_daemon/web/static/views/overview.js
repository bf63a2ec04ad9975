import { ask, now } from "../api.js";
import { roundAmount, roundDuration } from "../charts/axis.js";
import { trendChart } from "../charts/trend.js";
import { html } from "../dom.js";
import { DAY_S, HOUR_S, MINUTE_S, compact, duration, number, percent, size, sum } from "../format.js";
import {
  card,
  choices,
  empty,
  figure,
  heading,
  jobLink,
  legend,
  link,
  meter,
  muted,
  table,
} from "../parts.js";
import { address, integer } from "../route.js";
import { attention } from "./attention.js";
import { STARTS_SHOWN, starts } from "./starts.js";

const PERIODS_S = [15 * MINUTE_S, HOUR_S, 6 * HOUR_S, DAY_S, 7 * DAY_S];
const SHORTEST_S = 2 * MINUTE_S;
const SHARES = { top: () => 100, mark: (amount) => `${amount}%`, exact: (amount) => `${number(amount)}%` };
const COUNTS = { top: roundAmount, mark: compact, exact: number };
const TIMES = { top: roundDuration, mark: duration, exact: duration };

export async function overview({ query, site, memory }) {
  const periodS = integer(query, "period", HOUR_S, MINUTE_S, 7 * DAY_S);
  const [trend, waiting] = await Promise.all([trendOf(periodS), waitingCard(site, memory)]);
  const total = (field) => sum(trend.points.map((point) => point[field]));
  const totals = {
    periodS,
    ...Object.fromEntries(
      ["started", "waited_s", "succeeded", "failed"].map((field) => [field, total(field)]),
    ),
  };
  return [
    heading(
      "Overview",
      choices(
        "Period",
        "period",
        periodS,
        PERIODS_S.map((period) => [period, duration(period)]),
      ),
    ),
    html("div.figures", figures(site, totals)),
    html(
      "div.columns.side-first",
      html("div.charts", charts(trend)),
      html(
        "div.stack",
        card("Needs attention", null, attention(site, totals)),
        waiting,
        card("Users", null, users(site)),
      ),
    ),
  ];
}

/** A site that is younger than the period fills the charts with what it has. */
async function trendOf(periodS) {
  const trend = await ask("trend", { period_s: periodS });
  const shownFromMs = Math.min(trend.since_ms ?? Infinity, now() - 1000 * SHORTEST_S);
  const fromMs = Math.max(now() - 1000 * periodS, shownFromMs);
  return { points: trend.points, stepMs: trend.step_ms, fromMs, untilMs: now() };
}

async function waitingCard({ you, tasks }, memory) {
  if (!tasks.pending) return null;
  const { jobs } = await ask("jobs", { owner: you, states: ["pending"], tasks: true, limit: STARTS_SHOWN });
  const columns = [
    ["Job", ".strong", (job) => jobLink(job.id)],
    ["Name", ".fills", (job) => job.name],
    ["When", ".number", starts(jobs, you, memory)],
  ];
  const all = link(address("jobs", { owner: you, state: "pending" }), "List all");
  return jobs.length > 0 && card("Your waiting jobs", all, table(columns, jobs.slice(0, STARTS_SHOWN)));
}

function figures({ total, used, tasks, hosts }, totals) {
  const resource = (name, label, format) => {
    const [taken, all] = [used[name] ?? 0, total[name] ?? 0];
    return figure(
      address("hosts"),
      label,
      percent(taken, all),
      `${format(taken)} of ${format(all)}`,
      meter(taken, all),
    );
  };
  const known = sum(Object.values(hosts));
  const up = known - (hosts.down ?? 0);
  const drained = (hosts.draining ?? 0) + (hosts.drained ?? 0);
  const meanWait = totals.started ? `mean wait ${duration(totals.waited_s / totals.started)}` : "";
  const others = ["held", "delegated"]
    .filter((state) => tasks[state])
    .map((state) => `${number(tasks[state])} ${state}`);
  return [
    resource("cpus", "Cores in use", number),
    resource("memory", "Memory in use", size),
    total.gpus > 0 && resource("gpus", "GPUs in use", number),
    figure(
      address("hosts"),
      "Hosts up",
      number(up),
      `of ${number(known)}, ${number(hosts.idle ?? 0)} idle${drained ? `, ${number(drained)} drained` : ""}`,
      meter(up, known),
    ),
    figure(
      address("jobs", { state: "running" }),
      "Running",
      number(tasks.running ?? 0),
      `${number(totals.started)} started in ${duration(totals.periodS)}`,
    ),
    figure(
      address("jobs", { state: "pending" }),
      "Pending",
      number(tasks.pending ?? 0),
      [meanWait, ...others].filter(Boolean).join(" · "),
    ),
  ];
}

function charts(trend) {
  const share = (field) => (point) => (point[field] ? (100 * point[`${field}_used`]) / point[field] : null);
  const chart = (title, scale, series) =>
    card(
      title,
      legend(series.map(({ kind, label }) => [kind, label])),
      trend.points.length
        ? trendChart(trend, series, scale)
        : empty("No samples yet.", "The site takes one every ten seconds."),
    );
  const gpus = trend.points.some((point) => point.gpus)
    ? [{ kind: "gpus", label: "GPUs", of: share("gpus") }]
    : [];
  return [
    chart("Use", SHARES, [
      { kind: "running", label: "Cores", of: share("cpus"), shape: "area" },
      { kind: "cancelled", label: "Memory", of: share("memory_mb") },
      ...gpus,
    ]),
    chart("Queue", COUNTS, [
      { kind: "pending", label: "Pending", of: (point) => point.pending, shape: "area" },
      { kind: "running", label: "Running", of: (point) => point.running },
    ]),
    chart("Wait before start", TIMES, [
      {
        kind: "faint",
        label: "Longest",
        of: (point) => (point.started ? point.longest_wait_s : null),
        shape: "bars",
      },
      {
        kind: "pending",
        label: "Mean",
        of: (point) => (point.started ? point.waited_s / point.started : null),
        shape: "bars",
      },
    ]),
    chart("Ended", COUNTS, [
      {
        kind: "succeeded",
        label: "Succeeded",
        of: (point) => point.succeeded + point.failed,
        told: (point) => point.succeeded,
        shape: "bars",
      },
      { kind: "failed", label: "Failed", of: (point) => point.failed, shape: "bars" },
    ]),
  ];
}

function users(site) {
  const rows = Object.entries(site.users);
  if (!rows.length) return empty("The queue is empty.", "Try `broker submit -- hostname`.");
  const count = (state) => [
    state,
    ".number",
    ([, tasks]) => (tasks[state] ? number(tasks[state]) : muted("–")),
  ];
  const name = ([owner]) => [link(address("jobs", { owner }), owner), owner === site.you && muted(" you")];
  return table([["User", ".fills", name], count("running"), count("pending"), count("held")], rows);
}
