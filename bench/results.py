"""Reads gpuwire-bench's JSON."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

LOOPS = ("halo", "cg", "vary", "halo-graph", "cg-graph")
PATTERNS = ("indexed", "migrate", "broadcast", "fixedroot", "allgather", "alltoall", "minloc", "sum")


def family(row: str) -> str:
    """A row's name without its size and form."""
    return row.split("-")[0]


def is_pattern(row: str) -> bool:
    """Also true of the names that gpuwire-bench takes for sets of them."""
    return family(row) in (*PATTERNS, "collectives", "sums")


@dataclass(frozen=True)
class Timing:
    contender: str
    median_us: float
    p99_us: float
    mean_us: float
    samples: int
    correct: bool


@dataclass(frozen=True)
class Row:
    name: str
    messages: int
    bytes: int
    timings: list[Timing]
    route: str = ""  # gpuwire's, where the run recorded it

    @property
    def is_single_message(self) -> bool:
        return self.name.startswith("1x")

    @property
    def is_loop(self) -> bool:
        return self.name in LOOPS


@dataclass(frozen=True)
class Run:
    label: str
    command: str
    transport: str
    ranks: int
    machine: dict[str, str]
    rows: list[Row]
    costs: dict[str, float]


def load(path: Path) -> Run:
    """Raises OSError, or ValueError if the file is not a result."""
    try:
        run = json.loads(path.read_text(encoding="utf-8", errors="replace"))
        rows = [Row(**{**row, "timings": [Timing(**timing) for timing in row["timings"]]}) for row in run["rows"]]
        return Run(**{**run, "rows": rows})
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a result of gpuwire-bench: {error}") from error


def split_off_patterns(runs: list[Run]) -> tuple[list[Run], list[Run]]:
    """The runs without their patterns, and with only those. Any run that has both kinds of row is in both lists."""
    others, patterns = [], []
    for run in runs:
        rows = [row for row in run.rows if is_pattern(row.name)]
        if rows:
            patterns.append(replace(run, rows=rows))
        if not rows or rows != run.rows:
            others.append(replace(run, rows=[row for row in run.rows if row not in rows]))
    return others, patterns


def by_label(runs: list[Run]) -> dict[str, list[Run]]:
    """Runs with one label are launches of one configuration."""
    launches: dict[str, list[Run]] = {}
    for run in runs:
        launches.setdefault(run.label, []).append(run)
    return launches


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
