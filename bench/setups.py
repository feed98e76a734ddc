"""The configurations that bench/run knows, and how each is launched."""

import importlib.util
import os
import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import mps


@dataclass(frozen=True)
class Selection:
    """The rows and peers of a configuration that has musts and goals for its rows."""

    rows: str
    quick_rows: str
    peers: str


DEVICE_LOOPS = "loops,graphs"
DEVICE_PATTERNS = "indexed,migrate,collectives"
HOST_PATTERNS = "indexed,migrate,collectives,collectives-host,minloc,sums"


@dataclass(frozen=True)
class Setup:
    transport: str
    ranks: int
    loop_peers: str
    parts: tuple[str, ...] = ("rows", "loops", "patterns")  # that it runs unless told otherwise
    loop_rows: str = "loops"
    patterns: str = f"{DEVICE_PATTERNS},minloc"
    variables: tuple[tuple[str, str], ...] = ()
    host_per_rank: bool = False
    on_gpu: bool = True
    selection: Selection | None = None

    @property
    def program(self) -> str:
        return "gpuwire-bench-cuda" if self.on_gpu else "gpuwire-bench"

    @property
    def pattern_peers(self) -> str:
        return "nccl,cub,mpi" if self.on_gpu else "mpi"


# Open MPI and MPICH know that the ranks share a machine, and would otherwise use its memory.
MPI_OVER_LOOPBACK = (
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,tcp"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("HYDRA_IFACE", "lo"),
    ("MPIR_CVAR_NOLOCAL", "1"),
    ("UCX_TLS", "self,tcp"),
    ("UCX_NET_DEVICES", "lo"),
    ("FI_PROVIDER", "tcp"),
    ("FI_TCP_IFACE", "lo"),
    ("GPUWIRE_SOCKET_IFNAME", "lo"),
)
NCCL_OVER_SOCKETS = (("NCCL_IB_DISABLE", "1"),)

# The sizes are closest where MPI and gpuwire change protocol.
MPI_SIZES = "16B 256B 1KiB 4KiB 8KiB 16KiB 32KiB 48KiB 64KiB 96KiB 128KiB 256KiB 512KiB 1MiB 4MiB 16MiB 64MiB"
MPI_ON_HOST = Selection(
    rows=",".join(f"1x{size}" for size in MPI_SIZES.split()) + ",allreduce,26x4KiB,faces16,faces64,faces128",
    quick_rows="1x16B,1x64KiB,1x16MiB,allreduce,26x4KiB,faces128",
    peers="mpi,mpi-persistent,mpi-packed",
)
MPI_ON_GPU = Selection(rows="1x16MiB", quick_rows="1x16MiB", peers="staged-mpi,staged-mpi-pipelined")


def through_mpi(selection: Selection, on_gpu: bool) -> Setup:
    setup = Setup("mpi", 2, "mpi", variables=MPI_OVER_LOOPBACK, host_per_rank=True, on_gpu=on_gpu, selection=selection)
    if on_gpu:
        return replace(setup, parts=("rows",), variables=(*MPI_OVER_LOOPBACK, *NCCL_OVER_SOCKETS))
    return replace(setup, parts=("rows", "patterns"), patterns=HOST_PATTERNS)


# Only the peers that a target names run the loops by default, since each takes seconds to start.
SETUPS = {
    "nccl1": Setup("nccl", 1, "nccl", parts=("rows", "patterns"), patterns="sums"),
    "nccl2": Setup("nccl", 2, "nccl", loop_rows=DEVICE_LOOPS),
    "nccl2-nodirect": Setup(
        "nccl", 2, "nccl", parts=("loops",), loop_rows=DEVICE_LOOPS, variables=(("GPUWIRE_DIRECT", "off"),)
    ),
    # Here MPI would use shared memory, and so is no peer for minloc.
    "net2": Setup(
        "nccl",
        2,
        "nccl",
        parts=("loops", "patterns"),
        loop_rows=DEVICE_LOOPS,
        patterns=DEVICE_PATTERNS,
        variables=NCCL_OVER_SOCKETS,
        host_per_rank=True,
    ),
    "ipc2": Setup("ipc", 2, "flagged,nvshmem,cuda-mpi", loop_rows=DEVICE_LOOPS),
    "ipc4": Setup("ipc", 4, "flagged,nvshmem,cuda-mpi", loop_rows=DEVICE_LOOPS),
    "host2": Setup(
        "host", 2, "mpi,mpi-persistent", loop_rows="1x16B,allreduce,loops", patterns=HOST_PATTERNS, on_gpu=False
    ),
    "mpi2": through_mpi(MPI_ON_HOST, on_gpu=False),
    "mpi2-gpu": through_mpi(MPI_ON_GPU, on_gpu=True),
}


def count_gpus() -> int:
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    except OSError:
        return 0
    return sum(line.startswith("GPU") for line in listing.splitlines())


def find_nvshmem() -> str:
    """The folder of its libraries, from NVSHMEM_HOME or else NVIDIA's wheel. Empty leaves it to the loader."""
    if home := os.environ.get("NVSHMEM_HOME"):
        return f"{home}/lib"
    wheel = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.nvshmem")
    return next((f"{home}/lib" for home in wheel.submodule_search_locations or []), "") if wheel else ""


@dataclass(frozen=True)
class Machine:
    programs: Path
    gpus: int
    p2p_nccl: Path | None
    cuda_mpi_env: Path | None

    def shares_gpu(self, setup: Setup) -> bool:
        return setup.on_gpu and (setup.transport != "nccl" or setup.ranks > self.gpus)

    def obstacle(self, setup: Setup) -> str:
        """Why the configuration cannot run here, if it cannot."""
        if not setup.on_gpu:
            return ""
        if self.gpus == 0:
            return "there is no GPU"
        if not os.access(self.programs / setup.program, os.X_OK):
            return "gpuwire-bench-cuda was not built: it needs nvcc"
        if self.shares_gpu(setup) and not shutil.which(mps.CONTROL):
            return f"ranks that share a GPU need MPS, and {mps.CONTROL} is missing"
        if self.shares_gpu(setup) and setup.transport == "nccl" and not setup.host_per_rank and not self.p2p_nccl:
            return "two NCCL ranks on one GPU need --p2p-nccl"
        return ""

    def environment(self, setup: Setup, daemon: mps.Mps, with_nvshmem: bool, timeout_s: float) -> dict[str, str]:
        defaults = {"NCCL_SOCKET_IFNAME": "lo", "GPUWIRE_TIMEOUT_S": f"{timeout_s:g}"}
        variables = {**os.environ, "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        variables.update(setup.variables)
        # Settings that suit a test run with more ranks than cores would slow MPI down.
        for name in ("OMPI_MCA_mpi_yield_when_idle", "OMPI_MCA_btl_vader_single_copy_mechanism"):
            variables.pop(name, None)
        if setup.transport == "mpi":
            variables.pop("GPUWIRE_TRANSPORT", None)

        if self.shares_gpu(setup):
            variables.update(daemon.variables())
            variables.pop("CUDA_VISIBLE_DEVICES", None)  # the daemon offers just one
            # As without MPS, whose default of 2 hardware queues leaves streams little chance to overlap.
            defaults["CUDA_DEVICE_MAX_CONNECTIONS"] = "8"
            if self.p2p_nccl:
                variables.update(GPUWIRE_NCCL_LIBRARY=str(self.p2p_nccl.resolve()), NCCL_MULTI_RANK_GPU_ENABLE="1")
            if with_nvshmem:
                # It insists on shares that add up to one GPU at most. All contenders of the launch get the same.
                defaults.update(CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=str(100 // setup.ranks), NVSHMEM_DISABLE_NCCL="1")
        if with_nvshmem:
            defaults.update(NVSHMEM_REMOTE_TRANSPORT="none", NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME="lo")
            # That thread moves no data, but would spin on a core through every contender's turn.
            defaults["NVSHMEM_DISABLE_LOCAL_ONLY_PROXY"] = "1"
            variables["LD_LIBRARY_PATH"] = ":".join(filter(None, [variables.get("LD_LIBRARY_PATH"), find_nvshmem()]))
        return {**variables, **{name: value for name, value in defaults.items() if not variables.get(name)}}

    def command(self, setup: Setup, binding: str, flags: list[str]) -> list[str]:
        # The mpi transport is timed as users get it: asking for it would choose other routes.
        transport = "auto" if setup.transport == "mpi" else setup.transport
        program = [str(self.programs / setup.program), "--transport", transport, *flags]
        words = [os.environ.get("MPIEXEC") or "mpirun"]
        if setup.host_per_rank:
            words += ["--bind-to", binding]
            for rank in range(setup.ranks):
                words += ["-n", "1", "env", f"NCCL_HOSTID=host{rank}", f"GPUWIRE_HOST_ID=host{rank}", *program, ":"]
            words.pop()
        else:
            words += ["-n", str(setup.ranks), "--bind-to", binding, *program]
        if setup.transport == "ipc" and self.cuda_mpi_env:
            return ["bash", "-ec", 'source "$1"; shift; exec "$@"', "bash", str(self.cuda_mpi_env.resolve()), *words]
        return words
