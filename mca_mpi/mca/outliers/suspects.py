"""Outliers before there is a model: values far beyond their column's, unless they recur together.

A cause, however rare and strong, shows in several values at once and in several rows.
"""

import numpy as np
from scipy import sparse

from mca_mpi.data.facts.far import Bulk
from mca_mpi.data.rows import agreeing
from mca_mpi.mca.outliers.marks import WHOLE
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm, spans

_FEWEST_ROWS = 4
"""In which a pattern must recur."""
_OVER_CHANCE = 10
_ALIKE = 0.9  # a cosine
_MOST_PAIRS, _MOST_PATTERNS = 20_000_000, 512
_LENGTH = 4096  # of a pattern that is rounded to integers, whose products are exact


def first_marks(shard: Shard, comm: Comm) -> np.ndarray:
    """Collective."""
    far = shard.far(comm)
    return unrepeated(shard, far.rows, far.columns, comm)


def unrepeated(shard: Shard, rows: np.ndarray, columns: np.ndarray, comm: Comm) -> np.ndarray:
    """Collective. Marks for those of this rank's suspect values that belong to no pattern.

    A row that is full of them, or whose column is WHOLE, is judged as a whole.
    """
    if not comm.any(len(rows) > 0):
        return np.zeros((0, 2), np.int64)
    is_full = np.bincount(rows, minlength=shard.n_rows) > max(3, shard.n_features // 4)
    is_full[rows[columns == WHOLE]] = True
    rows, columns, full = rows[~is_full[rows]], columns[~is_full[rows]], np.flatnonzero(is_full)
    is_alone = ~_has_partner(shard, rows, columns, comm)
    wild = full[~_has_likes(shard, full, shard.far(comm).bulk, comm)]
    places = np.append(rows[is_alone], wild), np.append(columns[is_alone], [WHOLE] * len(wild))
    return gathered(shard, *places, comm)


def gathered(shard: Shard, rows: np.ndarray, columns: np.ndarray, comm: Comm) -> np.ndarray:
    """Collective. The marks of all ranks, from each one's local places."""
    marks = np.column_stack([rows + shard.start, columns]).astype(np.int64)
    return np.vstack(comm.allgather(marks[np.lexsort((columns, rows))]))


def _has_partner(shard: Shard, rows: np.ndarray, columns: np.ndarray, comm: Comm) -> np.ndarray:
    """Whether another suspect of the same row comes with it far more often than by chance."""
    own = sparse.csr_array((np.ones(len(rows), int), (rows, columns)), shard.rows.shape)
    sizes = np.diff(own.indptr).astype(int)
    stride = 1 + sum(comm.allgather(int((sizes * sizes).sum()))) // _MOST_PAIRS
    is_taken = (sizes > 0) & ((shard.start + np.arange(shard.n_rows)) % stride == 0)
    taken = sparse.vstack(comm.allgather(own[is_taken]), "csr")
    both = sparse.coo_array(taken.T @ taken)
    one, other = both.diagonal()[both.row], both.diagonal()[both.col]
    by_chance = one * other * (stride / shard.n_total)
    is_often = both.data >= np.maximum(
        _FEWEST_ROWS + _OVER_CHANCE * by_chance - 0.5, np.minimum(one, other) / 4
    )
    pairs = sparse.csr_array((is_often & (both.row != both.col), both.coords), both.shape, int)
    pairs.eliminate_zeros()
    partners = own.multiply(own @ pairs).tocoo()
    width = shard.n_features
    return np.isin(rows * width + columns, partners.row.astype(int) * width + partners.col)


def _has_likes(shard: Shard, rows: np.ndarray, bulk: Bulk, comm: Comm) -> np.ndarray:
    """Whether each of these rows is like some of the others.

    That must hold both where all that is flat is taken away, and where no column stands out.
    """

    def excesses(some: np.ndarray) -> np.ndarray:
        values = shard.rows[some].astype(float)
        # A dropped or saturated frame has no pattern of its own.
        is_flat = np.fmax.reduce(values, axis=1) == np.fmin.reduce(values, axis=1)
        beyond = np.nan_to_num(values - values.clip(bulk.low, bulk.high)) / bulk.width
        return beyond * ~is_flat[:, None]

    def patterns(beyond: np.ndarray) -> np.ndarray:
        both = np.array([beyond - beyond.mean(axis=1, keepdims=True), beyond / usual])
        lengths = np.sqrt(np.square(both).sum(axis=2, keepdims=True)) + 1e-300
        return np.rint(both / lengths * _LENGTH)

    stride = 1 + sum(comm.allgather(len(rows))) // _MOST_PATTERNS
    first, likes = -comm.sum_before(len(rows)) % stride, np.zeros(len(rows), int)
    with agreeing(shard.rows, comm):
        own = excesses(rows[first::stride])
    others = np.vstack(comm.allgather(own))
    usual = np.abs(others).sum(axis=0) / np.maximum(np.count_nonzero(others, axis=0), 1) + 1
    others = patterns(others).swapaxes(1, 2)
    with agreeing(shard.rows, comm):
        for part in spans(len(rows), shard.n_features):
            cosines = (patterns(excesses(rows[part])) @ others).min(axis=0) / _LENGTH**2
            likes[part] = (cosines > _ALIKE).sum(axis=1)
    return likes >= _FEWEST_ROWS
