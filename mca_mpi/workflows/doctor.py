"""Check the installation and the launch, and name a remedy for each problem."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from mca_mpi.compiled import jit, target
from mca_mpi.mca.em import compile_kernels
from mca_mpi.mca.settings import Settings
from mca_mpi.parallel import Comm, launch, libraries, memory, on_root, segments
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.options import DOCTOR
from mca_mpi.workflows.resources import oversubscription, platform_changes, size_text

_PROBE = "from mca_mpi.parallel.launch import world; print(f'size {world().size}')"


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    remedy: str | None = None
    fatal: bool = False

    def __str__(self) -> str:
        mark = "FAIL" if self.fatal else "warn" if self.remedy else "ok"
        line = f"{mark:<5}{self.topic:<14}{self.text}"
        return f"{line}\n{'':<19}remedy: {self.remedy}" if self.remedy else line


def check_installation(**options: object) -> list[Finding]:
    """Check MPI, threads, memory and the kernel cache, as `mca-mpi doctor` does.

    Parameters
    ----------
    **options
        The command's flags as keywords, and `comm` and `listener`.

    Returns
    -------
    list of Finding
        Each has a `topic`, a `text`, and a `remedy` if it is a problem. The installation is sound
        unless one is `fatal`.
    """
    call, findings = Call(DOCTOR, options), []
    comm, threads = call.comm, call.hardware.threads
    for finding in chain(_mpi(comm), _hosts(threads, comm), _kernels(comm), _collectives(comm)):
        call.say(str(finding))
        findings.append(finding)
    return findings


def _mpi(comm: Comm) -> Iterator[Finding]:
    try:
        library = libraries.version()
    except (ImportError, RuntimeError):
        text = "none loads, so only single processes can run"
        yield Finding("MPI library", text, libraries.NO_LIBRARY)
        return
    advice = on_root(comm, lambda: libraries.srun_advice(library))
    yield Finding("MPI library", f"{library} (under SLURM: {advice})")
    if launch.under_launcher():
        parent = launch.launcher_process()
        name = parent.name() if parent else "srun" if launch.by_srun() else "a launcher"
        yield Finding("launcher", f"{name} started {comm.size} rank(s)")
    elif library.startswith("Cray"):
        yield Finding("launcher", "none in use; Cray's library starts only inside a job")
    else:
        yield _try_launcher()


def _try_launcher() -> Finding:
    """Start two ranks with the mpirun that the user's shell would find."""
    own = shutil.which("mpirun", path=str(Path(sys.executable).parent))
    mpirun = shutil.which("mpirun") or own
    if mpirun is None:
        return Finding(
            "launcher", "no mpirun on PATH", "use srun, or load the MPI library's module"
        )
    allowances = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    command = [mpirun, "-n", "2", sys.executable, "-c", _PROBE]
    remedy = f"use {own}" if own not in (None, mpirun) else "use the MPI library's own mpirun"
    # Inside a SLURM job, mpirun would wait for the cores that this very shell holds.
    inherited = launch.inherited_variables()
    env = {name: value for name, value in os.environ.items() if name not in inherited} | allowances
    try:
        trial = subprocess.run(
            command, input="", capture_output=True, text=True, timeout=60, env=env
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Finding("launcher", f"{mpirun} does not work: {error}", remedy, fatal=True)
    if trial.stdout.count("size 2") != 2:
        return Finding("launcher", f"{mpirun} cannot join two ranks of this library", remedy, True)
    return Finding("launcher", f"none in use; {mpirun} starts two ranks that find each other")


def _hosts(n_threads: int, comm: Comm) -> Iterator[Finding]:
    hosts = Counter(comm.allgather(socket.gethostname()))
    yield Finding("ranks", ", ".join(f"{count} on {host}" for host, count in hosts.items()))
    crowded = next(filter(None, comm.allgather(oversubscription(n_threads, comm))), None)
    cores = comm.broadcast(launch.usable_cores())
    yield Finding("threads", f"{n_threads} a rank, with {cores} core(s) to run on", crowded)
    room, limit = min(comm.allgather(memory.host_room(memory.own_bytes())))
    yield Finding("memory", f"{size_text(room)} left on the tightest host, by {limit}")
    free = min(comm.allgather(segments.room()[1]))
    if free < segments.MPICH_BYTES_A_RANK * max(*hosts.values(), cores):
        text = f"{size_text(free)} free; MPICH takes about 5 MiB a rank"
        yield Finding("/dev/shm", text, segments.REMEDY)


def _kernels(comm: Comm) -> Iterator[Finding]:
    records = comm.allgather(target.platform_record())
    name, lanes = target.vector_instructions()
    fma = "with" if target.has_fma() else "no"
    text = f"{name}, {lanes} lanes, {fma} FMA, on {records[0]['cpu']}"
    remedy = None if target.has_fma() else "unset NUMBA_CPU_NAME, or use a newer CPU, for speed"
    if changes := max(platform_changes(records[0], record) for record in records):
        text += f"; the ranks differ ({changes})"
        remedy = "for repeatable bits, use one kind of node (sbatch --constraint)"
    yield Finding("vectors", text, remedy)
    begun = time.perf_counter()
    on_root(comm, lambda: compile_kernels(Settings(), 512))
    ready = f"the demo's kernels were ready in {time.perf_counter() - begun:.1f} s"
    if all(comm.allgather(jit.cache_root())):
        yield Finding("kernel cache", f"{jit.cache_root()}; {ready}")
    else:
        remedy = "set MCA_MPI_CACHE to a writable folder"
        yield Finding("kernel cache", f"none, so every run compiles; {ready}", remedy)


def _collectives(comm: Comm) -> Iterator[Finding]:
    ramp = np.arange(1 << 20, dtype=float)
    comm.wait()
    begun = time.perf_counter()
    summed = comm.allreduce(ramp + comm.rank)
    seconds = comm.broadcast(time.perf_counter() - begun)
    right = [
        np.array_equal(summed, comm.size * ramp + sum(range(comm.size))),
        comm.sum_before(comm.rank) == sum(range(comm.rank)),
        comm.broadcast(comm.rank, root=comm.size - 1) == comm.size - 1,
    ]
    if not all(comm.allgather(all(right))):
        remedy = "report this to the site's support, and try another MPI library"
        yield Finding("collectives", "a sum, scan or broadcast came out wrong", remedy, fatal=True)
    elif comm.size > 1:
        yield Finding("collectives", f"correct; an Allreduce of 8 MiB took {1e3 * seconds:.1f} ms")
    else:
        yield Finding("collectives", "one rank; to test them, start doctor under your launcher")
