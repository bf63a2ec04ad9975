// A chart of amounts over time. Positions are percentages, so it fits any width.

import { html, svg } from "../dom.js";
import { time } from "../format.js";
import { timeMarks } from "./axis.js";

const TIME_MARKS = 5;

/**
 * `series` are {kind, label, of: point => amount or null, shape: "area" | "line" | "bars"}.
 * One that is drawn behind another, to stack them, gives its own part as `told`.
 * `scale` is {top: the largest amount => the top of the axis, mark and exact: amount => text}.
 */
export function trendChart({ points, stepMs, fromMs, untilMs }, series, scale) {
  const top = scale.top(Math.max(0, ...series.flatMap((each) => points.map(each.of))));
  const x = (atMs) => Math.min(Math.max((100 * (atMs - fromMs)) / (untilMs - fromMs), 0), 100).toFixed(2);
  const y = (amount) => (100 - (100 * Math.min(amount, top)) / top).toFixed(2);
  const column = (atMs, amount, share = 1) => `M${x(atMs)} 100V${y(amount)}H${x(atMs + share * stepMs)}V100Z`;

  const shapes = series.map(({ kind, of, shape }) => {
    const known = points.filter((point) => of(point) !== null);
    if (shape === "bars")
      return svg(`path.bars.${kind}`, {
        d: known.map((point) => column(point.at_ms, of(point), 0.8)).join(""),
      });
    return unbroken(known, stepMs).map((stretch) => {
      const [left, right] = [x(stretch[0].at_ms), x(stretch.at(-1).at_ms + stepMs)];
      const middles = stretch.map((point) => `L${x(point.at_ms + stepMs / 2)} ${y(of(point))}`).join("");
      const line = `M${left} ${y(of(stretch[0]))}${middles}H${right}`;
      return [
        shape === "area" && svg(`path.area.${kind}`, { d: `${line}V100H${left}Z` }),
        svg(`path.line.${kind}`, { d: line }),
      ];
    });
  });
  const probes = points.map((point) => {
    const lines = series
      .filter(({ of }) => of(point) !== null)
      .map(({ label, of, told = of }) => `${label}: ${scale.exact(told(point))}`);
    return svg("path.probe", {
      d: column(point.at_ms, top),
      "data-tip": [time(point.at_ms), ...lines].join("\n"),
    });
  });
  const description = `${series.map(({ label }) => label).join(", ")} over time`;
  return html(
    "div.trend",
    html(
      "div.amounts",
      [top, top / 2, 0].map((amount) => html("span", scale.mark(amount))),
    ),
    svg(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": description },
      svg("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
      svg("g", shapes),
      svg("g", probes),
    ),
    html(
      "div.times",
      timeMarks(fromMs, untilMs, TIME_MARKS).map(({ atMs, label }) =>
        html("span", { style: { left: `${x(atMs)}%` } }, label),
      ),
    ),
  );
}

/** Splits the points where some are missing, since nothing is known of those times. */
function unbroken(points, stepMs) {
  const stretches = [];
  points.forEach((point, position) => {
    if (!position || point.at_ms - points[position - 1].at_ms > stepMs) stretches.push([]);
    stretches.at(-1).push(point);
  });
  return stretches;
}
