#!/usr/bin/env python3
"""Prints gpuwire-bench's results as Markdown tables, with each target as met or missed, and plots them."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from statistics import median

import chart
import targets
from results import Row, Run, Timing, by_label, figure, load, split_off_patterns


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    for cells in (header, ["---"] * len(header), *rows):
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
    yield ""


def cell(timing: Timing | None) -> str:
    if timing is None:
        return ""
    return f"{figure(timing.median_us)} ({figure(timing.p99_us)})" if timing.correct else "**wrong bytes**"


def contenders_in(rows: list[Row]) -> list[str]:
    names = {timing.contender for row in rows for timing in row.timings}
    return sorted(names, key=lambda name: (not name.startswith("gpuwire"), name == "copy", name))


def times(run: Run) -> Iterator[str]:
    contenders = contenders_in(run.rows)
    rows = []
    for row in sorted(run.rows, key=lambda row: (0, row.bytes) if row.is_single_message else (1, 0)):
        timings = {timing.contender: timing for timing in row.timings}
        rows.append([row.name, *(cell(timings.get(name)) for name in contenders)])
    yield from table(["Row", *contenders], rows)


def times_of_launches(launches: list[Run]) -> Iterator[str]:
    rows = [row for run in launches for row in run.rows]
    contenders = contenders_in(rows)

    def across_launches(name: str, contender: str) -> str:
        found = [timing for row in rows if row.name == name for timing in row.timings if timing.contender == contender]
        if not all(timing.correct for timing in found):
            return "**wrong bytes**"
        medians = [timing.median_us for timing in found]
        return f"{figure(median(medians))} ({figure(max(medians))})" if medians else ""

    names = dict.fromkeys(row.name for row in rows)
    cells = ([name, *(across_launches(name, contender) for contender in contenders)] for name in names)
    yield from table(["Row", *contenders], cells)


def heading(run: Run) -> str:
    machine = "; ".join(f"{subject}: {fact}" for subject, fact in run.machine.items())
    return f"### {run.label}\n\n`mpirun -n {run.ranks} {run.command}`\n\n{machine}\n"


def musts_and_goals(
    subject: str, launches: list[Run], judge: Callable[[list[Run]], list[targets.LaunchOutcome]]
) -> Iterator[str]:
    yield f"## Targets of {subject}\n"
    yield "A ratio is gpuwire's time over the peer's in the same launch. Results go by the median of the launches.\n"
    for label, alike in by_label(launches).items():
        yield f"### {label}, {len(alike)} launch{'es' * (len(alike) != 1)}\n"
        header = ["Work", "Route", "gpuwire", "Peer", "Ratio", "Worst launch", "Must", "Goal", "Result"]
        outcomes = judge(alike)
        lines = [header, *(list(astuple(outcome)) for outcome in outcomes)]
        if not any(outcome.route for outcome in outcomes):
            lines = [[work, *rest] for work, _, *rest in lines]
        yield from table(lines[0], lines[1:])
        for topic, fact in alike[0].machine.items():
            if fact.startswith("not run") or "cannot start" in fact:
                yield f"{topic}: {fact}\n"


def markdown(runs: list[Run], launches: list[Run], patterns: list[Run], failures: Sequence[str] = ()) -> Iterator[str]:
    """`runs` are of single exchanges, and `launches` of the time loops."""
    through_mpi = [run for run in runs if run.transport == "mpi"]
    runs = [run for run in runs if run.transport != "mpi"]
    if runs:
        yield "## Targets\n\nA ratio is gpuwire's median time over the peer's, in the same run.\n"
    for run in runs:
        yield f"### {run.label}\n"
        header = ["Work", "gpuwire", "Peer", "Ratio or value", "Target", "Result"]
        yield from table(header, map(astuple, targets.outcomes(run)))
    if through_mpi:
        yield from musts_and_goals("the MPI transport", through_mpi, targets.mpi_outcomes)
    if launches:
        yield from musts_and_goals("the time loops", launches, targets.loop_outcomes)
    if patterns:
        yield from musts_and_goals("the patterns", patterns, targets.pattern_outcomes)
    if failures:
        yield "## Failures\n\n" + "".join(f"- {failure}\n" for failure in failures)
    if runs:
        yield "## Times\n\nMedian (99th percentile) in µs, on the slowest rank.\n"
    for run in runs:
        yield heading(run)
        yield from times(run)
    for subject, unit, repeated in (
        ("the MPI transport", "µs", through_mpi),
        ("the loops", "µs a step", launches),
        ("the patterns", "µs a call or step", patterns),
    ):
        if repeated:
            yield f"## Times of {subject}\n\nMedian launch (worst launch) in {unit}, on the slowest rank.\n"
        for alike in by_label(repeated).values():
            yield heading(alike[0])
            yield from times_of_launches(alike)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="from gpuwire-bench --json; launches share a label")
    parser.add_argument("--svg", type=Path, help="where to write the plot")
    arguments = parser.parse_args()
    try:
        runs, patterns = split_off_patterns([load(path) for path in arguments.results])
        if arguments.svg:
            arguments.svg.write_text(chart.svg(runs), encoding="utf-8")
    except (OSError, ValueError) as error:
        sys.exit(f"plot.py: {error}")
    launches = [run for run in runs if any(row.is_loop for row in run.rows)]
    # One launch of both kinds of row goes in both sections.
    mixed = [run for run, *more in by_label(launches).values() if not more and not all(row.is_loop for row in run.rows)]
    others = [run for run in runs if run not in launches or run in mixed]
    sys.stdout.buffer.write("\n".join(markdown(others, launches, patterns)).encode())


if __name__ == "__main__":
    main()
