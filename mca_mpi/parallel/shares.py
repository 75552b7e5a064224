"""Work on the units of a model, shared out among the ranks of each host.

An Allreduce is a reduce-scatter followed by an allgather. Between those halves each rank holds the
sums of a few units, so it can update just those, and pass on their weights, which are smaller.
Each host does that for itself: a reduce-scatter over all ranks would send every rank's whole
array over the network, and not one array a host.
"""

import socket
from collections import Counter
from functools import cache

import numpy as np

from mca_mpi.parallel import comm as limits
from mca_mpi.parallel.comm import Comm

LEAST_VALUES = 1 << 15
"""For fewer weights, the further collectives would cost more than they save."""


@cache
def _key() -> int:
    """Communicators that are kept under it are freed with their parent."""
    from mpi4py import MPI

    def free(_: MPI.Comm, key: int, parts: tuple[MPI.Comm, ...]) -> None:
        for part in parts:
            part.Free()

    return MPI.Comm.Create_keyval(delete_fn=free)


def _by_host(comm: Comm) -> tuple[Comm, Comm]:
    """The ranks that share the work, and those with the same share on the other hosts."""
    hosts = comm.allgather(socket.gethostname())
    counts = Counter(hosts)
    if len(counts) == 1:
        return comm, Comm()
    if len({*counts.values()}) > 1 or len(counts) == comm.size:
        return Comm(), comm
    if comm.mpi.Get_attr(_key()) is None:
        host = comm.mpi.Split(hosts.index(hosts[comm.rank]), comm.rank)
        comm.mpi.Set_attr(_key(), (host, comm.mpi.Split(host.Get_rank(), comm.rank)))
    near, far = map(Comm, comm.mpi.Get_attr(_key()))
    return near, far


class Shares:
    """Every method is collective. Arrays are C-contiguous, with a row for each unit."""

    def __init__(self, comm: Comm, n_units: int, n_features: int) -> None:
        pays = LEAST_VALUES <= n_units * n_features <= limits.MAX_MESSAGE_BYTES // 8
        self._near, self._far = _by_host(comm) if pays else (Comm(), comm)
        self._counts = np.diff(np.arange(self._near.size + 1) * n_units // self._near.size)
        span = self._near.share(n_units)
        self.mine = slice(span.start, span.stop)

    def summed(self, array: np.ndarray) -> np.ndarray:
        """Rows `mine` of the sum over all ranks. `array` is overwritten."""
        return self._far.allreduce(self._near.reduce_scatter(array, self._sizes(array)))

    def join(self, array: np.ndarray) -> None:
        """Fill in the rows that are not `mine`."""
        self._near.allgather_array(array, self._sizes(array))

    def _sizes(self, array: np.ndarray) -> list[int]:
        return (self._counts * array[0].size).tolist()
