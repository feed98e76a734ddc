#!/usr/bin/env python3
"""Prints gpuwire-bench's results as Markdown tables, with each target as met or missed, and plots them."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from pathlib import Path

import chart
import targets
from results import Run, Timing, figure, load


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    for cells in (header, ["---"] * len(header), *rows):
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
    yield ""


def cell(timing: Timing | None) -> str:
    if timing is None:
        return ""
    return f"{figure(timing.median_us)} ({figure(timing.p99_us)})" if timing.correct else "**wrong bytes**"


def times(run: Run) -> Iterator[str]:
    contenders = list(dict.fromkeys(timing.contender for row in run.rows for timing in row.timings))
    contenders.sort(key=lambda name: (not name.startswith("gpuwire"), name == "copy", name))
    rows = []
    for row in sorted(run.rows, key=lambda row: (0, row.bytes) if row.is_single_message else (1, 0)):
        timings = {timing.contender: timing for timing in row.timings}
        rows.append([row.name, *(cell(timings.get(name)) for name in contenders)])
    yield from table(["Row", *contenders], rows)


def markdown(runs: list[Run]) -> Iterator[str]:
    yield "## Targets\n\nA ratio is gpuwire's median time over the peer's, in the same run.\n"
    for run in runs:
        yield f"### {run.label}\n"
        header = ["Work", "gpuwire", "Peer", "Ratio or value", "Target", "Result"]
        yield from table(header, map(astuple, targets.outcomes(run)))
    yield "## Times\n\nMedian (99th percentile) in µs, on the slowest rank.\n"
    for run in runs:
        machine = "; ".join(f"{subject}: {fact}" for subject, fact in run.machine.items())
        yield f"### {run.label}\n\n`mpirun -n {run.ranks} {run.command}`\n\n{machine}\n"
        yield from times(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="files from gpuwire-bench --json")
    parser.add_argument("--svg", type=Path, help="where to write the plot")
    arguments = parser.parse_args()
    try:
        runs = [load(path) for path in arguments.results]
        if arguments.svg:
            arguments.svg.write_text(chart.svg(runs), encoding="utf-8")
    except (OSError, ValueError) as error:
        sys.exit(f"plot.py: {error}")
    sys.stdout.buffer.write("\n".join(markdown(runs)).encode())


if __name__ == "__main__":
    main()
