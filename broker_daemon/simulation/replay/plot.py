"""A picture of a replay in SVG: two charts for each site, with a line for each order."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate, cycle
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from broker_daemon.simulation.replay.results import Run, SiteResult

WIDTH, HEIGHT = 460, 220  # of a chart, inside its axes
MARGIN = 70
STEPS = 230  # points on a line
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # safe for the colour-blind
WAIT_MARKS_S = {"1s": 1, "10s": 10, "1m": 60, "10m": 600, "1h": 3600, "6h": 21600, "1d": 86400, "7d": 604800}
TIME_UNITS_S = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}

Marks = dict[str, float]  # labels on an axis, and where they stand between 0 and 1


class Chart(NamedTuple):
    title: str
    x_title: str
    x_marks: Marks
    y_marks: Marks
    lines: dict[str, list[float]]  # evenly spaced heights between 0 and 1


def svg_of(results: Mapping[str, Sequence[SiteResult]]) -> bytes:
    """`results` holds the same sites under each order's name."""
    sites = list(zip(*results.values(), strict=True))
    width, height = 2 * (WIDTH + MARGIN) + MARGIN // 2, len(sites) * (HEIGHT + 2 * MARGIN)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    svg.set("style", "font: 12px sans-serif")
    _add(svg, "rect", width=width, height=height, fill="white")
    for row, versions in enumerate(sites):
        name = "".join(filter(str.isprintable, versions[0].name))  # XML cannot hold control characters
        runs = {order: site.runs for order, site in zip(results, versions, strict=True)}
        for column, chart in enumerate((_queue_chart(name, runs), _wait_chart(name, runs))):
            left, top = MARGIN + column * (WIDTH + MARGIN), MARGIN + row * (HEIGHT + 2 * MARGIN)
            _draw(_add(svg, "g", transform=f"translate({left} {top})"), chart)
    document: bytes = tostring(svg, encoding="utf-8", xml_declaration=True)
    return document


def _queue_chart(site: str, runs: Mapping[str, list[Run]]) -> Chart:
    first_ms = min(each[0].job.submitted_ms for each in runs.values())
    span_ms = max(run.started_ms + run.job.run_ms for each in runs.values() for run in each) - first_ms
    lengths = {order: _queue_lengths(each, first_ms, span_ms) for order, each in runs.items()}
    longest = max(1, *map(max, lengths.values()))
    unit = next((name for name, seconds in TIME_UNITS_S.items() if span_ms >= 3000 * seconds), "seconds")
    return Chart(
        f"{site}: jobs waiting",
        f"{unit} since the first submission",
        _round_marks(span_ms / 1000 / TIME_UNITS_S[unit]),
        _round_marks(longest),
        {order: [length / longest for length in each] for order, each in lengths.items()},
    )


def _queue_lengths(runs: list[Run], first_ms: int, span_ms: int) -> list[int]:
    """How many jobs waited at some time within each step."""
    changes = [0] * (STEPS + 1)
    for run in runs:
        if run.wait_s:
            changes[(run.job.submitted_ms - first_ms) * STEPS // span_ms] += 1
            changes[(run.started_ms - first_ms) * STEPS // span_ms + 1] -= 1
    return list(accumulate(changes[:STEPS]))


def _wait_chart(site: str, runs: Mapping[str, list[Run]]) -> Chart:
    waits = {order: sorted(run.wait_s for run in each) for order, each in runs.items()}
    longest_s = max(10, *(each[-1] for each in waits.values()))
    steps_s = [longest_s ** (step / STEPS) for step in range(STEPS + 1)]
    return Chart(
        f"{site}: percentage of jobs started",
        "within a wait of",
        {label: math.log(wait_s, longest_s) for label, wait_s in WAIT_MARKS_S.items() if wait_s <= longest_s},
        _round_marks(100),
        {order: [bisect_right(each, step) / len(each) for step in steps_s] for order, each in waits.items()},
    )


def _round_marks(largest: float) -> Marks:
    magnitude = 10 ** max(0, math.floor(math.log10(largest / 5)))
    step = next(size * magnitude for size in (1, 2, 5, 10) if largest <= 7 * size * magnitude)
    return {f"{value:,}": value / largest for value in range(0, int(largest) + 1, step)}


def _draw(area: Element, chart: Chart) -> None:
    _add(area, "text", chart.title, y=-34, font_weight="bold")
    _add(area, "text", chart.x_title, x=WIDTH / 2, y=HEIGHT + 36, text_anchor="middle")
    for label, part in chart.x_marks.items():
        x = round(part * WIDTH, 1)
        _add(area, "line", x1=x, x2=x, y2=HEIGHT, stroke="#ddd")
        _add(area, "text", label, x=x, y=HEIGHT + 16, text_anchor="middle")
    for label, part in chart.y_marks.items():
        y = round((1 - part) * HEIGHT, 1)
        _add(area, "line", x2=WIDTH, y1=y, y2=y, stroke="#ddd")
        _add(area, "text", label, x=-6, y=y + 4, text_anchor="end")
    for number, ((order, heights), colour) in enumerate(zip(chart.lines.items(), cycle(COLOURS))):
        points = " ".join(
            f"{WIDTH * step / (len(heights) - 1):.1f},{HEIGHT * (1 - height):.1f}"
            for step, height in enumerate(heights)
        )
        _add(area, "polyline", points=points, fill="none", stroke=colour, stroke_width=1.5)
        _add(
            area,
            "text",
            f"\N{EM DASH} {order}",
            x=number * WIDTH / max(4, len(chart.lines)),
            y=-12,
            fill=colour,
        )


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(
        parent, tag, {key.replace("_", "-"): str(value) for key, value in attributes.items()}
    )
    element.text = text
    return element
