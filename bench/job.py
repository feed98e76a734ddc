"""Runs one MPI job of the benchmark to its end, or ends it, and says whose turn it was."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

TIMED_OUT = 124  # as timeout(1) has it
GRACE_S = 5


@dataclass(frozen=True)
class Job:
    command: list[str]
    environment: dict[str, str]
    log: Path  # appended to
    echo: bool
    progress: Path  # the file that the command has as --progress
    limit_s: float
    patience_s: float  # with no new turn


@dataclass(frozen=True)
class Ending:
    status: int
    fault: str = ""
    contender: str = ""  # at fault, if that is known


def read_progress(path: Path) -> str:
    return path.read_text() if path.exists() else ""


def kill_session(leader: int) -> None:
    """A launcher gives each rank a process group of its own, so only the session covers them all."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.getsid(int(name)) == leader:
                os.kill(int(name), signal.SIGKILL)


def supervise(job: Job, is_interrupted: Callable[[], bool], before_kill: Callable[[], None]) -> Ending:
    job.progress.unlink(missing_ok=True)
    with job.log.open("ab") as output, job.log.open("rb") as written:
        written.seek(0, os.SEEK_END)

        def echo() -> None:
            if job.echo:
                sys.stdout.buffer.write(written.read())
                sys.stdout.buffer.flush()

        # The outer limit ends the job even if this process has been killed.
        process = subprocess.Popen(
            ["timeout", "--kill-after", str(GRACE_S), str(job.limit_s + 30), *job.command],
            env=job.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            ending = watch(job, process, is_interrupted, echo)
        finally:
            if process.poll() is None:
                before_kill()
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(GRACE_S)
            kill_session(process.pid)
            process.wait()
        echo()
    return ending


def watch(
    job: Job, process: subprocess.Popen[bytes], is_interrupted: Callable[[], bool], echo: Callable[[], None]
) -> Ending:
    began = last_change = time.monotonic()
    seen = ""
    while True:
        time.sleep(0.1)
        status, now, progress = process.poll(), time.monotonic(), read_progress(job.progress)
        echo()
        if progress != seen:
            seen, last_change = progress, now
        contender = "".join(progress.split()[1:])
        if status == 0:
            return Ending(0)
        if is_interrupted():
            return Ending(TIMED_OUT, "was interrupted")
        if status is not None:
            return Ending(status, f"ended with status {status}", contender)
        if now - last_change > job.patience_s:
            return Ending(TIMED_OUT, f"made no progress for {job.patience_s:g} s", contender)
        if now - began > job.limit_s:
            return Ending(TIMED_OUT, f"took over {job.limit_s:g} s")
