"""One rank's part of a data set, and what is known about the whole."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from mca_mpi.data.facts.gather import Facts, gather
from mca_mpi.parallel import Comm


def guessed_square(n_features: int) -> tuple[int, int] | None:
    """The picture that unnamed rows of this length are taken for."""
    side = math.isqrt(n_features)
    return (side, side) if side * side == n_features and side >= 4 else None


class Demand(NamedTuple):
    """The rows that a reader is about to take room for."""

    n_total: int
    n_features: int
    n_bytes: int
    """Of this rank's rows, in the form that they would be held in."""
    may_stay: bool = False
    """Whether they can be read again whenever they are needed."""
    n_stored: int | None = None
    """About how many values this rank holds, if they are sparse."""


Reserve = Callable[[Demand], bool]
"""Collective. Whether to hold the rows in memory; an InputError if there is no way to go on."""


@dataclass(frozen=True)
class Layout:
    """How a row is drawn.

    Parameters
    ----------
    shape : (int, int), optional
        The picture's height and width. Without it, a row is drawn as a vector.
    on_off : bool
        Whether a row is an ON half and an OFF half, whose difference is drawn.
    rows : "frames" or "pixels", optional
        What the rows are, if the data is a movie or a cube.
    scene : (int, int), optional
        The height and width of the picture that rows of pixels make up, line by line.
    """

    shape: tuple[int, int] | None = None
    on_off: bool = False
    rows: str | None = None
    scene: tuple[int, int] | None = None

    def recombine(self, rows: np.ndarray) -> np.ndarray:
        """Rows (n, D) as signed pictures (n, height, width), or as vectors if there is no shape."""
        if self.on_off:
            half = rows.shape[1] // 2
            rows = rows[:, :half] - rows[:, half:]
        return rows if self.shape is None else rows.reshape(len(rows), *self.shape)


@dataclass(frozen=True)
class Description:
    """What a model remembers of its data. The same on every rank.

    Parameters
    ----------
    layout : Layout
        How a row is drawn.
    preprocessing : dict, optional
        `Preprocessing.to_options()` of the steps that made the rows; None if used as they were.
    feature_names : tuple of str, optional
        A name for each column.
    normalisation : dict, optional
        The `library_size` and `log1p` that were applied to counts, if any were.
    """

    layout: Layout = field(default_factory=Layout)
    preprocessing: dict[str, Any] | None = None
    feature_names: tuple[str, ...] | None = None
    normalisation: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Notes:
    """What a file says of a matrix beside its values, and what its reader found."""

    row_names: tuple[str, ...] | None = None
    feature_names: tuple[str, ...] | None = None
    summary: str = ""
    warnings: tuple[str, ...] = ()
    column_warnings: tuple[str, ...] = ()
    """Those that matter only to a caller who takes every column for data."""
    column_ids: tuple[str, ...] = ()
    """Of a table: what `--ignore-columns` calls each of its columns of data."""
    is_logged: bool = False
    """Whether the file says that log1p was taken."""
    scene: tuple[int, int] | None = None
    """As in `Layout`."""

    def swapped(self) -> Self:
        """Those of the transposed matrix."""
        summary = self.summary.replace("a cell a row", "a cell a column")
        rows, features = self.feature_names, self.row_names
        return replace(self, row_names=rows, feature_names=features, summary=summary)


@dataclass(frozen=True)
class Truth:
    """The causes that generated synthetic data."""

    weights: np.ndarray
    """(generators, D), laid out like the data."""
    sigma: float
    pi: float
    shapes: np.ndarray | None = None
    """(generators, 2): nx and ny, where the generators are Gabors."""


@dataclass(frozen=True)
class Origins:
    """Where this rank's patches come from."""

    image_names: tuple[str, ...]
    """Of all images, the same on every rank."""
    image: np.ndarray
    """(n,): an index into `image_names`."""
    position: np.ndarray
    """(n, 2): the row and column of the patch's first pixel in the upright image, from 0."""
    gain: np.ndarray
    """(n,): the factor by which the patch was scaled."""


@dataclass(frozen=True)
class Dataset:
    """Rows `start` to `start + n` of `n_total`, which the ranks hold in their order."""

    rows: Any
    """(n, D), finite but for NaN where that was allowed. n may be 0. A C-contiguous array; or, if
    the request was `compact`, perhaps a CSR array or `Rows`."""
    start: int
    n_total: int
    description: Description = field(default_factory=Description)
    row_names: tuple[str, ...] | None = None
    """Of this rank's rows."""
    truth: Truth | None = None
    summary: str = ""
    """One line that says what was read."""
    warnings: tuple[str, ...] = ()
    origins: Origins | None = None
    """Where patches were cut from images."""
    precision: float = float(np.finfo(np.float32).eps)
    """The relative rounding of the values in the input, which may be coarser than in `rows`."""
    facts: Facts | None = None
    """Of `rows`, if they have been gathered. Whoever changes the rows must drop them."""

    def known(self, comm: Comm, outliers: bool = False, dtype: DTypeLike | None = None) -> Facts:
        """Collective. The `facts`, or else new ones, as `gather` finds them."""
        return self.facts or gather(self.rows, self.start, self.n_total, comm, outliers, dtype)


def precision_of(dtype: object) -> float:
    """Of values of this type, once they are float64."""
    size = getattr(dtype, "itemsize", 8) if getattr(dtype, "kind", "") == "f" else 8
    return float(np.finfo(f"f{min(size, 8)}").eps)
