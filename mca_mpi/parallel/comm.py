"""A communicator that works with or without MPI."""

from __future__ import annotations

import pickle
import socket
import time
from array import array as plain_array
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NoReturn, TypeVar

from mca_mpi.parallel import segments

if TYPE_CHECKING:
    import numpy as np
    from mpi4py import MPI

T = TypeVar("T")

# MPI before 4.0 counts in 32-bit integers, and some libraries count bytes that way too.
MAX_MESSAGE_BYTES = 1 << 30
_TESTS_AT_ONCE = 64
"""Over TCP, MPICH moves only about 8 kB with each test of a request."""


class Transfer:
    """Values on their way to this rank. MPI need move them only while it is called."""

    _unfinished: ClassVar[set[Transfer]] = set()
    """A request keeps its buffers, which MPI may still use after an error has dropped the rest."""

    def __init__(self, received: np.ndarray, request: MPI.Request | None = None) -> None:
        self._received, self._request = received, request
        if request is not None:
            self._unfinished.add(self)

    def advance(self) -> None:
        """Let MPI work on it, without waiting. For the thread that started it."""
        for _ in range(_TESTS_AT_ONCE):
            if self._request is None or self._request.Test():
                return

    def result(self) -> np.ndarray:
        """Wait for the values."""
        if self._request is not None:
            self._request.Wait()
            self._unfinished.discard(self)
        return self._received


class Comm:
    """The collectives that the package uses, over an mpi4py communicator or one lone process.

    Parameters
    ----------
    mpi : mpi4py.MPI.Intracomm or Comm, optional
        The ranks that work together. Without it, this process works alone and MPI is not loaded.
    """

    def __init__(self, mpi: MPI.Intracomm | Comm | None = None) -> None:
        self.mpi: Any = mpi.mpi if isinstance(mpi, Comm) else mpi
        self.rank: int = 0 if self.mpi is None else self.mpi.Get_rank()
        self.size: int = 1 if self.mpi is None else self.mpi.Get_size()
        if self.mpi is not None:
            segments.release_mpich()  # here, since the user's own script may have started MPI

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def share(self, n: int) -> range:
        """This rank's part of `range(n)`: contiguous, in rank order, and possibly empty."""
        return range(n * self.rank // self.size, n * (self.rank + 1) // self.size)

    def allreduce(self, array: np.ndarray, op: Literal["sum", "max", "min"] = "sum") -> np.ndarray:
        """Reduce a C-contiguous array of any size over the ranks, in place, and return it."""
        if self.size > 1:
            from mpi4py import MPI

            operation = {"sum": MPI.SUM, "max": MPI.MAX, "min": MPI.MIN}[op]
            for piece in _pieces(array):
                self.mpi.Allreduce(MPI.IN_PLACE, piece, op=operation)
        return array

    def broadcast_array(self, array: np.ndarray, root: int = 0) -> np.ndarray:
        """Overwrite a C-contiguous array with that of `root`, and return it."""
        if self.size > 1:
            for piece in _pieces(array):
                self.mpi.Bcast(piece, root=root)
        return array

    def reduce_scatter(self, array: np.ndarray, sizes: list[int]) -> np.ndarray:
        """This rank's rows of the sum over the ranks, who get so many values each."""
        if self.size == 1:
            return array
        import numpy as np

        mine = np.empty(sizes[self.rank], array.dtype)
        self.mpi.Reduce_scatter(array, mine, sizes)
        return mine.reshape(-1, *array.shape[1:])

    def allgather_array(self, array: np.ndarray, sizes: list[int]) -> None:
        """Complete, in place, an array of which the ranks hold so many values each."""
        if self.size > 1:
            from mpi4py import MPI

            self.mpi.Allgatherv(MPI.IN_PLACE, (array, sizes))

    def exchange(self, array: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Send each rank so many of the next values. Returns what came, in rank order."""
        return self.start_exchange(array, sizes).result()

    def start_exchange(self, array: np.ndarray, sizes: np.ndarray) -> Transfer:
        """The same, but only the sizes are waited for. Until it ends, `array` must not change."""
        if self.size == 1:
            return Transfer(array[: sizes[0]])
        import numpy as np

        theirs = np.empty_like(sizes)
        self.mpi.Alltoall(sizes, theirs)
        received = np.empty(theirs.sum(), array.dtype)
        request = self.mpi.Ialltoallv((array, sizes.tolist()), (received, theirs.tolist()))
        return Transfer(received, request)

    def concatenated(self, array: np.ndarray) -> np.ndarray:
        """Every rank's flat array, of any length, in rank order."""
        if self.size == 1:
            return array
        import numpy as np

        sizes = np.empty(self.size, np.int64)
        self.mpi.Allgather(np.array([len(array)], np.int64), sizes)
        received = np.empty(sizes.sum(), array.dtype)
        self.mpi.Allgatherv(array, (received, sizes.tolist()))
        return received

    def broadcast(self, value: T, root: int = 0) -> T:
        """The Python object that `root` passed."""
        return value if self.size == 1 else self._objects().bcast(value, root=root)

    def allgather(self, value: T) -> list[T]:
        """Every rank's Python object, in rank order."""
        if self.size == 1:
            return [value]
        mine = pickle.dumps(value, 5)
        return list(map(pickle.loads, self._carrier(len(mine)).allgather(mine)))

    def any(self, flag: bool) -> bool:
        """Whether the flag is set on some rank."""
        return flag if self.size == 1 else self._total(int(flag)) > 0

    def gather(self, value: T) -> list[T]:
        """Every rank's Python object on rank 0, and an empty list elsewhere."""
        if self.size == 1:
            return [value]
        mine = pickle.dumps(value, 5)
        return list(map(pickle.loads, self._carrier(len(mine)).gather(mine) or []))

    def scatter(self, values: Sequence[T]) -> T:
        """This rank's entry of rank 0's list of Python objects. The other lists are ignored."""
        if self.size == 1:
            return values[0]
        parts = [pickle.dumps(value, 5) for value in values] if self.is_root else []
        return pickle.loads(self._carrier(sum(map(len, parts))).scatter(parts or None))

    def sum_before(self, count: int) -> int:
        """The sum of `count` over the lower ranks: an exclusive scan."""
        if self.size == 1:
            return 0
        import numpy as np

        total = np.zeros(1, np.int64)
        self.mpi.Exscan(np.array([count], np.int64), total)
        return 0 if self.is_root else int(total[0])  # MPI leaves rank 0's result undefined

    def host_ranks(self) -> list[int]:
        """Collective. The ranks that run on this rank's host."""
        hosts = self.allgather(socket.gethostname())
        return [rank for rank, host in enumerate(hosts) if host == hosts[self.rank]]

    def by_host(self) -> list[Comm]:
        """Collective. The ranks of this host, and then those at this place on every host.

        A group of one is left out. If the hosts have unequal numbers of ranks, there are none.
        """
        hosts = self.allgather(socket.gethostname())
        counts = Counter(hosts)
        if len(counts) in (1, self.size):
            return [self]
        if len({*counts.values()}) > 1:
            return []
        if self.mpi.Get_attr(_key()) is None:
            host = self.mpi.Split(hosts.index(hosts[self.rank]), self.rank)
            self.mpi.Set_attr(_key(), (host, self.mpi.Split(host.Get_rank(), self.rank)))
        return list(map(Comm, self.mpi.Get_attr(_key())))

    def wait(self, timeout: float = float("inf")) -> bool:
        """A barrier that sleeps, leaving the cores to ranks at work. False if it timed out."""
        if self.size == 1:
            return True
        request = self.mpi.Ibarrier()
        begun = time.monotonic()
        while not request.Test():
            waited = time.monotonic() - begun
            if waited > timeout:
                return False
            time.sleep(min(0.02, waited / 20))
        return True

    def duplicate(self) -> Comm:
        """The same ranks, with messages that cannot be confused with this communicator's."""
        return self if self.size == 1 else Comm(self.mpi.Dup())

    @contextmanager
    def first(self, count: int) -> Iterator[Comm | None]:
        """Collective. The first `count` ranks as a communicator; the others get None, and sleep."""
        if self.size == 1:
            yield self
            return
        part = self.mpi.Split(int(self.rank >= count), self.rank)
        yield Comm(part) if self.rank < count else None
        self.wait()
        part.Free()

    def abort(self, code: int) -> NoReturn:
        """End every rank now."""
        if self.size > 1:
            self.mpi.Abort(code)
        raise SystemExit(code)

    def _total(self, count: int) -> int:
        total = plain_array("q", [0])
        self.mpi.Allreduce(plain_array("q", [count]), total)
        return total[0]

    def _carrier(self, n_bytes: int) -> MPI.Intracomm:
        """For so many bytes from this rank. That for large ones sends a message for each pair."""
        return self._objects() if self._total(n_bytes) > MAX_MESSAGE_BYTES else self.mpi

    def _objects(self) -> MPI.Intracomm:
        from mpi4py.util import pkl5  # carries pickles above 2 GiB

        return pkl5.Intracomm(self.mpi)


@cache
def _key() -> int:
    """Communicators that are kept under it are freed with their parent."""
    from mpi4py import MPI

    def free(_: MPI.Comm, key: int, parts: tuple[MPI.Comm, ...]) -> None:
        for part in parts:
            part.Free()

    return MPI.Comm.Create_keyval(delete_fn=free)


def _pieces(array: np.ndarray) -> list[np.ndarray]:
    if not array.flags.c_contiguous:
        raise ValueError("a collective needs a C-contiguous array")
    flat = array.reshape(-1)
    step = MAX_MESSAGE_BYTES // flat.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]
