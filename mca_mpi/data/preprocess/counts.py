"""Library-size normalisation and log1p. Both leave zeros alone, so a sparse matrix stays sparse."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mca_mpi.data.options import Normalisation
from mca_mpi.data.rows import (
    CSR,
    Block,
    Compressed,
    Derived,
    Rows,
    RowSource,
    blocks,
    canonical,
    changed,
    is_sparse,
)
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, together


class Normalised(NamedTuple):
    rows: RowSource
    steps: Normalisation
    """With the total that "median" found."""
    warnings: list[str]


def _stored(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The values of an array or a CSR array, flat, and the row of each."""
    n, width = block.shape
    if is_sparse(block):
        return block.data, np.repeat(np.arange(n), np.diff(block.indptr))
    return block.reshape(-1), np.repeat(np.arange(n), width)


def _apply(steps: Normalisation, values: np.ndarray, totals: np.ndarray) -> np.ndarray:
    exact = values.astype(np.float64)
    exact = exact / totals * steps.library_size if steps.library_size else exact
    return np.log1p(exact) if steps.log1p else exact


def _applied(
    rows: RowSource, steps: Normalisation, totals: np.ndarray, dtype: DTypeLike
) -> RowSource:
    if isinstance(rows, Compressed):
        return changed(rows, lambda block, part: _applied(block, steps, totals[part], dtype))
    if is_sparse(rows):
        for part, block in blocks(rows):
            values, row = _stored(block)
            first = rows.indptr[part.start]
            rows.data[first : first + len(values)] = _apply(steps, values, totals[part][row])
    elif isinstance(rows, Rows) or rows.dtype != dtype:
        width = rows.shape[1]
        return Derived(rows, lambda it, at: _apply(steps, it, totals[at, None]), width, dtype)
    else:
        for part, block in blocks(rows):
            block[:] = _apply(steps, block, totals[part, None])
    return rows


def normalise(
    rows: RowSource,
    steps: Normalisation,
    name: str,
    comm: Comm,
    start: int = 0,
    dtype: DTypeLike | None = None,
    is_logged: bool = False,
) -> Normalised:
    """Collective. The rows come back as `dtype`.

    A CSR array, or an array of that type, is changed in place. Other dense rows are changed as
    they are read.
    """
    totals, fractional = np.zeros(rows.shape[0]), False
    with together(comm):
        for part, block in blocks(rows):
            values, row = _stored(block)
            for at in np.flatnonzero(values < 0)[:1]:
                raise InputError(
                    f"{name} has {values[at]:g} in row {start + part.start + row[at] + 1} "
                    "(counting from 1), but --library-size and --log1p are for counts"
                )
            # It adds in order, so that the bits are the same dense or sparse, and on any rank.
            totals[part] = np.bincount(row, values, block.shape[0])
            fractional = fractional or bool((values > np.floor(values)).any())
        if is_logged and fractional:  # the mark stays in a file whose counts were put back
            raise InputError(
                f"{name} is logged already, as its uns/log1p says, but --library-size and --log1p "
                "are for counts: leave them out, or name the counts, as in FILE:LAYER"
            )
        if steps.library_size and np.isnan(totals).any():
            raise InputError(f"{name}: a row with missing values has no --library-size")
    warnings = []
    if steps.library_size:
        if n_empty := sum(comm.allgather(int((totals == 0).sum()))):
            warnings.append(f"{n_empty:,} row(s) of {name} hold no count, and stay zero")
        if any(comm.allgather(fractional)):
            warnings.append(f"{name} holds fractions, and so may be normalised already")
    if steps.library_size == "median":
        sizes = np.concatenate(comm.allgather(totals[totals > 0]))
        steps = replace(steps, library_size=float(np.median(sizes)) if len(sizes) else 1.0)
    totals[totals == 0] = 1
    return Normalised(_applied(rows, steps, totals, dtype or rows.dtype), steps, warnings)


def normalise_counts(counts: "ArrayLike | CSR", stored: Mapping[str, object] | None) -> Block:
    """Apply the normalisation that a result stores to new counts.

    Parameters
    ----------
    counts : array-like or sparse matrix of shape (n, D)
        They are not changed.
    stored : dict or None
        A `Description.normalisation`, such as `{"library_size": 1e4, "log1p": True}`.

    Returns
    -------
    ndarray or CSR matrix of shape (n, D)
        In float32 if the counts are, and otherwise in float64.
    """
    dtype = np.float32 if getattr(counts, "dtype", None) == np.float32 else np.float64
    if hasattr(counts, "tocsr"):
        rows = type(counts.tocsr())(canonical(counts), dtype=dtype, copy=True)
    else:
        rows = np.array(counts, dtype, order="C")
    if stored:
        normalise(rows, Normalisation.from_options(stored), "X", Comm())
    return rows
