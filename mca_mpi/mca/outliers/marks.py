"""Which values are outliers, and rows from which they are gone.

*Marks* are an int64 array (k, 2), sorted: a row's global index, and a column or WHOLE.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from mca_mpi.data.rows import Ahead, Compressed, Derived, Index
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm

WHOLE = -1


def counted(marks: np.ndarray) -> tuple[int, int]:
    """The single values, and the whole rows."""
    n_rows = int((marks[:, 1] == WHOLE).sum())
    return len(marks) - n_rows, n_rows


def as_mask(marks: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    mask, (rows, columns) = np.zeros(shape, bool), marks.T
    mask[rows, columns] = mask[rows[columns == WHOLE]] = True
    return mask


def own_marks(shard: Shard, marks: np.ndarray) -> np.ndarray:
    """Those of this rank's rows, by their local indices."""
    first, stop = np.searchsorted(marks[:, 0], [shard.start, shard.start + shard.n_rows])
    return marks[first:stop] - [shard.start, 0]


def without(shard: Shard, marks: np.ndarray, comm: Comm) -> Shard:
    """Collective. The same rows with NaN at the marks. Dense rows are not copied."""
    if not len(marks):
        return shard
    rows, columns = own_marks(shard, marks).T
    source = shard.rows.source if isinstance(shard.rows, Ahead) else shard.rows
    if isinstance(source, Compressed):
        whole, is_single = rows[columns == WHOLE], columns != WHOLE
        places = (
            np.append(rows[is_single], whole.repeat(shard.n_features)),
            np.append(columns[is_single], np.tile(np.arange(shard.n_features), len(whole))),
        )
        gone = sparse.csr_array((np.full(len(places[0]), np.nan, "f4"), places), source.shape)
        return replace(Shard.of(source.values + gone, comm, True), pinned=shard.pinned)

    def blank(block: np.ndarray, index: Index) -> np.ndarray:
        numbers = source.numbers(index)
        firsts = np.searchsorted(rows, numbers)
        counts = np.searchsorted(rows, numbers, "right") - firsts
        if not counts.any():
            return block
        block, places = block.copy(), np.arange(len(block)).repeat(counts)
        hit = columns[np.arange(len(places)) + (firsts - counts.cumsum() + counts)[places]]
        block[places, hit] = block[places[hit == WHOLE]] = np.nan
        return block

    blanked = Derived(source, blank, shard.n_features, np.float32)
    return replace(Shard.of(blanked, comm, True), pinned=shard.pinned)
