// The Gantt chart: a lane for each host, with time running to the right.

import { now } from "../api.js";
import { plain, svg } from "../dom.js";
import { counted, duration, time } from "../format.js";
import { hostAddress, jobAddress } from "../route.js";
import { timeMarks } from "./axis.js";
import { pack } from "./packing.js";

const AXIS_HEIGHT = 28;
const GROUP_HEIGHT = 24;
const LANE_GAP = 4;
const [LEAST_LANE, MOST_LANE, ALL_LANES] = [26, 150, 620];
const LETTER_WIDTH = 6.4;
const LEAST_LABELLED_HEIGHT = 11;
const MARK_SPACING = 90;

export const SCHEDULE_KEYS = [
  ["succeeded", "Succeeded"],
  ["failed", "Failed"],
  ["cancelled", "Cancelled"],
  ["running", "Running"],
  ["allowed", "Until its limit"],
  ["planned", "Planned"],
  ["reserved", "Reserved"],
];

/** `isMarked(bar)`, if given, picks the bars that stand out. */
export function scheduleChart(chart, { fromMs, untilMs, width, isMarked }) {
  const longestName = Math.max(...chart.rows.map(({ host }) => host.name.length));
  const left = Math.min(LETTER_WIDTH * longestName + 40, width / 3.5);
  const x = (atMs) => left + (width - left) * Math.min(Math.max((atMs - fromMs) / (untilMs - fromMs), 0), 1);
  const height = Math.round(Math.min(Math.max(ALL_LANES / chart.rows.length, LEAST_LANE), MOST_LANE));
  const frame = { left, width, height, x, nowMs: now(), isMarked };
  const byHost = (bars) =>
    Map.groupBy(
      bars.map((bar) => spanOf(bar, frame.nowMs)).filter(({ start, end }) => start < untilMs && end > fromMs),
      ({ bar }) => bar.host,
    );
  const [jobs, reserved] = [byHost(chart.bars), byHost(chart.reserved)];

  let top = AXIS_HEIGHT;
  let group = "";
  const lanes = chart.rows.map(({ host, path }) => {
    const title = path
      .map((value, depth) => value && `${chart.levels[depth]} ${value}`)
      .filter(Boolean)
      .join("  ›  ");
    const startsGroup = title !== group;
    group = title;
    top += (startsGroup ? GROUP_HEIGHT : 0) + height;
    return [
      startsGroup && svg("text.group", { x: 0, y: top - height - 7 }, title || "other hosts"),
      lane(host, jobs.get(host.name) ?? [], reserved.get(host.name) ?? [], top - height, frame),
    ];
  });
  const marks = timeMarks(fromMs, untilMs, (width - left) / MARK_SPACING);
  return svg(
    "svg.schedule",
    { viewBox: `0 0 ${width} ${top}`, role: "group", "aria-label": "Jobs on each host over time" },
    hatching("reserved"),
    hatching("degraded"),
    svg("path.grid", {
      d: marks.map(({ atMs }) => `M${x(atMs).toFixed(1)} ${AXIS_HEIGHT - 6}V${top}`).join(""),
    }),
    svg(
      "g",
      marks.map((mark) => axisLabel(mark, frame)),
    ),
    svg("g", lanes),
    frame.nowMs > fromMs && frame.nowMs < untilMs && nowLine(x(frame.nowMs), top),
  );
}

function axisLabel({ atMs, label }, { x, width, nowMs }) {
  const room = (LETTER_WIDTH * label.length) / 2;
  const isClear = x(atMs) + room < width && Math.abs(x(atMs) - x(nowMs)) > room + 20;
  return isClear && svg("text.mark", { x: x(atMs).toFixed(1), y: 15 }, label);
}

const hatching = (kind) =>
  svg(
    `pattern.${kind}`,
    { id: kind, width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" },
    svg("rect", { width: 6, height: 6 }),
    svg("rect", { width: 2, height: 6 }),
  );

const nowLine = (x, bottom) =>
  svg(
    "g.now",
    { transform: `translate(${x.toFixed(1)})` },
    svg("path", { d: `M0 18V${bottom}` }),
    svg("rect", { x: -17, y: 3, width: 34, height: 16, rx: 8 }),
    svg("text", { y: 15 }, "now"),
  );

/** A job that outruns its limit still holds its cores. */
function spanOf(bar, nowMs) {
  const end = Math.max(bar.end_ms ?? Infinity, bar.state === "running" ? nowMs : 0);
  return { bar, start: bar.start_ms, end, cpus: bar.cpus };
}

function lane(host, jobs, reserved, top, frame) {
  const { left, width, nowMs, x } = frame;
  const height = frame.height - LANE_GAP;
  const about = [
    host.name,
    `${host.state}, ${host.used.cpus ?? 0} of ${counted(host.total.cpus ?? 0, "core")} in use`,
    host.reason,
  ];
  return svg(
    "g.lane",
    { transform: `translate(0 ${top})`, "data-host": host.name },
    svg("rect.track", { x: left, width: width - left, height }),
    host.reason && svg(`rect.closed.${host.state}`, { x: x(nowMs), width: width - x(nowMs), height }),
    svg(
      "a.name",
      { href: hostAddress(host.name), "data-tip": about.filter(Boolean).join("\n") },
      svg(`circle.${host.state}`, { cx: 5, cy: height / 2, r: 3.5 }),
      svg("text", { x: 15, y: height / 2 }, fitted(host.name, left - 20)),
    ),
    host.reason &&
      barLabel(
        `${host.state}: ${host.reason}`,
        [[0, 1]],
        height,
        Math.max(x(nowMs), ...jobs.map(({ end }) => x(end))),
        width,
      ),
    pack(housed(jobs, reserved), host.total.cpus ?? 1).map((span) =>
      (span.guests ? reservationBar : jobBar)(span, height, frame),
    ),
  );
}

/** The reservations, each with the jobs that run in it as `guests`, and the other jobs. */
function housed(jobs, reserved) {
  const homeOf = ({ bar, start }) =>
    bar.reservation &&
    reserved.find((each) => each.bar.id === bar.reservation && each.start <= start && start < each.end);
  const byHome = Map.groupBy(jobs, homeOf);
  return [
    ...reserved.map((each) => ({ ...each, guests: byHome.get(each) ?? [] })),
    ...(byHome.get(undefined) ?? []),
  ];
}

function outline(bands, height, from, until) {
  const length = Math.max(until - from - 0.7, 1).toFixed(1);
  return bands
    .map(([top, share]) => {
      const thickness = share * height > 2.5 ? share * height - 0.7 : share * height;
      return `M${from.toFixed(1)} ${(top * height).toFixed(1)}h${length}v${thickness.toFixed(1)}h-${length}z`;
    })
    .join("");
}

function jobBar({ bar, start, end, bands }, height, { x, nowMs, isMarked }) {
  const kind = bar.state === "pending" ? "planned" : bar.state;
  const [from, until] = [x(start), x(end)];
  const tip = describe(bar, kind, nowMs);
  const isMostlyAhead = kind === "running" && x(nowMs) - from < until - x(nowMs); // keeps labels off the line
  return svg(
    `a.bar.${kind}${isMarked && !isMarked(bar) ? ".dimmed" : ""}`,
    { href: bar.id && jobAddress(bar.id), tabindex: -1, "data-tip": tip, "aria-label": plain(tip) },
    kind === "running" && svg("path.allowed", { d: outline(bands, height, from, until) }),
    svg("path", { d: outline(bands, height, from, kind === "running" ? x(nowMs) : until) }),
    bar.id && barLabel(bar.name ?? bar.id, bands, height, isMostlyAhead ? x(nowMs) : from, until),
  );
}

function reservationBar({ bar, start, end, bands }, height, { x, isMarked }) {
  const title = `${bar.is_maintenance ? "Maintenance" : "Reservation"} ${bar.id}`;
  const tip = [
    `${title}  ${bar.name ?? ""}`.replaceAll("\n", " "),
    [bar.owner, bar.is_degraded && "degraded", `${counted(bar.cpus, "core")} on ${bar.host}`]
      .filter(Boolean)
      .join(" · "),
    `${time(start)} to ${time(end)}, ${duration((end - start) / 1000)}`,
  ].join("\n");
  return svg(
    `a.bar.${bar.is_degraded ? "degraded" : "reserved"}${isMarked && !isMarked(bar) ? ".dimmed" : ""}`,
    { role: "img", tabindex: -1, "data-tip": tip, "aria-label": plain(tip) },
    svg("path", { d: outline(bands, height, x(start), x(end)) }),
    barLabel(bar.name ?? title, bands, height, x(start), x(end)),
  );
}

function barLabel(text, bands, height, from, until) {
  const [top, share] = bands.reduce((widest, band) => (band[1] > widest[1] ? band : widest));
  const shown = share * height >= LEAST_LABELLED_HEIGHT && fitted(text, until - from - 10);
  return (
    shown && svg("text", { x: (from + 5).toFixed(1), y: ((top + share / 2) * height).toFixed(1) }, shown)
  );
}

function fitted(text, room) {
  const shown = plain(text);
  const letters = Math.floor(room / LETTER_WIDTH);
  if (shown.length <= letters) return shown;
  return letters >= 4 && `${shown.slice(0, letters - 1)}…`;
}

function describe(bar, kind, nowMs) {
  const lasted = (untilMs) => duration((untilMs - bar.start_ms) / 1000);
  const limit = bar.end_ms === null ? "no time limit" : `limit ${lasted(bar.end_ms)}`;
  const when = {
    running: `Started ${time(bar.start_ms)}, ${lasted(nowMs)} ago; ${limit}`,
    planned: `Starts by ${time(bar.start_ms)}; ${limit}`,
  };
  const what = [
    bar.owner,
    kind,
    bar.tasks && counted(bar.tasks, "task"),
    `${counted(bar.cpus, "core")} on ${bar.host}`,
  ];
  return [
    bar.id ? `${bar.id}  ${bar.name ?? ""}`.replaceAll("\n", " ") : "Several short jobs",
    what.filter(Boolean).join(" · "),
    when[kind] ?? `${time(bar.start_ms)} to ${time(bar.end_ms)}, ${lasted(bar.end_ms)}`,
  ].join("\n");
}
