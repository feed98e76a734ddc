"""A private MPS daemon. Without one, processes take turns on a GPU, and the times would be those of its scheduler."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CONTROL = "nvidia-cuda-mps-control"


class Mps:
    def __init__(self) -> None:
        self.folder = ""

    def variables(self) -> dict[str, str]:
        return {"CUDA_MPS_PIPE_DIRECTORY": self.folder, "CUDA_MPS_LOG_DIRECTORY": self.folder}

    def start(self) -> bool:
        """Whether the daemon runs now. It offers only the first visible GPU."""
        if self.folder:
            return True
        self.folder = tempfile.mkdtemp()
        first_gpu = (os.environ.get("CUDA_VISIBLE_DEVICES") or "0").split(",")[0]
        environment = {**os.environ, **self.variables(), "CUDA_VISIBLE_DEVICES": first_gpu}
        # The daemon keeps its output open, so it must not be given ours, which may be a pipe.
        log = Path(self.folder, "start.log")
        with log.open("wb") as output:
            command = ["timeout", "20", CONTROL, "-d"]
            status = subprocess.call(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        if status != 0:
            sys.stderr.write(log.read_text(errors="replace"))
            self.stop()
        return status == 0

    def terminate_clients(self) -> None:
        """Ends every client's kernels. A client that is killed while one runs may leave it on the GPU."""
        if not self.folder:
            return
        for server in self._pids("get_server_list"):
            for client in self._pids(f"get_client_list {server}"):
                self._ask(f"terminate_client {server} {client}", 2)

    def stop(self) -> None:
        if not self.folder:
            return
        if self._ask("quit -t 5", 20) is None:
            print("bench/run: the MPS daemon did not answer quit", file=sys.stderr)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder = ""

    def _pids(self, command: str) -> list[str]:
        return [word for word in (self._ask(command, 2) or "").split() if word.isdigit()]

    def _ask(self, command: str, timeout_s: float) -> str | None:
        try:
            return subprocess.check_output(
                [CONTROL],
                input=command + "\n",
                env={**os.environ, **self.variables()},
                text=True,
                timeout=timeout_s,
                start_new_session=True,  # a second Ctrl-C must not cut the clean-up short
            )
        except subprocess.SubprocessError:
            return None
