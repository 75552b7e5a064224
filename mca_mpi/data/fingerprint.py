"""A digest of a sharded matrix that does not depend on the sharding.

It tells data sets apart that differ by accident. It is no defence against a forger.
"""

import hashlib

import numpy as np
from numpy.typing import DTypeLike

from mca_mpi.data.draws import scramble
from mca_mpi.data.rows import Block, RowSource, blocks, is_sparse
from mca_mpi.parallel import Comm, spans

_BLOCK_VALUES = 1 << 16


def _words(values: np.ndarray) -> np.ndarray:
    """The 32-bit words of floats: with 64 bits, two flipped signs would cancel in a sum."""
    return np.ascontiguousarray(values + 0.0).view(np.uint32)  # -0.0 + 0.0 is 0.0


def _row_sums(block: Block, weights: np.ndarray) -> np.ndarray:
    """Each row's words times their columns' weights, summed modulo 2**64. Zeros add nothing."""
    if isinstance(block, np.ndarray):
        return np.einsum("nd,d->n", _words(block), weights.reshape(-1), dtype=np.uint64)
    sums = np.zeros(block.shape[0], np.uint64)
    words = _words(block.data).reshape(-1, weights.shape[1])
    for own, of_columns in zip(words.T, weights.T, strict=True):
        table = type(block)((own.astype(np.uint64), block.indices, block.indptr), block.shape)
        sums += table @ of_columns
    return sums


class Fingerprint:
    """Of rows that come in blocks, dense or CSR, and count as float32 or else as float64."""

    def __init__(self, n_columns: int, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(np.float32 if dtype == np.float32 else np.float64)
        words = np.arange(n_columns * self._dtype.itemsize // 4, dtype=np.uint64)
        self._weights = scramble(words).reshape(n_columns, -1) | np.uint64(1)
        self._n_rows = self._total = 0

    def add(self, block: Block, start: int) -> None:
        """`start` is the global index of its first row."""
        n = block.shape[0]
        is_whole = is_sparse(block)  # its parts would be copies
        for part in [slice(0, n)] if is_whole else spans(n, block.shape[1], _BLOCK_VALUES):
            rows = block if is_whole else block[part]
            sums = _row_sums(rows.astype(self._dtype, copy=False), self._weights)
            index = np.arange(start + part.start, start + part.stop, dtype=np.uint64)
            self._total += int(scramble(scramble(sums) + index).sum())
        self._n_rows += n

    def text(self, comm: Comm) -> str:
        """Collective."""
        counts, totals = zip(*comm.allgather((self._n_rows, self._total)), strict=True)
        text = f"{sum(counts)} {len(self._weights)} {sum(totals) % 2**64}"
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def fingerprint(rows: RowSource, start: int, comm: Comm, dtype: DTypeLike | None = None) -> str:
    """A digest of all ranks' values, their order and the shape."""
    found = Fingerprint(rows.shape[1], dtype or rows.dtype)
    for part, block in blocks(rows, comm):
        found.add(block, start + part.start)
    return found.text(comm)
