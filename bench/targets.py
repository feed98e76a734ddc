"""gpuwire's speed targets, as ratios of its median time to a peer's, and whether a run meets them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

from results import Row, Run, Timing, family, figure

MIB = 1 << 20

# Where a peer has several forms, the fastest in the run counts.
BLOCKING_NCCL = ("nccl",)
CUDA_MPI = ("cuda-mpi", "cuda-mpi-persistent")
HOST_MPI = ("mpi", "mpi-persistent")
HOST_MPI_STRIDED = (*HOST_MPI, "mpi-packed")  # the first two use datatypes
HAND_PACKED = ("nccl-packed", "nccl-packed-graph", "cuda-mpi-packed", "staged-mpi")
COMMITTED, REBUILT = "gpuwire", "gpuwire-rebuilt"


@dataclass(frozen=True)
class Target:
    rows: tuple[str, ...]  # forms of one piece of work; each side counts its fastest
    peers: tuple[str, ...]
    limit: float
    contender: str = "gpuwire"


@dataclass(frozen=True)
class Outcome:
    work: str
    ours: str
    peer: str
    value: str
    target: str
    verdict: str


@dataclass(frozen=True)
class LaunchTarget:
    """Judged on the median over launches, of the ratio within each."""

    row: str
    contender: str
    peers: tuple[str, ...]
    must: float | None
    goal: float | None


@dataclass(frozen=True)
class LaunchOutcome:
    work: str
    route: str
    ours: str
    peer: str
    ratio: str
    worst_ratio: str
    must: str
    goal: str
    verdict: str


def against_nccl(rows: str, contenders: list[str], must: float, goal: float) -> list[LaunchTarget]:
    return [LaunchTarget(row, contender, BLOCKING_NCCL, must, goal) for row in rows.split() for contender in contenders]


LOOP_TARGETS = {
    "nccl": [
        *against_nccl("halo cg", [COMMITTED], 0.9, 0.6),
        *against_nccl("halo cg", [REBUILT], 0.9, 0.7),
        *against_nccl("vary", [REBUILT], 1.0, 0.8),
        *against_nccl("halo-graph cg-graph", [COMMITTED], 0.6, 0.4),
    ],
    "nccl without direct": [
        *against_nccl("halo cg", [COMMITTED, REBUILT], 1.4, 1.05),
        *against_nccl("vary", [REBUILT], 1.4, 1.05),
        *against_nccl("halo-graph cg-graph", [COMMITTED], 1.4, 1.25),
    ],
    "nccl between hosts": [
        *against_nccl("halo", [COMMITTED, REBUILT], 1.25, 1.05),
        *against_nccl("cg", [COMMITTED, REBUILT], 1.6, 1.1),
        *against_nccl("vary", [REBUILT], 1.25, 1.05),
        *against_nccl("halo-graph", [COMMITTED], 1.25, 1.1),
        *against_nccl("cg-graph", [COMMITTED], 1.6, 1.1),
    ],
    "ipc": [
        *(LaunchTarget(row, COMMITTED, ("flagged",), 1.3, None) for row in ("halo", "cg")),
        *(LaunchTarget(row, COMMITTED, ("nvshmem",), None, 1.0) for row in ("halo", "cg")),
        *(LaunchTarget(row, COMMITTED, ("nvshmem",), 1.1, 0.8) for row in ("halo-graph", "cg-graph")),
    ],
    "host": [
        LaunchTarget("1x16B", COMMITTED, HOST_MPI, 1.2, 1.0),
        LaunchTarget("allreduce", COMMITTED, HOST_MPI, 1.3, 1.0),
    ],
    "mpi": [],
}


def single_messages(run: Run, smallest: int, largest: float) -> list[str]:
    rows = sorted(run.rows, key=lambda row: row.bytes)
    return [row.name for row in rows if row.is_single_message and smallest <= row.bytes <= largest]


def nccl_targets(run: Run) -> list[Target]:
    return [
        Target(("1x16B",), BLOCKING_NCCL, 0.9),
        Target(("1x64KiB",), BLOCKING_NCCL, 0.9),
        Target(("26x4KiB",), BLOCKING_NCCL, 0.25),
        Target(("130x4KiB",), BLOCKING_NCCL, 0.07),
        Target(("26x4KiB",), ("nccl-packed-graph",), 1.1),
        Target(("130x4KiB",), ("nccl-packed-graph",), 1.1),
        *(Target((name,), BLOCKING_NCCL, 1.02) for name in single_messages(run, 16 * MIB, float("inf"))),
        Target(("130x4KiB",), BLOCKING_NCCL, 0.3, "gpuwire-uncommitted"),
        Target(("1x16B",), ("nccl-nonblocking",), 1.05, "gpuwire-uncommitted"),
        Target(("allreduce",), BLOCKING_NCCL, 1.0),
    ]


def ipc_targets(_: Run) -> list[Target]:
    return [
        Target(("1x16B",), CUDA_MPI, 0.9),
        Target(("1x64KiB",), CUDA_MPI, 0.9),
        Target(("26x4KiB",), CUDA_MPI, 0.1),
        Target(("130x4KiB",), CUDA_MPI, 0.02),
        Target(("1x256MiB",), CUDA_MPI, 1.05),
        Target(("heat128", "heat128-serial"), HAND_PACKED, 0.9),
        Target(("allreduce",), CUDA_MPI, 1.0),
    ]


def host_targets(run: Run) -> list[Target]:
    return [Target((name,), HOST_MPI, 1.0) for name in [*single_messages(run, 16, 64 * MIB), "allreduce"]]


def mpi_targets(run: Run) -> list[LaunchTarget]:
    if "gpu" in run.machine:
        return [LaunchTarget("1x16MiB", COMMITTED, ("staged-mpi-pipelined",), 1.1, 1.0)]
    faces = [row.name for row in run.rows if row.name.startswith("faces")] or ["faces128"]
    return [
        *(LaunchTarget(name, COMMITTED, HOST_MPI, 1.2, 1.03) for name in single_messages(run, 16, 64 * MIB)),
        LaunchTarget("allreduce", COMMITTED, HOST_MPI, 1.2, 1.03),
        LaunchTarget("26x4KiB", COMMITTED, HOST_MPI, 0.6, 0.3),
        *(LaunchTarget(name, COMMITTED, HOST_MPI_STRIDED, 1.05, 0.9) for name in faces),
    ]


def pattern_target(row: str, on_gpu: bool) -> LaunchTarget:
    if family(row) == "sum":
        # A smaller sum would mostly time the launches.
        must, goal = (3, 1.3) if on_gpu and row.removesuffix("-wide") == "sum-1GiB" else (None, None)
        return LaunchTarget(row, COMMITTED, ("cub",) if on_gpu else HOST_MPI, must, goal)
    on_device = on_gpu and row != "minloc" and not row.endswith("-host")
    # From a fixed root the peer's broadcasts overlap. gpuwire's cannot, as its root must hear that every rank agrees.
    has_no_target = family(row) == "fixedroot"
    limits = (None, None) if has_no_target else {"indexed": (1.0, 0.6), "migrate": (0.7, 0.4)}.get(row, (1.4, 1.0))
    return LaunchTarget(row, COMMITTED, BLOCKING_NCCL if on_device else HOST_MPI, *limits)


def fastest(rows: list[Row], contenders: tuple[str, ...]) -> Timing | None:
    timings = [timing for row in rows for timing in row.timings if timing.contender in contenders]
    # A wrong result must not hide behind a right one.
    return min(timings, key=lambda timing: (timing.correct, timing.median_us), default=None)


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def work_name(row: str, contender: str) -> str:
    return row + contender.removeprefix("gpuwire").replace("-", ", ")


def judge(run: Run, target: Target) -> Outcome:
    rows = [row for row in run.rows if row.name in target.rows]
    ours, peer = fastest(rows, (target.contender,)), fastest(rows, target.peers)
    work = work_name(target.rows[0], target.contender)
    limit = f"≤ {target.limit:g}"
    if ours is None or peer is None:
        return Outcome(work, "", target.peers[0], "", limit, "not measured")
    ratio = ours.median_us / peer.median_us
    result = verdict(ratio <= target.limit) if ours.correct and peer.correct else "**wrong bytes**"
    peer_time = f"{peer.contender} {figure(peer.median_us)} µs"
    return Outcome(work, f"{figure(ours.median_us)} µs", peer_time, f"{ratio:.3f}", limit, result)


def furthest_behind(run: Run) -> Iterator[Outcome]:
    """No committed row may be over 5% behind blocking NCCL or CUDA-aware MPI. Gives those that are, or the closest."""
    targets = [Target((row.name,), BLOCKING_NCCL + CUDA_MPI, 1.05) for row in run.rows if not row.is_loop]
    outcomes = [outcome for target in targets if (outcome := judge(run, target)).value]
    missed = [outcome for outcome in outcomes if outcome.verdict != "met"]
    for outcome in missed or sorted(outcomes, key=lambda outcome: float(outcome.value))[-1:]:
        yield replace(outcome, work=f"any row; {'here' if missed else 'the closest is'} {outcome.work}")


def cost_outcomes(costs: dict[str, float]) -> Iterator[Outcome]:
    def at_most(work: str, value: float, limit: float, ours: str = "", peer: str = "") -> Outcome:
        return Outcome(work, ours, peer, figure(value), f"≤ {figure(limit)}", verdict(value <= limit))

    if "allocations_per_committed_post" in costs:
        yield at_most("allocations in a committed post", costs["allocations_per_committed_post"], 0)
    if "ns_per_message_of_100000" in costs:
        few, many = costs["ns_per_message_of_1000"], costs["ns_per_message_of_100000"]
        # Quadratic growth would give 100. Linear growth gives 1, and somewhat more once the caches overflow.
        yield at_most("time a message, 100,000 over 1,000", many / few, 3, f"{figure(many)} ns, {figure(few)} ns")
    if "packed_mib" in costs:
        total, nccl = costs["device_mib"], costs.get("plain_nccl_mib", 0.0)
        peer = f"nccl {figure(nccl)} MiB" if nccl else ""
        limit = 64 + 2 * costs["packed_mib"]
        yield at_most("own device memory, MiB", total - nccl, limit, f"{figure(total)} MiB", peer)
    if "cores_busy_in_300_ms_wait" in costs:
        yield at_most("cores busy in a long wait", costs["cores_busy_in_300_ms_wait"], 0.25)


def outcomes(run: Run) -> list[Outcome]:
    targets = {"nccl": nccl_targets, "ipc": ipc_targets, "host": host_targets}[run.transport](run)
    targets.append(Target(("allreduce-host",), HOST_MPI, 1.0))
    return [*(judge(run, target) for target in targets), *furthest_behind(run), *cost_outcomes(run.costs)]


def loop_targets(run: Run) -> list[LaunchTarget]:
    if run.transport == "nccl" and run.machine.get("hosts", "1") != "1":
        return LOOP_TARGETS["nccl between hosts"]
    if run.transport == "nccl" and run.machine.get("direct", "").strip().lower() == "off":
        return LOOP_TARGETS["nccl without direct"]
    return LOOP_TARGETS[run.transport]


def judge_launches(launches: list[Run], target: LaunchTarget) -> LaunchOutcome:
    pairs, routes = [], set()
    for run in launches:
        rows = [row for row in run.rows if row.name == target.row]
        if (ours := fastest(rows, (target.contender,))) and (peer := fastest(rows, target.peers)):
            pairs.append((ours, peer))
            routes |= {row.route for row in rows if row.route}
    work = work_name(target.row, target.contender)
    must, goal = (f"≤ {limit:g}" if limit else "" for limit in (target.must, target.goal))
    if not pairs:
        return LaunchOutcome(work, "", "", target.peers[0], "", "", must, goal, "not measured")

    ratios = [ours.median_us / peer.median_us for ours, peer in pairs]
    ratio, worst = median(ratios), max(ratios)
    if not all(timing.correct for pair in pairs for timing in pair):
        result = "**wrong bytes**"
    elif not target.must and not target.goal:
        result = "no target"
    elif target.must and ratio > target.must:
        result = "**must missed**"
    else:
        result = "goal met" if target.goal and ratio <= target.goal else "must met" if target.must else "goal missed"
        if target.must and worst > target.must:
            result += "; **a launch missed the must**"
    our_time, peer_time = (f"{figure(median(pair[side].median_us for pair in pairs))} µs" for side in (0, 1))
    peer_time = f"{pairs[0][1].contender} {peer_time}"
    route = " or ".join(sorted(routes))
    return LaunchOutcome(work, route, our_time, peer_time, f"{ratio:.3f}", f"{worst:.3f}", must, goal, result)


def loop_outcomes(launches: list[Run]) -> list[LaunchOutcome]:
    """Of one configuration's launches."""
    return [judge_launches(launches, target) for target in loop_targets(launches[0])]


def pattern_outcomes(launches: list[Run]) -> list[LaunchOutcome]:
    """Of one configuration's launches."""
    rows = dict.fromkeys(row.name for run in launches for row in run.rows)
    return [judge_launches(launches, pattern_target(row, "gpu" in launches[0].machine)) for row in rows]


def mpi_outcomes(launches: list[Run]) -> list[LaunchOutcome]:
    """Of one configuration's launches. The last may have been cut short."""
    fullest = max(launches, key=lambda run: len(run.rows))
    return [judge_launches(launches, target) for target in mpi_targets(fullest)]
