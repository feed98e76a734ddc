"""Draws runs as SVG: for each, time against message size, and the other rows beside it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from results import Row, Run, by_label

WIDTH, PANEL_HEIGHT, LEGEND_HEIGHT = 980, 300, 96
SOLID, DASHED, DOTTED = "none", "6 3", "2 3"

# Okabe and Ito's colours, which stay distinct under colour blindness.
STYLES = {
    "gpuwire": ("#d55e00", SOLID),
    "gpuwire-uncommitted": ("#e69f00", DASHED),
    "nccl": ("#009e73", SOLID),
    "nccl-nonblocking": ("#009e73", DOTTED),
    "nccl-graph": ("#009e73", DASHED),
    "nccl-packed": ("#005c43", SOLID),
    "nccl-packed-graph": ("#005c43", DASHED),
    "cuda-mpi": ("#0072b2", SOLID),
    "cuda-mpi-persistent": ("#0072b2", DOTTED),
    "cuda-mpi-packed": ("#56b4e9", DASHED),
    "staged-mpi": ("#cc79a7", SOLID),
    "staged-mpi-pipelined": ("#cc79a7", DASHED),
    "mpi": ("#332288", SOLID),
    "mpi-persistent": ("#332288", DOTTED),
    "mpi-packed": ("#8877dd", DASHED),
    "flagged": ("#000000", SOLID),
    "nvshmem": ("#999933", SOLID),
    "copy": ("#888888", DOTTED),
}


@dataclass(frozen=True)
class LogAxis:
    low: float
    high: float
    start: float
    end: float

    def at(self, value: float) -> float:
        return self.start + (self.end - self.start) * math.log(value / self.low) / math.log(self.high / self.low)


def text(x: float, y: float, words: str, anchor: str = "middle", extra: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {extra}>{escape(words)}</text>'


def line(points: list[tuple[float, float]], colour: str, dashes: str = SOLID, width: float = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    style = f'fill="none" stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"'
    return f'<polyline points="{path}" {style}/>'


def series(contender: str, points: list[tuple[float, float]]) -> str:
    return line(points, *STYLES[contender], width=3 if contender == "gpuwire" else 1.5)


def medians(row: Row) -> dict[str, float]:
    drawn = [timing for timing in row.timings if timing.contender in STYLES and timing.correct]
    return {timing.contender: timing.median_us for timing in drawn}


def decade_label(decade: int) -> str:
    """Of ten to that power of microseconds."""
    thousands = max(-1, min(2, decade // 3))
    return f"{10.0 ** (decade - 3 * thousands):g} {('ns', 'µs', 'ms', 's')[thousands + 1]}"


def time_axis(rows: list[Row], left: float, right: float, top: float) -> tuple[LogAxis, list[str]]:
    """An axis of whole decades that holds the rows' times, and its grid."""
    times = [time for row in rows for time in medians(row).values()]
    first, last = math.floor(math.log10(min(times))), math.floor(math.log10(max(times))) + 1
    axis = LogAxis(10.0**first, 10.0**last, top + 220, top)
    grid = []
    for decade in range(first, last + 1):
        y = axis.at(10.0**decade)
        grid += [line([(left, y), (right, y)], "#dddddd"), text(left - 6, y + 4, decade_label(decade), "end")]
    return axis, grid


def sweep(rows: list[Row], top: float) -> Iterator[str]:
    rows = sorted(rows, key=lambda row: row.bytes)
    times, grid = time_axis(rows, 60, 470, top)
    sizes = LogAxis(rows[0].bytes / 1.5, rows[-1].bytes * 1.5, 60, 470)
    yield from grid
    labelled_to = -math.inf
    for row in rows:
        x = sizes.at(row.bytes)
        if x > labelled_to:
            yield text(x, times.start + 16, row.name.removeprefix("1x"))
            labelled_to = x + 45
    for name in reversed(STYLES):
        points = [(sizes.at(row.bytes), times.at(medians(row)[name])) for row in rows if name in medians(row)]
        if points:
            yield series(name, points)
            yield from (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2" fill="{STYLES[name][0]}"/>' for x, y in points)


def shapes(rows: list[Row], top: float) -> Iterator[str]:
    """A mark for each contender: on a logarithmic axis, the length of a bar would mean nothing."""
    left, right = 540, WIDTH - 10
    times, grid = time_axis(rows, left, right, top)
    yield from grid
    slot = (right - left) / len(rows)
    for index, row in enumerate(rows):
        middle, half = left + slot * (index + 0.5), min(slot * 0.35, 30)
        for number, word in enumerate(row.name.split("-")):
            yield text(middle, times.start + 16 + 13 * number, word)
        for name, time in reversed(medians(row).items()):
            yield series(name, [(middle - half, times.at(time)), (middle + half, times.at(time))])


def panel(run: Run, top: float) -> Iterator[str]:
    hardware = run.machine.get("gpu") or run.machine.get("cpu", "")
    title = f"{run.label}: {run.transport.upper()}, {run.ranks} rank{'s' * (run.ranks != 1)}, {hardware}"
    yield text(10, top + 14, title, "start", 'font-size="14" font-weight="bold"')
    rows = [row for row in run.rows if medians(row)]
    if single := [row for row in rows if row.is_single_message]:
        yield from sweep(single, top + 34)
    if others := [row for row in rows if not row.is_single_message]:
        yield from shapes(others, top + 34)


def legend(runs: list[Run]) -> Iterator[str]:
    yield text(10, 18, "Median time of one post and wait. Lower is better.", "start")
    present = {name for run in runs for row in run.rows for name in medians(row)}
    for index, name in enumerate(name for name in STYLES if name in present):
        x, y = 10 + index % 5 * 190, 36 + index // 5 * 16
        yield series(name, [(x, y), (x + 28, y)])
        yield text(x + 34, y + 4, name, "start")


def svg(runs: list[Run]) -> str:
    """Of several launches through MPI, the first is drawn."""
    firsts = [alike[0] for alike in by_label(runs).values()]
    runs = [run for run in runs if run.transport != "mpi" or run in firsts]
    height = LEGEND_HEIGHT + PANEL_HEIGHT * len(runs)
    size = f'width="{WIDTH}" height="{height}"'
    font = 'font-family="sans-serif" font-size="11"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {height}" {font}>',
        f'<rect {size} fill="white"/>',
        *legend(runs),
    ]
    for index, run in enumerate(runs):
        parts += panel(run, LEGEND_HEIGHT + PANEL_HEIGHT * index)
    return "\n".join([*parts, "</svg>\n"])
