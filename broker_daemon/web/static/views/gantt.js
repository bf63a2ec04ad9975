import { Problem, askOrRefusal, now } from "../api.js";
import { SCHEDULE_KEYS, scheduleChart } from "../charts/schedule.js";
import { html } from "../dom.js";
import { DAY_S, HOUR_S, MINUTE_S, duration } from "../format.js";
import { buttons, card, choices, heading, legend, pager, refusal } from "../parts.js";
import { integer } from "../route.js";
import { hostChoice, hostSearch, noHosts, trail } from "./choosing.js";

const PAGE = 40;
const SPANS_S = [10 * MINUTE_S, HOUR_S, 6 * HOUR_S, DAY_S, 7 * DAY_S];
const PAST_SHARE = 0.4; // of a window that follows the clock
const CARD_PADDING = 34;

export async function gantt({ query, site, width }) {
  const [choice, window] = [hostChoice(query, PAGE), chartWindow(query)];
  const chart = await askOrRefusal("chart", { ...choice, ...window.request });
  const owner = query.get("owner");
  const top = [
    heading(
      "Gantt chart",
      choices("Whose jobs stand out", "owner", owner, [
        [null, "Everyone"],
        [site.you, "Mine"],
      ]),
    ),
    hostSearch(query, chart.levels),
  ];
  if (chart instanceof Problem) return [top, refusal(chart)];
  const way = trail(choice.within, chart.levels);
  if (!chart.rows.length) return [top, card(null, null, way, noHosts(site))];
  const isMarked = owner && ((bar) => bar.owner === owner);
  return [top, way, chartCard(chart, window, width, isMarked, pager(choice.offset, PAGE, chart.matching))];
}

/** The period that the address names. Without `from` it follows the clock. */
export function chartWindow(query) {
  const spanS = integer(query, "span", HOUR_S, 10, 366 * DAY_S);
  const pinnedMs = integer(query, "from", null, 0, 1e13);
  const fromMs = pinnedMs ?? Math.round(now() - 1000 * spanS * PAST_SHARE);
  // The request moves in steps, so that its answer can be shared.
  const stepMs = 20 * spanS;
  const requestedMs = Math.floor(fromMs / stepMs) * stepMs;
  const request = { from_ms: requestedMs, until_ms: requestedMs + 1000 * spanS + stepMs };
  return { spanS, fromMs, untilMs: fromMs + 1000 * spanS, request };
}

export function chartCard(chart, { spanS, fromMs, untilMs }, width, isMarked, footer) {
  const moved = (halves) => ({ from: Math.max(Math.round(fromMs / 1000 + (halves * spanS) / 2) * 1000, 0) });
  const controls = html(
    "div.controls",
    buttons("Move in time", [
      ["← Earlier", moved(-1)],
      ["Now", { from: null }],
      ["Later →", moved(1)],
    ]),
    choices(
      "Length of the window",
      "span",
      spanS,
      SPANS_S.map((span) => [span, duration(span)]),
    ),
  );
  return card(
    null,
    null,
    html("div.card-head", legend(SCHEDULE_KEYS), controls),
    html("div.padded", scheduleChart(chart, { fromMs, untilMs, width: width - CARD_PADDING, isMarked })),
    html(
      "p.padded.muted",
      { hidden: !chart.is_partial && "" },
      "Not every ended job or reservation fits. Choose a shorter window, or fewer hosts.",
    ),
    footer,
  );
}
