"""Checks the trace of jobs that use names, fail, never wait, or run out of file.

usage: check_trace_limits.py PROGRAM CASE
"""

import collections
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

EXIT_STATUS = 70
MIB = 1 << 20


@dataclass
class Job:
    program: str
    trace: Path
    errors: str = ""

    def run(self, ranks: int, rounds: int, call: str, ending: str) -> int:
        """Returns by how many bytes the ranks grew, at most."""
        on_failure = "return" if ending == "give-up" else "exit"
        environment = {**os.environ, "GPUWIRE_TRACE": str(self.trace), "GPUWIRE_ON_FAILURE": on_failure}
        processes = []
        for rank, end in enumerate(socket.socketpair()[:ranks]):
            with end:
                command = [self.program, str(rank), str(ranks), str(rounds), call, ending]
                pipe = subprocess.PIPE
                processes.append(
                    subprocess.Popen(command, env=environment, stdin=end.fileno(), stdout=pipe, stderr=pipe, text=True)
                )
        outputs, errors = zip(*(process.communicate() for process in processes), strict=True)
        self.errors = "".join(errors)
        print(self.errors, file=sys.stderr)
        statuses = [process.returncode for process in processes]
        assert statuses == [0 if ending == "destroy" else EXIT_STATUS] * ranks, f"the ranks ended with {statuses}"
        return max(map(int, outputs))

    def spans(self, phase: str) -> list[int]:
        """How many spans each rank began ("b") or ended ("e"), in rising order."""
        events = json.loads(self.trace.read_text())
        return sorted(collections.Counter(event["pid"] for event in events if event["ph"] == phase).values())


def names_and_steps(job: Job) -> None:
    job.run(2, 3, "wait", "destroy")
    events = json.loads(job.trace.read_text())
    spans = sorted((event["name"], event["args"]["step"]) for event in events if event["ph"] == "b")
    assert spans == [('a "halo" \\', step) for step in (100, 100, 101, 101, 102, 102)], spans
    tracks = [event["args"]["name"] for event in events if event["name"] == "thread_name"]
    assert 'calls of rank 1 of 2 in "ocean"' in tracks, tracks
    assert 'rank 1 of 2 in "ocean": steps 100 to 102, 3 posts' in job.errors
    assert r's for "a \"halo\" \\"' in job.errors


def exit_after_abort(job: Job) -> None:
    job.run(2, 50, "wait", "abort")
    assert job.spans("b") == job.spans("e") == [50, 50], (job.spans("b"), job.spans("e"))


def exit_after_timeout(job: Job) -> None:
    job.run(2, 50, "wait", "stall")
    assert job.spans("b") == [50, 51], job.spans("b")
    # The exchange that was stuck may be left open, or end with the process.
    assert job.spans("e") in ([50, 50], [50, 51]), job.spans("e")


def exit_without_destroy(job: Job) -> None:
    job.run(2, 50, "wait", "give-up")
    assert job.spans("b") == [50, 50], job.spans("b")


def test_ends_spans(job: Job) -> None:
    job.run(2, 50, "test", "destroy")
    assert job.spans("e") == [50, 50], job.spans("e")
    events = json.loads(job.trace.read_text())
    for pid in {event["pid"] for event in events if event["ph"] == "b"}:
        begun, ended = (sorted(e["ts"] for e in events if (e["pid"], e["ph"]) == (pid, phase)) for phase in "be")
        assert all(end <= following for end, following in zip(ended, begun[1:], strict=False)), "a span ends late"


def test_is_bounded(job: Job) -> None:
    growth = job.run(1, 250_000, "test", "destroy")
    assert growth < 2 * MIB, f"the rank grew by {growth} bytes"


def file_size_limit(job: Job) -> None:
    # The library's shared memory counts against the limit too.
    limit, rounds = 16 * MIB, 40_000
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    job.run(2, rounds, "wait", "destroy")
    assert 0 < sum(job.spans("b")) < 2 * rounds, "the trace is empty, or never reached the limit"


CASES: list[Callable[[Job], None]] = [
    names_and_steps,
    exit_after_abort,
    exit_after_timeout,
    exit_without_destroy,
    test_ends_spans,
    test_is_bounded,
    file_size_limit,
]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        {case.__name__: case for case in CASES}[sys.argv[2]](Job(sys.argv[1], Path(folder, "trace.json")))
