"""How this process was started: its launcher, its communicator and its cores."""

import os
import re
import signal
import socket
import sys
import warnings
from contextlib import suppress
from typing import Any

import psutil

from mca_mpi.parallel import libraries, segments
from mca_mpi.parallel.comm import Comm

_MPIRUN_SIZES = ("OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
# SLURM_NTASKS is left out: it is set in the batch shell too, where nothing was launched.
_STEP_SIZES = ("PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK_VARIABLES = (
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "PMI_ID",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "ALPS_APP_PE",
)
_STEP_PREFIXES = ("SLURM_", "PMI_", "PMIX_", "HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP")
_POOL_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class LaunchError(RuntimeError):
    """MPI cannot start, or does not work with the launcher."""


def first_integer(*names: str) -> int | None:
    """The value of the first of these environment variables that holds one."""
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), None)


def _mpirun_size() -> int | None:
    """An mpirun's own count, which stands above that of a SLURM step around it."""
    is_hydra = "MPI_LOCALNRANKS" in os.environ  # the mpirun of MPICH and of those derived from it
    return first_integer(*_MPIRUN_SIZES, *["PMI_SIZE"] * is_hydra)


def _typed_into_a_step() -> bool:
    """Whether a shell that `srun --pty` started has passed its own variables on to this process.

    Only a shell with job control moves a command out of the terminal's first process group, or
    makes it ignore SIGTTOU. The ranks of a further srun inherit the variables, but no terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ or _mpirun_size():
        return False
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return os.getpgid(0) != os.getsid(0) or signal.getsignal(signal.SIGTTOU) == signal.SIG_IGN


def _is_alone() -> bool:
    """Whether the launcher's variables are not meant for this process."""
    told = os.environ.get("MCA_MPI_ALONE", "")
    return told != "0" if told else _typed_into_a_step()


def _stated_size() -> int | None:
    if _is_alone():
        return None
    return _mpirun_size() or max(first_integer(name) or 0 for name in _STEP_SIZES) or None


def launched_size() -> int:
    """How many processes the launcher says it started."""
    return _stated_size() or 1


def launched_rank() -> int:
    """Which of them this is, known even where MPI does not start."""
    if not under_launcher() or _stated_size() == 1:
        return 0
    return first_integer(*_RANK_VARIABLES, "SLURM_PROCID") or 0


def under_launcher() -> bool:
    return not _is_alone() and (launched_size() > 1 or first_integer(*_RANK_VARIABLES) is not None)


def by_srun() -> bool:
    return "SLURM_STEP_ID" in os.environ and not _mpirun_size()


def inherited_variables() -> list[str]:
    """Those that would make a new MPI program try to join the job step around this process."""
    return [name for name in os.environ if name.startswith(_STEP_PREFIXES)]


def _host_size() -> int:
    """How many ranks MPICH's mpirun, or else srun, has started on this host."""
    hosts = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    sizes = [int(size) for size, repeats in hosts for _ in range(int(repeats or 1))]
    own = sizes[first_integer("SLURM_NODEID") or 0 :] or [1]
    return first_integer("MPI_LOCALNRANKS") or own[0]


def _check_shared_memory() -> None:
    """Without room in /dev/shm, MPICH dies in MPI_Init and names no cause.

    All ranks must refuse or none: the others would wait in MPI_Init for ever. They can agree on the
    size of one host's folder, but not on what is free, since the first to start take their share.
    """
    ranks, (size, free) = _host_size(), segments.room()
    needed = ranks * segments.MPICH_BYTES_A_RANK
    if ranks < 2 or free >= needed or not libraries.version().startswith("MPICH 5"):
        return
    fault = (
        f"/dev/shm on {socket.gethostname()} has {free >> 20} MiB free, and MPICH needs "
        f"{needed / 2**20:.0f} MiB for {ranks} ranks: {segments.REMEDY}, or use fewer ranks"
    )
    if size < needed and ranks == launched_size():
        raise LaunchError(fault)
    if not first_integer("MPI_LOCALRANKID", "SLURM_LOCALID") and not segments.mpich_has_begun():
        print(f"mca-mpi: warning: {fault}", file=sys.stderr, flush=True)


def world() -> Comm:
    """All the ranks that the launcher started. MPI is never loaded for a single one."""
    if not under_launcher() or _stated_size() == 1:
        return Comm()
    # Waiting ranks must not starve the working ones. The launcher's cores count, since a rank may
    # be bound to one of them.
    if (first_integer("MPI_LOCALNRANKS") or 1) > bound_cores(os.getppid()):
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    segments.remove_stale()
    try:
        if "mpi4py.MPI" not in sys.modules:
            _check_shared_memory()
        # At mpi4py's own thread level, `multiple`. Below it MPICH turns to collectives that spin on
        # shared memory, which on a busy machine are very slow, and have hung.
        from mpi4py import MPI
    except LaunchError:
        raise
    except (ImportError, RuntimeError) as error:
        raise LaunchError(
            f"started by an MPI launcher, but no MPI library loads ({str(error).splitlines()[0]}). "
            f"Remedy: {libraries.NO_LIBRARY}"
        ) from error
    if not MPI.Is_initialized():  # as after `libraries.version`
        MPI.Init_thread()
    comm = Comm(MPI.COMM_WORLD)
    if comm.size == 1 and (launched_size() > 1 or launched_rank() > 0):
        raise LaunchError(
            f"the launcher started {max(launched_size(), 2)} copies of rank 0: it does not belong "
            f"to the MPI library in use ({libraries.version()}). Use that library's own mpirun, "
            f"or {libraries.srun_advice(libraries.version())}. For a process that is meant to run "
            "by itself, set MCA_MPI_ALONE=1"
        )
    # Open MPI has a file for each rank, and does not promise when the others attach to it.
    files, neighbours = segments.mapped("sm_segment"), comm.host_ranks()
    if not comm.any(0 < len(files) < len(neighbours)):
        segments.unlink(files)
    return comm


def lone_communicator() -> Any:
    """This process alone as an mpi4py communicator, for a library that demands one."""
    if "mpi4py.MPI" not in sys.modules:
        for name in inherited_variables():
            del os.environ[name]
    from mpi4py import MPI

    return MPI.COMM_SELF


def bound_cores(process: int = 0) -> int:
    """The cores that a process, by default this one, may run on."""
    with suppress(AttributeError, OSError):
        return len(os.sched_getaffinity(process))
    return os.cpu_count() or 1


def usable_cores() -> int:
    """The cores that this process may run on, or its container's CPU quota if that is less."""
    with warnings.catch_warnings(action="ignore"):  # of joblib's own workers, which are not used
        from joblib import cpu_count  # here, since it imports NumPy

        return cpu_count()


def default_threads() -> int:
    """One thread a rank under a launcher; otherwise every usable core."""
    return 1 if under_launcher() else usable_cores()


def limit_library_threads() -> None:
    """Keep BLAS to one thread, unless the user chose. Call before NumPy is imported."""
    for name in _POOL_VARIABLES:
        os.environ[name] = os.environ.get(name) or "1"


def launcher_process() -> psutil.Process | None:
    """The mpirun above this rank, if it is on this host."""
    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if parent.name().startswith(("mpirun", "mpiexec", "prterun", "orterun")):
                return parent
    return None


def writes_to_terminal() -> bool:
    """Whether a person sees standard output as it is written.

    A rank's own tells nothing: MPICH always gives it a pipe, and Open MPI a pseudo-terminal.
    """
    if not under_launcher():
        return sys.stdout.isatty()
    with suppress(OSError):
        if launcher := launcher_process():
            return os.readlink(f"/proc/{launcher.pid}/fd/1").startswith(("/dev/pts/", "/dev/tty"))
    return False
