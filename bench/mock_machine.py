#!/usr/bin/env python3
"""Stands in for mpirun, nvidia-smi and the MPS control program in test_run.py, by the name it runs under.

It appends each call to the file MOCK_CALLS. MOCK_FAULT is `hangs` or `crashes`, and then a contender.
"""

import json
import os
import signal
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path


def record(words: list[str]) -> None:
    with open(os.environ["MOCK_CALLS"], "a") as calls:
        print(json.dumps({"words": words, "environment": dict(os.environ)}), file=calls)


def mps_control() -> None:
    words = sys.argv[1:] or input().split()
    record(["mps", *words])
    print({"get_server_list": "11", "get_client_list": "22\n33"}.get(words[0], ""))


def mpirun() -> None:
    record(["mpirun", *sys.argv[1:]])
    flags = dict(pairwise(sys.argv))
    skipped = flags.get("--skip", "").split(",")
    contenders = [name for name in flags.get("--peers", "gpuwire,nccl").split(",") if name not in skipped]
    fault, culprit = os.environ.get("MOCK_FAULT", "none none").split()
    if culprit in contenders:
        Path(flags["--progress"]).write_text(f"7 {culprit}   ")
        if fault == "crashes":
            sys.exit(3)
        # A rank that outlives its launcher: in a process group of its own, and deaf to SIGTERM.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        rank = subprocess.Popen(["sleep", "100"], preexec_fn=os.setpgrp)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        record(["rank", str(rank.pid)])
        time.sleep(100)

    timing = {"median_us": 1, "p99_us": 1, "mean_us": 1, "samples": 1, "correct": True}
    transport = flags["--transport"].replace("auto", "mpi")
    work = "1x16MiB" if transport == "mpi" else "halo"
    if flags["--label"].endswith("-patterns"):
        work = "sum-1GiB" if flags["--rows"] == "sums" else "migrate"
    machine = {"gpu": "mock"} if any(word.endswith("-cuda") for word in sys.argv) else {}
    row = {"name": work, "messages": 2, "bytes": 8, "timings": [{"contender": name, **timing} for name in contenders]}
    run = {"label": flags["--label"], "command": "", "transport": transport, "ranks": 2, "machine": machine}
    Path(flags["--json"]).write_text(json.dumps({**run, "rows": [row], "costs": {}}))


if __name__ == "__main__":
    program = Path(sys.argv[0]).name
    if program == "nvidia-smi":
        print("GPU 0: mock")
    elif program == "mpirun":
        mpirun()
    else:
        mps_control()
