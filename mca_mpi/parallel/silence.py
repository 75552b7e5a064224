"""End the job when a rank falls silent, which MPI would wait for without end."""

import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE, Popen
from typing import IO, TYPE_CHECKING

from mca_mpi.parallel import launch
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.sentinel import Setup

if TYPE_CHECKING:
    from mpi4py import MPI

DEFAULT_SECONDS = 300
STOPPED = 75
"""The exit code of work that stopped early and can be resumed: EX_TEMPFAIL."""
_SENTINEL = (sys.executable, "-P", "-S", str(Path(__file__).with_name("sentinel.py")))


@contextmanager
def watch_ranks(
    comm: "MPI.Intracomm | Comm | None", seconds: float = DEFAULT_SECONDS
) -> Iterator[None]:
    """A `with` block in which all ranks exit with code 75 if one is stopped, dead or cut off.

    Parameters
    ----------
    comm : mpi4py.MPI.Intracomm, Comm or None
        All its ranks must enter the block.
    seconds : float
        How long a rank may be silent; 0 is for ever. One that is merely busy is not silent.
    """
    comm = Comm(comm)
    if comm.size == 1 or not seconds:
        yield
        return
    hosts = comm.allgather(socket.gethostname())
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("" if len(set(hosts)) > 1 else "127.0.0.1", 0))
        port, token = comm.broadcast((udp.getsockname()[1], os.urandom(16).hex()))
        root = "127.0.0.1" if hosts[comm.rank] == hosts[0] else hosts[0]
        pid, mpirun = os.getpid(), getattr(launch.launcher_process(), "pid", None)
        setup = Setup(comm.rank, hosts, root, port, token, seconds, udp.fileno(), pid, mpirun)
        sentinel = _start_sentinel(udp.fileno())
    assert sentinel.stdin is not None
    listener = threading.Thread(target=_abort_when_told, args=(sentinel.stdout, comm), daemon=True)
    listener.start()
    with sentinel:
        sentinel.stdin.write(json.dumps(setup).encode() + b"\n")
        try:
            yield
        finally:
            with suppress(OSError):
                sentinel.stdin.write(b"\n")
            listener.join()


def _start_sentinel(udp: int) -> Popen:
    # It inherits the mask. A request to stop, sent to the whole job, is for the rank to handle.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1))
    try:
        # In a session of its own, to outlive the abort of its rank.
        return Popen(_SENTINEL, 0, stdin=PIPE, stdout=PIPE, pass_fds=[udp], start_new_session=True)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _abort_when_told(told: IO[bytes], comm: Comm) -> None:
    if told.read(1):
        if launch.by_srun():
            os._exit(STOPPED)  # srun turns the code of any abort into 137
        comm.abort(STOPPED)
