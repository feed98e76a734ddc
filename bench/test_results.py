"""Tests of the targets' verdicts, and of a short run from bench/run to its table and plot. None asserts a time."""

import os
import subprocess
import tempfile
import unittest
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import chart
import plot
import targets
from results import Row, Run, Timing, load, split_off_patterns

HERE = Path(__file__).parent


def row(name: str, medians: dict[str, float], wrong: str = "") -> Row:
    return Row(name, 1, 16, [Timing(who, time, time, time, 10, who != wrong) for who, time in medians.items()])


def verdicts(transport: str, rows: list[Row], costs: dict[str, float] | None = None) -> dict[str, str]:
    outcomes = targets.outcomes(Run("label", "command", transport, 2, {}, rows, costs or {}))
    return {outcome.work: outcome.verdict.strip("*") for outcome in outcomes}


class Verdicts(unittest.TestCase):
    def test_ratio_is_ours_over_the_peers(self) -> None:
        rows = [row("1x16B", {"gpuwire": 8, "nccl": 10}), row("1x64KiB", {"gpuwire": 9.5, "nccl": 10})]
        found = verdicts("nccl", rows)
        self.assertEqual((found["1x16B"], found["1x64KiB"], found["26x4KiB"]), ("met", "missed", "not measured"))
        self.assertEqual(found["any row; the closest is 1x64KiB"], "met")

    def test_fastest_form_of_a_peer_counts(self) -> None:
        found = verdicts("ipc", [row("1x16B", {"gpuwire": 8, "cuda-mpi": 20, "cuda-mpi-persistent": 7})])
        self.assertEqual((found["1x16B"], found["any row; here 1x16B"]), ("missed", "missed"))

    def test_heat_meets_the_fastest_peer_with_or_without_overlap(self) -> None:
        overlapped = row("heat128", {"gpuwire": 80, "staged-mpi": 100, "copy": 1})
        self.assertEqual(verdicts("ipc", [overlapped])["heat128"], "met")
        serial = row("heat128-serial", {"gpuwire": 90, "nccl-packed-graph": 85})
        self.assertEqual(verdicts("ipc", [overlapped, serial])["heat128"], "missed")

    def test_wrong_bytes_never_meet_a_target(self) -> None:
        found = verdicts("host", [row("1x16B", {"gpuwire": 1, "mpi": 2}, wrong="gpuwire")])
        self.assertEqual(found["1x16B"], "wrong bytes")

    def test_one_allocation_in_many_posts_misses(self) -> None:
        for count, expected in ((0, "met"), (1 / 256, "missed")):
            found = verdicts("host", [], {"allocations_per_committed_post": count})
            self.assertEqual(found["allocations in a committed post"], expected)

    def test_label_stays_text_in_the_plot(self) -> None:
        drawing = chart.svg([Run("<a> & b", "", "host", 2, {}, [row("1x16B", {"gpuwire": 1})], {})])
        self.assertIn("<a> & b", "".join(ElementTree.fromstring(drawing).itertext()))


def launch(rows: list[Row], transport: str = "nccl", **machine: str) -> Run:
    return Run("label", "command", transport, 2, machine, rows, {})


def halo_outcome(*times: tuple[float, float], **machine: str) -> targets.LaunchOutcome:
    launches = [launch([row("halo", {"gpuwire": ours, "nccl": peer})], **machine) for ours, peer in times]
    return next(outcome for outcome in targets.loop_outcomes(launches) if outcome.work == "halo")


class LoopVerdicts(unittest.TestCase):
    def test_ratios_are_taken_within_a_launch(self) -> None:
        # The ratio of the medians would be 0.8, and that of the worst times 0.5.
        found = halo_outcome((8, 10), (50, 100), (4, 10))
        self.assertEqual((found.ratio, found.worst_ratio, found.verdict), ("0.500", "0.800", "goal met"))

    def test_must_and_goal(self) -> None:
        for ours, expected in ((6, "goal met"), (6.1, "must met"), (9, "must met"), (9.1, "**must missed**")):
            self.assertEqual(halo_outcome((ours, 10)).verdict, expected)

    def test_one_slow_launch_shows(self) -> None:
        found = halo_outcome((5, 10), (20, 10), (5, 10))
        self.assertEqual((found.worst_ratio, found.verdict), ("2.000", "goal met; **a launch missed the must**"))
        launches = [launch([row("halo", {"gpuwire": time})]) for time in (5, 20, 6)]
        self.assertIn("| halo | 6 (20) |", plot.markdown([], launches, []))

    def test_targets_follow_the_configuration(self) -> None:
        self.assertEqual(halo_outcome((1, 1), hosts="1").must, "≤ 0.9")
        self.assertEqual(halo_outcome((1, 1), hosts="1", direct="OFF").must, "≤ 1.4")
        self.assertEqual(halo_outcome((1, 1), hosts="2", direct="off").must, "≤ 1.25")

    def test_ipc_has_a_peer_for_its_must_and_one_for_its_goal(self) -> None:
        rows = [row("halo", {"gpuwire": 12, "flagged": 10, "nvshmem": 11}), row("cg", {"gpuwire": 14, "flagged": 10})]
        found = [outcome.verdict for outcome in targets.loop_outcomes([launch(rows, "ipc")])]
        self.assertEqual(found[:4], ["must met", "**must missed**", "goal missed", "not measured"])

    def test_each_graph_has_its_peer_must_and_goal(self) -> None:
        for transport, machine, peer, halo_must, cg_must, goal in (
            ("nccl", {}, "nccl", 0.6, 0.6, 0.4),
            ("nccl", {"direct": "off"}, "nccl", 1.4, 1.4, 1.25),
            ("nccl", {"hosts": "2"}, "nccl", 1.25, 1.6, 1.1),
            ("ipc", {}, "nvshmem", 1.1, 1.1, 0.8),
        ):
            for name, must in (("halo-graph", halo_must), ("cg-graph", cg_must)):
                graph = row(name, {"gpuwire": 1, "flagged": 1, "nccl": 2, "nvshmem": 2})
                outcomes = targets.loop_outcomes([launch([graph], transport, **machine)])
                found = [(each.peer, each.must, each.goal) for each in outcomes if each.work == name]
                self.assertEqual(found, [(f"{peer} 2 µs", f"≤ {must}", f"≤ {goal}")])
                self.assertTrue(graph.is_loop)

    def test_route_shows_where_it_was_recorded(self) -> None:
        halo = row("halo", {"gpuwire": 1, "nccl": 9})
        for routes, shown in (([""], ""), (["direct", ""], " direct |"), (["nccl", "direct"], " direct or nccl |")):
            launches = [launch([replace(halo, route=route)]) for route in routes]
            self.assertIn(f"| halo |{shown} 1 µs | nccl 9 µs |", "\n".join(plot.markdown([], launches, [])))

    def test_wrong_bytes_in_one_launch_show(self) -> None:
        launches = [launch([row("halo", {"gpuwire": 1, "nccl": 9}, wrong)]) for wrong in ("", "nccl", "")]
        self.assertEqual(targets.loop_outcomes(launches)[0].verdict, "**wrong bytes**")
        self.assertIn("| halo | 1 (1) | **wrong bytes** |", plot.markdown([], launches, []))


class MpiVerdicts(unittest.TestCase):
    def judged(self, *launches: list[Row]) -> dict[str, str]:
        outcomes = targets.mpi_outcomes([launch(rows, "mpi") for rows in launches])
        return {outcome.work: outcome.verdict.strip("*") for outcome in outcomes}

    def test_each_kind_of_row_has_its_must_and_goal(self) -> None:
        limits = {"1x48KiB": (120, 103), "allreduce": (120, 103), "26x4KiB": (60, 30), "faces64": (105, 90)}
        for name, (must, goal) in limits.items():
            times = (goal, goal + 1, must, must + 1)
            found = [self.judged([row(name, {"gpuwire": time, "mpi-persistent": 100})])[name] for time in times]
            self.assertEqual(found, ["goal met", "must met", "must met", "must missed"], name)

    def test_faces_meet_the_faster_of_packing_and_datatypes(self) -> None:
        for faster in ("mpi", "mpi-persistent", "mpi-packed"):
            times = {"gpuwire": 10.0, "mpi": 20, "mpi-persistent": 20, "mpi-packed": 20, faster: 9}
            self.assertEqual(self.judged([row("faces128", times)])["faces128"], "must missed")

    def test_launch_that_was_cut_short_hides_no_row(self) -> None:
        found = self.judged([], [row("1x16B", {"gpuwire": 2, "mpi": 1})])
        self.assertEqual((found["1x16B"], found["26x4KiB"]), ("must missed", "not measured"))


class PatternVerdicts(unittest.TestCase):
    def judged(self, name: str, times: dict[str, float], **machine: str) -> str:
        return targets.pattern_outcomes([launch([row(name, times)], **machine)])[0].verdict.strip("*")

    def test_each_pattern_has_its_peer_must_and_goal(self) -> None:
        for name, peer, must, goal in (
            ("indexed", "nccl", 100, 60),
            ("migrate", "nccl", 70, 40),
            ("alltoall-8B", "nccl", 140, 100),
            ("broadcast-64MiB-host", "mpi", 140, 100),
            ("minloc", "mpi", 140, 100),
            ("sum-1GiB", "cub", 300, 130),
            ("sum-1GiB-wide", "cub", 300, 130),
        ):
            peers = {"nccl": 1.0, "mpi": 1, "cub": 1, peer: 100}
            times = (goal, goal + 1, must, must + 1)
            found = [self.judged(name, {"gpuwire": time, **peers}, gpu="a") for time in times]
            self.assertEqual(found, ["goal met", "must met", "must met", "must missed"], name)

    def test_host_memory_meets_mpi_and_its_sum_has_no_target(self) -> None:
        names = ("indexed", "allgather-8B", "sum-1GiB", "fixedroot-8B")
        found = [self.judged(name, {"gpuwire": 9, "mpi": 1}) for name in names]
        self.assertEqual(found, ["must missed", "must missed", "no target", "no target"])

    def test_patterns_among_other_rows_are_judged_only_as_patterns(self) -> None:
        mixed = launch([row(name, {"gpuwire": 12, "nccl": 10}) for name in ("1x16B", "allgather-8B")], gpu="a")
        runs, patterns = split_off_patterns([mixed])
        text = "\n".join(plot.markdown(runs, [], patterns))
        self.assertIn("any row; here 1x16B", text)
        self.assertNotIn("here allgather-8B", text)
        self.assertRegex(text, r"\| allgather-8B \|.*\| must met \|")


class WholeRun(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.out = Path(folder.name)

    def bench(self, *flags: str, own: Sequence[str] = ("host2",)) -> subprocess.CompletedProcess[str]:
        command = [HERE / "run", "--bin", os.environ["BENCH_BIN"], "--out", self.out, *own, "--", *flags]
        return subprocess.run([str(word) for word in command], capture_output=True, encoding="utf-8", check=False)

    def test_run_writes_json_table_and_plot(self) -> None:
        label = 'a "b"\\\tc'
        done = self.bench("--rows", "1x16B,26x4KiB,costs", "--seconds", "0.001", "--label", label)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        run = load(self.out / "host2.json")
        self.assertEqual((run.label, run.transport, run.ranks), (label, "host", 2))
        self.assertEqual([(row.messages, row.bytes) for row in run.rows[:2]], [(1, 16), (26, 26 * 4096)])
        self.assertLessEqual({"gpuwire", "mpi", "mpi-packed", "copy"}, {t.contender for t in run.rows[1].timings})
        for timing in (timing for row in run.rows for timing in row.timings):
            self.assertTrue(timing.correct and timing.samples >= 5 and 0 < timing.median_us <= timing.p99_us, timing)
        self.assertEqual(run.costs["allocations_per_committed_post"], 0)
        self.assertRegex((self.out / "table.md").read_text("utf-8"), r"\| 1x16B \|.*\| (met|\*\*missed\*\*) \|")
        self.assertIn("26x4KiB", "".join(ElementTree.parse(self.out / "plot.svg").getroot().itertext()))

    def test_loops_are_launched_again_and_judged(self) -> None:
        done = self.bench("--steps", "6", "--seconds", "0.001", own=["host2", "--loops", "--quick"])
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertEqual(len(list(self.out.glob("*.json"))), 2)
        rows = {row.name: row for row in load(self.out / "host2-loops.2.json").rows}
        self.assertEqual([t.contender for t in rows["cg"].timings], ["gpuwire", "gpuwire-rebuilt", "mpi"])
        self.assertEqual([t.contender for t in rows["vary"].timings], ["gpuwire-rebuilt", "mpi"])
        self.assertEqual((rows["halo"].messages, rows["halo"].bytes), (2, 4096))
        self.assertEqual({row.route for row in rows.values()}, {"shm"})
        self.assertIn("| allreduce | shm | ", done.stdout)
        self.assertRegex(done.stdout, r"2 launches\n(.*\n)*\| allreduce .*\| ≤ 1.3 \| ≤ 1 \| \**(must|goal)")

    def test_two_hosts_get_the_mpi_transport_and_its_targets(self) -> None:
        rows = ["1x16B", "1x256KiB", "allreduce", "26x4KiB", "faces16"]
        done = self.bench("--rows", ",".join(rows), "--seconds", "0.001", own=["mpi2", "--launches", "1"])
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        run = load(self.out / "mpi2.1.json")
        self.assertEqual((run.transport, run.machine["hosts"]), ("mpi", "2"))
        self.assertEqual({row.route for row in run.rows}, {"mpi"})
        for name in rows:
            self.assertRegex(done.stdout, rf"\| {name} \|.* µs \| mpi.*\| \**(must|goal)")

    def test_patterns_are_judged_on_one_host_and_on_two(self) -> None:
        rows = ["indexed", "migrate", "broadcast-96KiB", "allgather-8B-host", "alltoall-1KiB", "minloc", "sum-8KiB"]
        flags = ["--rows", ",".join(rows), "--steps", "6", "--seconds", "0.001"]
        done = self.bench(*flags, own=["host2", "mpi2", "--launches", "1"])
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        for label in ("host2-patterns", "mpi2-patterns"):
            section = done.stdout.split(f"### {label}, 1 launch")[1].split("###")[0]
            for name in rows:
                self.assertRegex(section, rf"\| {name} \|.* µs \| mpi .*\| \**(must|goal|no target)")
        found = {row.name: row.bytes for row in load(self.out / "mpi2-patterns.1.json").rows}
        self.assertEqual((found["indexed"], found["broadcast-96KiB"]), (20000 * 8, 96 * 1024))

    def test_bad_row_is_named(self) -> None:
        done = self.bench("--rows", "1x12B")
        self.assertEqual(done.returncode, 1)
        self.assertIn("'1x12B' is not a row", done.stdout)

    def test_graphs_are_loops_and_need_a_gpu(self) -> None:
        done = self.bench("--rows", "graphs", own=["host2", "--launches", "1"])
        self.assertEqual(done.returncode, 1)
        self.assertIn("== host2-loops.1", done.stdout)
        self.assertIn("'halo-graph' is a CUDA graph", (self.out / "host2-loops.1.txt").read_text("utf-8"))


if __name__ == "__main__":
    unittest.main()
