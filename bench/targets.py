"""gpuwire's speed targets, as ratios of its median time to a peer's, and whether a run meets them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from results import Row, Run, Timing, figure

MIB = 1 << 20

# Where a peer has several forms, the fastest in the run counts.
BLOCKING_NCCL = ("nccl",)
CUDA_MPI = ("cuda-mpi", "cuda-mpi-persistent")
HOST_MPI = ("mpi", "mpi-persistent")
HAND_PACKED = ("nccl-packed", "nccl-packed-graph", "cuda-mpi-packed", "staged-mpi")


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


def fastest(rows: list[Row], contenders: tuple[str, ...]) -> Timing | None:
    timings = [timing for row in rows for timing in row.timings if timing.contender in contenders]
    # A wrong result must not hide behind a right one.
    return min(timings, key=lambda timing: (timing.correct, timing.median_us), default=None)


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def judge(run: Run, target: Target) -> Outcome:
    rows = [row for row in run.rows if row.name in target.rows]
    ours, peer = fastest(rows, (target.contender,)), fastest(rows, target.peers)
    work = target.rows[0] + target.contender.removeprefix("gpuwire").replace("-", ", ")
    limit = f"≤ {target.limit:g}"
    if ours is None or peer is None:
        return Outcome(work, "", target.peers[0], "", limit, "not measured")
    ratio = ours.median_us / peer.median_us
    result = verdict(ratio <= target.limit) if ours.correct and peer.correct else "**wrong bytes**"
    peer_time = f"{peer.contender} {figure(peer.median_us)} µs"
    return Outcome(work, f"{figure(ours.median_us)} µs", peer_time, f"{ratio:.3f}", limit, result)


def furthest_behind(run: Run) -> Iterator[Outcome]:
    """No committed row may be over 5% behind blocking NCCL or CUDA-aware MPI. Gives those that are, or the closest."""
    targets = [Target((row.name,), BLOCKING_NCCL + CUDA_MPI, 1.05) for row in run.rows]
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
