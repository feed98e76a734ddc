"""Tests of how bench/run launches and ends jobs, on a mock machine with one GPU."""

import json
import os
import subprocess
import sys
import tempfile
import time
import unittest
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, STDOUT

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Call:
    words: list[str]
    environment: dict[str, str]

    def __str__(self) -> str:
        return " ".join(self.words)


def is_running(pid: str) -> bool:
    try:
        return Path("/proc", pid, "stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def patterns_too(*labels: str) -> list[str]:
    return [label + suffix for label in labels for suffix in ("", "-patterns")]


class MockMachine(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        for name in ("mpirun", "nvidia-smi", "nvidia-cuda-mps-control", "gpuwire-bench", "gpuwire-bench-cuda"):
            (self.folder / name).symlink_to(HERE / "mock_machine.py")
        (self.folder / "calls").touch()

    def start(self, flags: str, fault: str = "none none") -> subprocess.Popen[str]:
        path = f"{self.folder}:{Path(sys.executable).parent}:{os.defpath}"
        environment = {"PATH": path, "MOCK_CALLS": str(self.folder / "calls"), "MOCK_FAULT": fault}
        command = [sys.executable, "-B", str(HERE / "run"), "--bin", ".", "--out", "out", *flags.split()]
        return subprocess.Popen(command, cwd=self.folder, env=environment, stdout=PIPE, stderr=STDOUT, encoding="utf-8")

    def finish(self, process: subprocess.Popen[str], status: int) -> str:
        output = process.communicate()[0]
        self.assertEqual(process.returncode, status, output)
        return output

    def calls(self, program: str = "") -> list[Call]:
        calls = [Call(**json.loads(line)) for line in (self.folder / "calls").read_text().split("\n")[:-1]]
        return [call for call in calls if program in ("", call.words[0])]

    def launches(self) -> dict[str, Call]:
        return {call.words[call.words.index("--label") + 1]: call for call in self.calls("mpirun")}

    def assert_nothing_is_left(self) -> None:
        self.assertEqual(str(self.calls()[-1]), "mps quit -t 5")
        deadline = time.monotonic() + 20
        while any(is_running(call.words[1]) for call in self.calls("rank")):
            self.assertLess(time.monotonic(), deadline, "a rank is still running")
            time.sleep(0.05)

    def test_each_configuration_gets_its_own_settings(self) -> None:
        (self.folder / "mpi.env").write_text("export SOURCED=yes\n")
        self.finish(self.start("--launches 1 --p2p-nccl calls --cuda-mpi-env mpi.env"), 0)
        launches = self.launches()

        def having(variable: str) -> dict[str, str]:
            return {name: call.environment[variable] for name, call in launches.items() if variable in call.environment}

        self.assertEqual(len(launches), 20)
        self.assertEqual(having("GPUWIRE_DIRECT"), {"nccl2-nodirect-loops": "off"})
        self.assertEqual(having("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"), {"ipc2-loops": "50", "ipc4-loops": "25"})
        self.assertEqual(set(having("SOURCED")), {name for name in launches if name.startswith("ipc")})
        with_graphs = {name for name, call in launches.items() if "loops,graphs" in call.words}
        self.assertEqual(with_graphs, {f"{name}-loops" for name in ("nccl2", "nccl2-nodirect", "net2", "ipc2", "ipc4")})
        without_mps = set(launches) - set(having("CUDA_MPS_PIPE_DIRECTORY"))
        self.assertEqual(without_mps, {*patterns_too("nccl1", "host2", "mpi2"), "host2-loops"})
        through_mpi = [*patterns_too("mpi2"), "mpi2-gpu"]
        self.assertEqual(having("OMPI_MCA_btl"), dict.fromkeys(through_mpi, "self,tcp"))
        self.assertEqual(having("UCX_NET_DEVICES"), dict.fromkeys(through_mpi, "lo"))
        self.assertRegex(str(launches["net2-loops"]), "NCCL_HOSTID=host0 GPUWIRE_HOST_ID=host0 .* : .*ID=host1")
        self.assert_nothing_is_left()

    def test_device_memory_through_mpi_meets_the_pipeline(self) -> None:
        output = self.finish(self.start("mpi2-gpu --quick"), 0)
        rank = "GPUWIRE_HOST_ID=host{} [^ ]*/gpuwire-bench-cuda --transport auto "
        self.assertRegex(str(self.launches()["mpi2-gpu"]), f"{rank.format(0)}.* : .*{rank.format(1)}")
        self.assertIn("### mpi2-gpu, 2 launches", output)
        self.assertIn("| 1x16MiB | 1 µs | staged-mpi-pipelined 1 µs | 1.000 | 1.000 | ≤ 1.1 | ≤ 1 | goal met |", output)
        self.assert_nothing_is_left()

    def test_patterns_run_alone_and_meet_the_peers_of_a_gpu(self) -> None:
        output = self.finish(self.start("nccl1 net2 --patterns --launches 1"), 0)
        self.assertEqual(list(self.launches()), ["nccl1-patterns", "net2-patterns"])
        self.assertIn("| sum-1GiB | 1 µs | cub 1 µs | 1.000 | 1.000 | ≤ 3 | ≤ 1.3 | goal met |", output)
        self.assertIn("| migrate | 1 µs | nccl 1 µs | 1.000 | 1.000 | ≤ 0.7 | ≤ 0.4 | **must missed** |", output)
        self.assert_nothing_is_left()

    def test_binding_is_a_configuration_of_its_own(self) -> None:
        output = self.finish(self.start("host2 --loops --launches 2 --bind both"), 0)
        bindings = [call.words[call.words.index("--bind-to") + 1] for call in self.calls("mpirun")]
        self.assertEqual(bindings, ["none", "core", "none", "core"])
        self.assertIn("### host2-loops-bound, 2 launches", output)

    def test_hung_peer_costs_only_its_own_rows(self) -> None:
        output = self.finish(self.start("ipc2 --loops --launches 2 --patience 3", "hangs nvshmem"), 1)
        self.assertIn("- ipc2-loops.1: nvshmem made no progress for 3 s, and is left out", output)
        self.assertRegex(output, r"2 launches\n(.*\n)*\| halo \| 1 µs \| flagged 1 µs")
        self.assertRegex(output, r"\| halo \|  \| nvshmem \|.*not measured")
        self.assertEqual(len(self.calls("mpirun")), 3)
        ending = ["mps terminate_client 11 22", "mps terminate_client 11 33", "mps quit -t 5", "mps -d"]
        self.assertEqual([str(call) for call in self.calls("mps")][3:7], ending)
        self.assert_nothing_is_left()

    def test_crashed_peer_is_added_to_the_skipped(self) -> None:
        self.finish(self.start("ipc2 --no-loops", "crashes nccl"), 1)
        self.assertEqual(self.calls("mpirun")[1].words[-2:], ["--skip", "nccl-nonblocking,nccl"])
        self.assertTrue((self.folder / "out" / "ipc2.json").exists())

    def test_gpuwire_is_never_left_out(self) -> None:
        output = self.finish(self.start("ipc2 --loops", "crashes gpuwire-rebuilt"), 1)
        self.assertIn("it ended with status 3 in a turn of gpuwire-rebuilt", output)
        self.assertEqual(len(self.calls("mpirun")), 1)

    def test_limit_blames_no_contender(self) -> None:
        output = self.finish(self.start("ipc2 --loops --limit 1", "hangs flagged"), 1)
        self.assertNotIn("left out", output)
        self.assertIn("it took over 1 s", output)
        self.assert_nothing_is_left()

    def test_interrupted_run_reports_what_it_has(self) -> None:
        process = self.start("--loops net2 ipc2", "hangs flagged")
        while not self.calls("rank") and process.poll() is None:
            time.sleep(0.05)
        process.terminate()
        self.assertIn("### net2-loops, 1 launch\n", self.finish(process, 143))
        self.assert_nothing_is_left()

    def test_named_configuration_that_cannot_run_fails(self) -> None:
        self.assertIn("== nccl2: not run: two NCCL ranks on one GPU need", self.finish(self.start("nccl2"), 1))
        self.assertIn("'ipc3' is neither a flag nor a configuration", self.finish(self.start("ipc3"), 2))


if __name__ == "__main__":
    unittest.main()
