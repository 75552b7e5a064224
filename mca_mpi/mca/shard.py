"""One rank's rows, with the few facts about all rows that EM needs."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from mca_mpi.data.facts.far import Far
from mca_mpi.data.facts.gather import Facts, count_missing, gather
from mca_mpi.data.facts.sample import own_indices, spaced_indices, spaced_rows
from mca_mpi.data.rows import (
    Block,
    Rows,
    RowSource,
    agreeing,
    as_rows,
    blocks,
    dense,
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
    gathered: Facts | None = None
    """Rows that are only inferred have none."""
    _found: dict[str, Any] = field(default_factory=dict, compare=False)
    """What took a further pass. Copies with the same rows share it."""

    @classmethod
    def of(
        cls, rows: RowSource, comm: Comm, missing: bool = False, facts: Facts | None = None
    ) -> Self:
        """Collective. The ranks' arrays, CSR arrays or `Rows` form one matrix, in rank order.

        Unless their `facts` are given, it takes a pass over them.
        """
        rows = as_rows(rows)
        counts = comm.allgather(len(rows))
        if not (n_total := sum(counts)):
            raise InputError("the data has no rows")
        start = sum(counts[: comm.rank])
        facts = facts or gather(rows, start, n_total, comm)
        return cls(rows, start, n_total, largest_magnitude(facts.extremes), missing, gathered=facts)

    @classmethod
    def alone(cls, rows: RowSource, params: Params, missing: bool = False) -> Self:
        """Rows, possibly none, to apply a model to. It need not be of their size."""
        rows = as_rows(rows)
        largest = max(map(largest_magnitude, chain([params.weights], value_blocks(rows))))
        return cls(rows, 0, len(rows), float(np.fmax(largest, params.noise.level)), missing)

    @property
    def facts(self) -> Facts:
        assert self.gathered
        return self.gathered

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
        if self.gathered:
            return self.n_features - self.gathered.missing_by_row.astype(int)
        gaps = [count_missing(block, 1) for _, block in blocks(self.rows)]
        return self.n_features - np.concatenate(gaps)

    def far(self, comm: Comm) -> Far:
        """Collective. It takes a pass, unless the facts were gathered with outliers in mind."""
        if not (self.facts.far or "far" in self._found):
            self._found["far"] = gather(self.rows, self.start, self.n_total, comm, True).far
        return self.facts.far or self._found["far"]

    def moments(self, comm: Comm) -> Moments:
        """Collective. Of all rows, with the same bits on any ranks.

        That takes two passes: the sums need `largest` for their grid, and the squares the means.
        """
        if "moments" not in self._found:
            counts = (self.n_total - self.facts.missing_by_column).astype(float)
            sums = self._column_sums(comm, self.largest)
            squares = self._column_sums(comm, 4 * self.largest**2, sums / np.maximum(counts, 1))
            self._found["moments"] = Moments(counts, sums, squares)
        return self._found["moments"]

    def _column_sums(self, comm: Comm, bound: float, about: np.ndarray | None = None) -> np.ndarray:
        sums = np.zeros(self.n_features)
        for _, block in blocks(self.rows, comm):
            add_up = sparse_column_sums if is_sparse(block) else column_sums
            sums += add_up(block, self.n_total, bound, about)
        return comm.allreduce(sums)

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
        indices, groups = spaced_indices(count, self.n_total), self.pinned.groups
        with agreeing(self.rows, comm):
            rows = self.rows.block(own_indices(indices, self.start, self.n_rows))
        pinned = self.pinned._replace(groups=groups[indices] if len(groups) else groups)
        return replace(Shard.of(rows, comm, self.missing), pinned=pinned)

    def sample(self, count: int, comm: Comm, columns: np.ndarray | None = None) -> Block:
        """Collective. Up to `count` evenly spaced rows, on every rank. Sparse ones stay so."""
        return spaced_rows(self.rows, self.start, self.n_total, count, comm, columns)

    def spaced(self, count: int, comm: Comm) -> np.ndarray:
        """Collective. The same as an array."""
        return dense(self.sample(count, comm)) + np.float32(0)  # as in `pick`
