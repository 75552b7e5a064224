"""The covariance C, as a matrix or as the rows that it comes from. The search sees only this."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

MAX_BLOCK = 256
"""Up to so many columns, their block of C is the cheapest form to work with."""
_FEW_VECTORS = 4  # quicker one by one, since BLAS copies a matrix to multiply it by another
_NEARLY_DENSE = 0.1  # a term of a sparse product costs about ten of a dense one


class Covariance(Protocol):
    def times(self, loadings: np.ndarray) -> np.ndarray:
        """`loadings @ C`, for (m, D): Xᵀy with y = Xw, which is the E-step and the M-step's sum."""

    def columns(self, index: np.ndarray) -> np.ndarray:
        """`C[index]`, as a new array."""

    def block(self, index: np.ndarray) -> np.ndarray:
        """`C[index][:, index]`, for a short index."""

    def restricted(self, index: np.ndarray) -> "Covariance":
        """The covariance of those columns alone, for a rising index of any length."""


def used_columns(loadings: np.ndarray) -> np.ndarray | slice:
    """The columns with a non-zero loading, if they are few enough to be worth picking out."""
    if loadings.shape[1] <= MAX_BLOCK:
        return slice(None)
    used = (loadings != 0).any(axis=0)
    return np.flatnonzero(used) if 8 * np.count_nonzero(used) < len(used) else slice(None)


@dataclass(frozen=True)
class Selected:
    """Some columns of a covariance that cannot be copied. A product costs as on the whole."""

    whole: Covariance
    n_features: int
    index: np.ndarray

    def times(self, loadings: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(loadings), self.n_features))
        padded[:, self.index] = loadings
        return self.whole.times(padded).take(self.index, axis=1)

    def columns(self, index: np.ndarray) -> np.ndarray:
        return self.whole.columns(self.index[index]).take(self.index, axis=1)

    def block(self, index: np.ndarray) -> np.ndarray:
        return self.whole.block(self.index[index])

    def restricted(self, index: np.ndarray) -> Covariance:
        return self.whole.restricted(self.index[index])


@dataclass(frozen=True)
class Matrix:
    """C itself, (D, D)."""

    values: np.ndarray

    def times(self, loadings: np.ndarray) -> np.ndarray:
        used = used_columns(loadings)
        return loadings[:, used] @ self.values[used]

    def columns(self, index: np.ndarray) -> np.ndarray:
        return self.values[index]

    def block(self, index: np.ndarray) -> np.ndarray:
        return self.values[index[:, None], index]

    def restricted(self, index: np.ndarray) -> Covariance:
        return self if len(index) == len(self.values) else Matrix(self.block(index))


@dataclass(frozen=True)
class DenseRows:
    """C = ZᵀZ, for Z (n, D)."""

    rows: np.ndarray

    def _part(self, index: np.ndarray | slice) -> np.ndarray:
        return self.rows if isinstance(index, slice) else self.rows.take(index, axis=1)

    def times(self, loadings: np.ndarray) -> np.ndarray:
        used = used_columns(loadings)
        scores = loadings[:, used] @ self._part(used).T
        if len(scores) <= _FEW_VECTORS:
            return (scores[:, None] @ self.rows)[:, 0]
        return scores @ self.rows

    def columns(self, index: np.ndarray) -> np.ndarray:
        return self._part(index).T @ self.rows

    def block(self, index: np.ndarray) -> np.ndarray:
        part = self._part(index)
        return part.T @ part

    def restricted(self, index: np.ndarray) -> Covariance:
        return self if len(index) == self.rows.shape[1] else DenseRows(self._part(index))


class Chunk(NamedTuple):
    by_row: sparse.csr_array
    by_column: sparse.csc_array


@dataclass(frozen=True)
class SparseRows:
    """C = AᵀA - mmᵀ: centring is a correction of rank one, so A stays sparse.

    A is held in chunks of rows, whose scores stay in the cache however many rows there are.
    """

    chunks: tuple[Chunk, ...]
    offset: np.ndarray

    def times(self, loadings: np.ndarray) -> np.ndarray:
        used = used_columns(loadings)
        weights = np.ascontiguousarray(loadings[:, used].T)
        total = np.outer(-self.offset, loadings @ self.offset)
        for by_row, by_column in self.chunks:
            part = by_row if isinstance(used, slice) else by_column[:, used]
            total += by_row.T @ (part @ weights)
        return np.ascontiguousarray(total.T)

    def columns(self, index: np.ndarray) -> np.ndarray:
        total = np.outer(-self.offset[index], self.offset)
        for by_row, by_column in self.chunks:
            part = by_column[:, index]
            if part.nnz > _NEARLY_DENSE * part.shape[0] * len(index):
                total += (by_row.T @ part.toarray(order="C")).T
            else:
                entries = (part.T @ by_row).tocoo()
                total[entries.row, entries.col] += entries.data
        return total

    def block(self, index: np.ndarray) -> np.ndarray:
        total = np.outer(-self.offset[index], self.offset[index])
        for _, by_column in self.chunks:
            part = by_column[:, index]
            total += (part.T @ part).toarray()
        return total

    def restricted(self, index: np.ndarray) -> Covariance:
        if len(index) <= MAX_BLOCK:
            return Matrix(self.block(index))
        parts = [by_column[:, index] for _, by_column in self.chunks]
        return SparseRows(tuple(Chunk(it.tocsr(), it) for it in parts), self.offset[index])
