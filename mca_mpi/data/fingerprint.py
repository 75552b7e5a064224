"""A digest of a sharded matrix that does not depend on the sharding.

It tells data sets apart that differ by accident. It is no defence against a forger.
"""

import hashlib
from typing import Any

import numpy as np

from mca_mpi.data.sampling import scramble
from mca_mpi.parallel.comm import Comm

_BLOCK_VALUES = 1 << 16


def _words(values: np.ndarray) -> np.ndarray:
    """The 32-bit words of floats: with 64 bits, two flipped signs would cancel in a sum."""
    return np.ascontiguousarray(values + 0.0).view(np.uint32)  # -0.0 + 0.0 is 0.0


def _row_sums(block: Any, weights: np.ndarray) -> np.ndarray:
    """Each row's words times their columns' weights, summed modulo 2**64. Zeros add nothing."""
    if isinstance(block, np.ndarray):
        return np.einsum("nd,d->n", _words(block), weights.reshape(-1), dtype=np.uint64)
    words = _words(block.data).reshape(-1, weights.shape[1])
    running = np.zeros(len(words) + 1, np.uint64)
    np.cumsum((words * weights[block.indices]).sum(axis=1), out=running[1:])
    return np.diff(running[block.indptr])


def fingerprint(rows: Any, start: int, comm: Comm) -> str:
    """A digest of all ranks' values, their order and the shape. `rows` is dense or CSR."""
    if rows.dtype not in (np.float32, np.float64):
        rows = rows.astype(np.float64)
    n_rows, n_columns = rows.shape
    n_words = n_columns * rows.dtype.itemsize // 4
    weights = scramble(np.arange(n_words, dtype=np.uint64)).reshape(n_columns, -1) | np.uint64(1)
    step = max(1, 16 * _BLOCK_VALUES * n_rows // max(1, rows.size))
    if isinstance(rows, np.ndarray):
        step = max(1, _BLOCK_VALUES // n_columns)  # stays in the cache
    total = 0
    for first in range(0, n_rows, step):
        sums = _row_sums(rows[first : first + step], weights)
        index = np.arange(start + first, start + first + len(sums), dtype=np.uint64)
        total += int(scramble(scramble(sums) + index).sum())
    counts, totals = zip(*comm.allgather((n_rows, total)), strict=True)
    text = f"{sum(counts)} {n_columns} {sum(totals) % 2**64}"
    return hashlib.sha256(text.encode()).hexdigest()[:16]
