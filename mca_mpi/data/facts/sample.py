"""Evenly spaced rows of all ranks. Sparse ones stay sparse."""

from collections.abc import Iterator

import numpy as np

from mca_mpi.data.rows import (
    BLOCK_VALUES,
    Block,
    RowSource,
    agreeing,
    block_of,
    is_sparse,
    stacked,
)
from mca_mpi.parallel import Comm, spans


def spaced_indices(count: int, n_total: int) -> np.ndarray:
    """Up to `count` of all ranks' rows."""
    count = min(count, n_total)
    return np.arange(count) * n_total // max(count, 1)


def own_indices(indices: np.ndarray, start: int, n_rows: int) -> np.ndarray:
    """The local numbers of those global `indices` that this rank holds."""
    return indices[(indices >= start) & (indices < start + n_rows)] - start


def spaced_rows(
    rows: RowSource,
    start: int,
    n_total: int,
    count: int,
    comm: Comm,
    columns: np.ndarray | None = None,
) -> Block:
    """Collective. Up to `count` rows on every rank, with only these `columns` if any are named."""
    mine = own_indices(spaced_indices(count, n_total), start, rows.shape[0])
    with agreeing(rows, comm):
        if columns is None:
            own = block_of(rows, mine)
        else:
            parts = list(spans(len(mine), rows.shape[1], BLOCK_VALUES)) or [slice(0)]
            own = stacked([block_of(rows, mine[part])[:, columns] for part in parts])
    return stacked(comm.allgather(own))


def column_bands(sample: Block) -> Iterator[Block]:
    """A few columns at a time, so that work on very wide rows takes little memory."""
    by_column = sample.tocsc() if is_sparse(sample) else sample
    for part in spans(sample.shape[1], sample.shape[0], BLOCK_VALUES):
        yield by_column[:, part]
