"""One rank's rows, with the few facts about all rows that EM needs."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from mca_mpi.data.rows import (
    Compressed,
    Rows,
    RowSource,
    agreeing,
    as_rows,
    blocks,
    is_sparse,
    value_blocks,
)
from mca_mpi.errors import InputError
from mca_mpi.mca.params import Params
from mca_mpi.parallel import Comm
from mca_mpi.parallel.sums import column_sums, sparse_column_sums
from mca_mpi.parts.noise import Moments

_FLOOR = 1e-6


def largest_magnitude(values: np.ndarray) -> float:
    """max |x|, passing over NaN, with no copy of the array."""
    top = np.fmax.reduce(values, axis=None, initial=0)
    return float(max(top, -np.fmin.reduce(values, axis=None, initial=0)))


class Pinned(NamedTuple):
    """The first units of a model, which never go: known causes, and then batches' backgrounds."""

    known: np.ndarray = np.zeros((0, 0), np.float32)
    """(K, D): fields that are held fixed."""
    groups: np.ndarray = np.zeros(0, np.int32)
    """The batch of each of all ranks' rows, from 0; or none."""
    n_units: int = 0


@dataclass(frozen=True)
class Shard:
    rows: Rows
    start: int
    """The global index of the first row."""
    n_total: int
    largest: float
    """The largest magnitude on any rank."""
    missing: bool = False
    """Whether NaN marks values that were not observed."""
    pinned: Pinned = field(default_factory=Pinned)

    @classmethod
    def of(cls, rows: RowSource, comm: Comm, missing: bool = False) -> Self:
        """Collective. The ranks' arrays, CSR arrays or `Rows` form one matrix, in rank order."""
        rows = as_rows(rows)
        mine = max(map(largest_magnitude, value_blocks(rows, comm)), default=0.0)
        counts, largest = zip(*comm.allgather((rows.shape[0], mine)), strict=True)
        if not sum(counts):
            raise InputError("the data has no rows")
        shard = cls(rows, sum(counts[: comm.rank]), sum(counts), max(largest), missing)
        with agreeing(rows, comm):
            _ = shard.n_observed  # counted here, where the ranks can agree on a failure
        return shard

    @classmethod
    def alone(cls, rows: RowSource, params: Params, missing: bool = False) -> Self:
        """Rows, possibly none, to apply a model to. It need not be of their size."""
        rows = as_rows(rows)
        largest = max(map(largest_magnitude, chain([params.weights], value_blocks(rows))))
        return cls(rows, 0, len(rows), float(np.fmax(largest, params.noise.level)), missing)

    @property
    def n_rows(self) -> int:
        return self.rows.shape[0]

    @property
    def n_features(self) -> int:
        return self.rows.shape[1]

    @property
    def floor(self) -> float:
        """The least W and σ: relative to the data, so that its units do not matter."""
        return _FLOOR * self.largest

    @property
    def scale(self) -> float:
        """The power of two that brings `largest` to at most 1. Multiplying by it loses no bit."""
        return math.ldexp(1.0, min(126, -math.frexp(self.largest)[1]))

    @cached_property
    def n_observed(self) -> np.ndarray:
        """How many values each row holds, (n,)."""
        if not (self.missing and self.n_rows):
            return np.broadcast_to(self.n_features, self.n_rows)
        if isinstance(self.rows, Compressed):
            gaps = np.append(0, np.isnan(self.rows.values.data).cumsum())
            return self.n_features - np.diff(gaps[self.rows.values.indptr])
        return np.concatenate([(~np.isnan(block)).sum(axis=1) for _, block in blocks(self.rows)])

    def moments(self, comm: Comm) -> Moments:
        """Collective. Of all rows."""
        counts, sums, squares = np.zeros((3, self.n_features))
        rows = (
            self.rows.values
            if isinstance(self.rows, Compressed) and not self.missing
            else self.rows
        )
        add_up = sparse_column_sums if is_sparse(rows) else column_sums
        for _, block in blocks(rows, comm):
            counts += (~np.isnan(block)).sum(axis=0) if self.missing else block.shape[0]
            sums += add_up(block, self.n_total, self.largest)
        mean = comm.allreduce(sums) / np.maximum(comm.allreduce(counts), 1)
        for _, block in blocks(rows, comm):
            squares += add_up(block, self.n_total, 4 * self.largest**2, about=mean)
        return Moments(counts, sums, comm.allreduce(squares))

    def extremes(self, comm: Comm) -> np.ndarray:
        """Collective. (2, D): each column's least and largest value; NaN if it has none."""
        found = np.full((2, self.n_features), np.inf)
        for _, block in blocks(self.rows, comm):
            np.fmin(found, [np.fmin.reduce(block), -np.fmax.reduce(block)], out=found)
        return np.where(np.isinf(comm.allreduce(found, "min")), np.nan, found) * [[1], [-1]]

    def pick(self, indices: np.ndarray, comm: Comm) -> np.ndarray:
        """Collective. The rows at a few global `indices`, on every rank."""
        picked = np.zeros((len(indices), self.n_features), np.float32)
        mine = (indices >= self.start) & (indices < self.start + self.n_rows)
        with agreeing(self.rows, comm):
            picked[mine] = self.rows[indices[mine] - self.start]
        picked += np.float32(0)  # -0.0 becomes 0.0, as it would in a sum over ranks
        return comm.allreduce(picked)

    def thinned(self, count: int, comm: Comm) -> "Shard":
        """Collective. Up to `count` evenly spaced rows, in memory. Each stays on its rank."""
        count = min(count, self.n_total)
        indices, groups = np.arange(count) * self.n_total // count, self.pinned.groups
        local = indices - self.start
        local = local[(local >= 0) & (local < self.n_rows)]
        with agreeing(self.rows, comm):
            rows = (
                self.rows.values[local] if isinstance(self.rows, Compressed) else self.rows[local]
            )
        pinned = self.pinned._replace(groups=groups[indices] if len(groups) else groups)
        return replace(Shard.of(rows, comm, self.missing), pinned=pinned)

    def spaced(self, count: int, comm: Comm) -> np.ndarray:
        """Collective. Up to `count` evenly spaced rows, on every rank."""
        count = min(count, self.n_total)
        return self.pick(np.arange(count) * self.n_total // count, comm)
