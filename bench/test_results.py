"""Tests of the targets' verdicts, and of a short run from bench/run to its table and plot. None asserts a time."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

import chart
import targets
from results import Row, Run, Timing, load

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


class WholeRun(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.out = Path(folder.name)

    def bench(self, *flags: str) -> subprocess.CompletedProcess[str]:
        command = [HERE / "run", "--bin", os.environ["BENCH_BIN"], "--out", self.out, "host2", "--", *flags]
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

    def test_bad_row_is_named(self) -> None:
        done = self.bench("--rows", "1x12B")
        self.assertEqual(done.returncode, 1)
        self.assertIn("'1x12B' is not a row", done.stdout)


if __name__ == "__main__":
    unittest.main()
