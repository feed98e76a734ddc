"""Runs a traced job twice, and checks the timeline and the summary. usage: check_trace.py RANKS COMMAND..."""

import collections
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def run(command: list[str], path: Path) -> tuple[int, str]:
    job = subprocess.run(command, env={**os.environ, "GPUWIRE_TRACE": str(path)}, capture_output=True, text=True)
    return job.returncode, job.stderr


def main(ranks: int, command: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a trace é.json")
        for _ in range(2):  # the second run must replace the first
            status, errors = run(command, path)
            assert status == 0, errors
        events = json.loads(path.read_text())
        assert sum(event["name"] == "process_name" for event in events) == ranks

        spans: dict[tuple[int, str], dict[str, Any]] = collections.defaultdict(dict)
        for event in events:
            if event["ph"] in "be":
                spans[event["pid"], event["id2"]["local"]][event["ph"]] = event
        assert spans and all(span["b"]["ts"] <= span["e"]["ts"] for span in spans.values())

        summaries = re.findall(r"(\d+) posts?, (\d+) bytes sent, (\d+) bytes received; waited", errors)
        posts, sent, received = (sum(map(int, column)) for column in zip(*summaries, strict=True))
        assert (len(summaries), posts) == (ranks, len(spans)), errors
        assert 0 < sent == received == sum(span["b"]["args"]["sent"] for span in spans.values())

        assert run(command, Path(folder, "rank%r.json"))[0] == 0
        assert all(json.loads(Path(folder, f"rank{rank}.json").read_text()) for rank in range(ranks))

        status, errors = run(command, Path(folder, "missing", "trace.json"))
        assert status != 0 and "GPUWIRE_TRACE" in errors, errors


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
