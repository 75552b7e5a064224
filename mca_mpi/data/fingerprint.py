"""A digest of a sharded matrix that does not depend on the sharding.

It tells data sets apart that differ by accident. It is no defence against a forger.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from mca_mpi.data.draws import scramble
from mca_mpi.data.rows import blocks
from mca_mpi.parallel import Comm, spans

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


def _pieces(rows: Any) -> Iterator[tuple[slice, Any]]:
    for part in spans(rows.shape[0], rows.size // max(1, rows.shape[0]), _BLOCK_VALUES):
        yield part, rows[part] if rows.dtype == np.float32 else rows[part].astype(float, copy=False)


def fingerprint(rows: Any, start: int, comm: Comm) -> str:
    """A digest of all ranks' values, their order and the shape: `Rows`, an array or CSR."""
    n_rows, n_columns = rows.shape
    n_words = n_columns * (1 if getattr(rows, "dtype", np.float32) == np.float32 else 2)
    weights = scramble(np.arange(n_words, dtype=np.uint64)).reshape(n_columns, -1) | np.uint64(1)
    total = 0
    for part, block in blocks(rows) if hasattr(rows, "read") else _pieces(rows):
        sums = _row_sums(block, weights)
        index = np.arange(start + part.start, start + part.start + len(sums), dtype=np.uint64)
        total += int(scramble(scramble(sums) + index).sum())
    counts, totals = zip(*comm.allgather((n_rows, total)), strict=True)
    text = f"{sum(counts)} {n_columns} {sum(totals) % 2**64}"
    return hashlib.sha256(text.encode()).hexdigest()[:16]
