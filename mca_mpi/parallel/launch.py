"""How this process was started: its launcher, its communicator and its cores."""

import os
import sys
from contextlib import suppress
from typing import Any

from mca_mpi.parallel.comm import Comm

# SLURM_NTASKS is left out: it is set in the batch shell too, where nothing was launched.
_SIZE_VARIABLES = (
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
)
_RANK_VARIABLES = (
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "PMI_ID",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "ALPS_APP_PE",
)
_POOL_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class LaunchError(RuntimeError):
    """The launcher and the MPI library do not work together."""


def _first_integer(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), None)


def launched_size() -> int:
    """How many processes the launcher says it started."""
    return _first_integer(_SIZE_VARIABLES) or 1


def launched_rank() -> int:
    """Which of them this is, known even where MPI does not start."""
    if launched_size() > 1:
        return _first_integer((*_RANK_VARIABLES, "SLURM_PROCID")) or 0
    return _first_integer(_RANK_VARIABLES) or 0


def under_launcher() -> bool:
    return launched_size() > 1 or _first_integer(_RANK_VARIABLES) is not None


def _configure_mpich() -> None:
    """Use MPICH's plain collectives, and let waiting ranks yield if they outnumber the cores.

    With its shared-memory collectives, a broadcast on a busy machine now and then never arrives,
    and on crowded cores a large Allreduce is hundreds of times slower.
    """
    os.environ.setdefault("MPIR_CVAR_DEVICE_COLLECTIVES", "none")
    # The launcher's cores, since a rank may be bound to one of them.
    if (_first_integer(("MPI_LOCALNRANKS",)) or 1) > usable_cores(os.getppid()):
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")


def world() -> Comm:
    """All the ranks that the launcher started. Without a launcher, MPI is never loaded."""
    if not under_launcher():
        return Comm()
    _configure_mpich()
    try:
        import mpi4py

        mpi4py.rc.thread_level = "funneled"
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise LaunchError(
            f"started by an MPI launcher, but no MPI library loads ({str(error).splitlines()[0]}). "
            "Load your site's MPI module, or run: pip install mpich"
        ) from error
    comm = Comm(MPI.COMM_WORLD)
    if comm.size == 1 and (launched_size() > 1 or launched_rank() > 0):
        raise LaunchError(
            f"the launcher started {max(launched_size(), 2)} copies of rank 0: it does not belong "
            f"to the MPI library in use ({library_version()}). Use that library's own mpirun, "
            "or `srun --mpi=pmi2` for MPICH and `srun --mpi=pmix` for Open MPI"
        )
    return comm


def lone_communicator() -> Any:
    """This process alone as an mpi4py communicator, for a library that demands one."""
    from mpi4py import MPI

    return MPI.COMM_SELF


def library_version() -> str:
    """The MPI library's name and version, without starting MPI. RuntimeError if there is none."""
    import mpi4py

    if "mpi4py.MPI" not in sys.modules:
        mpi4py.rc.initialize = False
    from mpi4py import MPI

    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def usable_cores(process: int = 0) -> int:
    """The cores that a process, by default this one, may run on."""
    with suppress(AttributeError, OSError):
        return len(os.sched_getaffinity(process))
    return os.cpu_count() or 1


def default_threads() -> int:
    """One thread a rank under a launcher; otherwise every core."""
    return 1 if under_launcher() else usable_cores()


def limit_library_threads() -> None:
    """Under a launcher, keep BLAS to one thread a rank. Call before NumPy is imported."""
    if under_launcher():
        for name in _POOL_VARIABLES:
            os.environ.setdefault(name, "1")


def launcher_process() -> Any:
    """The `psutil.Process` of the mpirun above this rank, if it is on this host."""
    import psutil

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
