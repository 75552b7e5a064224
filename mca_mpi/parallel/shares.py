"""Work on the units of a model, shared out among all ranks.

An Allreduce is a reduce-scatter followed by an allgather. Between those halves each rank holds the
sums of a few units, so it can update just those, and pass on their weights, which are smaller.
The ranks of each host add up their sums first, so that the network carries one array a host.
"""

import copy
import math
from typing import Literal, NamedTuple, Self

import numpy as np

from mca_mpi.parallel import comm as limits
from mca_mpi.parallel.comm import Comm

LEAST_VALUES = 1 << 14
"""For fewer weights, the further collectives would cost more than they save."""


class Level(NamedTuple):
    """Ranks that divide some rows among themselves."""

    comm: Comm
    bounds: np.ndarray
    """Where each one's rows begin, and where the last one's end."""

    @property
    def mine(self) -> slice:
        return slice(int(self.bounds[self.comm.rank]), int(self.bounds[self.comm.rank + 1]))

    def sizes(self, array: np.ndarray) -> list[int]:
        return ((self.bounds[1:] - self.bounds[:-1]) * math.prod(array.shape[1:])).tolist()


class Shares:
    """Which rank looks after which units. Arrays are C-contiguous, with a row for each unit.

    Making one is collective, and so are the methods that take an array. With no `levels`, every
    rank looks after all units.
    """

    def __init__(self, comm: Comm | None = None, n_units: int = 0, n_features: int = 0) -> None:
        self.comm = comm = comm or Comm()
        pays = LEAST_VALUES <= n_units * n_features <= limits.MAX_MESSAGE_BYTES // 8
        pays = pays and comm.size > 1
        self._by_host = comm.by_host() if pays else []
        self.levels = _divided(n_units, (self._by_host or [comm]) * pays)

    @property
    def mine(self) -> slice:
        return self.levels[-1].mine if self.levels else slice(0, None)

    def over(self, n_rows: int) -> Self:
        """So many other rows, shared among the same ranks."""
        return self._with(_divided(n_rows, [level.comm for level in self.levels]))

    def of_rows(self, units: np.ndarray) -> Self:
        """Rows that belong to these ascending units, and so to their ranks."""
        return self._with([Level(it.comm, np.searchsorted(units, it.bounds)) for it in self.levels])

    def _with(self, levels: list[Level]) -> Self:
        other = copy.copy(self)
        other.levels = levels
        return other

    def summed(self, array: np.ndarray) -> np.ndarray:
        """Rows `mine` of the sum over all ranks. `array` is overwritten."""
        if not self._by_host:  # the library knows best how to add over hosts that are unequal
            return self.comm.allreduce(array)[self.mine]
        for level in self.levels:
            array = level.comm.reduce_scatter(array, level.sizes(array))
        return array

    def over_all(self, array: np.ndarray, op: Literal["sum", "max"] = "sum") -> np.ndarray:
        """That of all units, from what each rank has found of its own. `array` is overwritten."""
        return self.comm.allreduce(array, op) if self.levels else array

    def join(self, array: np.ndarray) -> None:
        """Fill in the rows that are not `mine`."""
        for level in reversed(self.levels):
            rows = array[level.bounds[0] : level.bounds[-1]]
            level.comm.allgather_array(rows, level.sizes(array))

    def picked(self, array: np.ndarray, units: list[int]) -> np.ndarray:
        """These rows, each from the rank that looks after it."""
        ascending, places = np.unique(np.array(units, int), return_inverse=True)
        shares, rows = self.of_rows(ascending), np.empty_like(array[: len(ascending)])
        rows[shares.mine] = array[ascending[shares.mine]]
        shares.join(rows)
        return rows[places]

    def concatenated(self, message: np.ndarray) -> np.ndarray:
        """The flat arrays of all ranks that share, end to end."""
        for level in reversed(self.levels):
            message = level.comm.concatenated(message)
        return message


def _divided(n_rows: int, comms: list[Comm]) -> list[Level]:
    """Each level divides the rows that the one before gave to this rank."""
    levels, rows = [], slice(0, n_rows)
    for comm in comms:
        bounds = rows.start + np.arange(comm.size + 1) * (rows.stop - rows.start) // comm.size
        levels.append(Level(comm, bounds))
        rows = levels[-1].mine
    return levels
