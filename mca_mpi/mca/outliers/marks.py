"""Which values are outliers, and rows from which they are gone.

*Marks* are an int64 array (k, 2), sorted: a row's global index, and a column or WHOLE.
"""

from dataclasses import replace

import numpy as np

from mca_mpi.data.facts.far import blanked
from mca_mpi.data.facts.gather import of_all_ranks
from mca_mpi.data.rows import Ahead, Block, Index, Rows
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


class _Blanked(Rows):
    """Rows that get NaN at their local marks as they are read."""

    def __init__(self, source: Rows, marks: np.ndarray) -> None:
        self.source, self.shape = source, source.shape
        self.on_disk, self.n_stored = source.on_disk, source.n_stored
        self._rows, self._columns = np.ascontiguousarray(marks.T)

    def _places(self, index: Index) -> tuple[np.ndarray, np.ndarray]:
        numbers, width = self.numbers(index), self.shape[1]
        firsts = np.searchsorted(self._rows, numbers)
        counts = np.searchsorted(self._rows, numbers, "right") - firsts
        rows = np.arange(len(numbers)).repeat(counts)
        columns = self._columns[np.arange(len(rows)) + (firsts - counts.cumsum() + counts)[rows]]
        whole, is_single = rows[columns == WHOLE], columns != WHOLE
        return (
            np.append(rows[is_single], whole.repeat(width)),
            np.append(columns[is_single], np.tile(np.arange(width), len(whole))),
        )

    def read(self, index: Index, out: np.ndarray) -> np.ndarray:
        return blanked(self.source.read(index, out), *self._places(index))

    def block(self, index: Index) -> Block:
        return blanked(self.source.block(index), *self._places(index))


def without(shard: Shard, marks: np.ndarray, comm: Comm) -> Shard:
    """Collective. The same rows with NaN at the marks. They are neither copied nor read.

    So of their facts only two are new: each row's missing values, and the extremes. Those are mere
    bounds, since a marked value that is not far still counts.
    """
    if not len(marks):
        return shard
    own, far, width = own_marks(shard, marks), shard.far(comm), shard.n_features
    rows, columns = own.T
    whole, is_single = rows[columns == WHOLE], columns != WHOLE
    is_gone = np.isin(far.rows * width + far.columns, (rows * width + columns)[is_single])
    by_row = shard.facts.missing_by_row + np.bincount(rows, minlength=shard.n_rows)
    by_row[whole] = width
    facts = replace(
        shard.facts,
        extremes=of_all_ranks(far.extremes(~(is_gone | np.isin(far.rows, whole))), comm),
        missing_by_row=by_row,
    )
    source = shard.rows.source if isinstance(shard.rows, Ahead) else shard.rows
    return replace(Shard.of(_Blanked(source, own), comm, True, facts), pinned=shard.pinned)
