"""One rank's rows, with the few facts about all rows that EM needs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mca_mpi.errors import InputError
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.sums import column_sums

_FLOOR = 1e-6


def largest_magnitude(values: np.ndarray) -> float:
    """max |x|, passing over NaN, with no copy of the array."""
    top = np.fmax.reduce(values, axis=None, initial=0)
    return float(max(top, -np.fmin.reduce(values, axis=None, initial=0)))


@dataclass(frozen=True)
class Shard:
    rows: np.ndarray
    """float32 (n, D); n may be 0."""
    start: int
    """The global index of the first row."""
    n_total: int
    largest: float
    """The largest magnitude on any rank."""
    missing: bool = False
    """Whether NaN marks values that were not observed."""

    @classmethod
    def of(cls, rows: np.ndarray, comm: Comm, missing: bool = False) -> Shard:
        """Collective. The ranks' rows count as one matrix, in rank order."""
        counts, largest = zip(*comm.allgather((len(rows), largest_magnitude(rows))), strict=True)
        if not sum(counts):
            raise InputError("the data has no rows")
        return cls(rows, sum(counts[: comm.rank]), sum(counts), max(largest), missing)

    @property
    def floor(self) -> float:
        """The least W and σ: relative to the data, so that its units do not matter."""
        return _FLOOR * self.largest

    def n_observed(self, mask: np.ndarray) -> int:
        """How many values the rows in `mask` hold."""
        if self.missing:
            return int(np.count_nonzero(~np.isnan(self.rows), axis=1)[mask].sum())
        return int(np.count_nonzero(mask)) * self.rows.shape[1]

    def moments(self, comm: Comm) -> tuple[np.ndarray, float]:
        """Collective. The mean (D,), and the variance of all values about it."""
        counts = np.full(self.rows.shape[1], self.n_total)
        if self.missing:
            counts = comm.allreduce(np.count_nonzero(~np.isnan(self.rows), axis=0))
        mean = column_sums(self.rows, comm, self.n_total, self.largest) / np.maximum(counts, 1)
        squares = column_sums(self.rows, comm, self.n_total, 4 * self.largest**2, about=mean)
        return mean, float(squares.sum() / max(1, counts.sum()))

    def pick(self, indices: np.ndarray, comm: Comm) -> np.ndarray:
        """Collective. The rows at a few global `indices`, on every rank."""
        picked = np.zeros((len(indices), self.rows.shape[1]), np.float32)
        mine = (indices >= self.start) & (indices < self.start + len(self.rows))
        picked[mine] = self.rows[indices[mine] - self.start] + np.float32(0)
        return comm.allreduce(picked)

    def spaced(self, count: int, comm: Comm) -> np.ndarray:
        """Collective. Up to `count` evenly spaced rows, on every rank."""
        count = min(count, self.n_total)
        return self.pick(np.arange(count) * self.n_total // count, comm)
