"""One matrix, whatever its format: its shape on every rank, and each rank's own rows on demand."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.containers import container_format, open_array
from mca_mpi.data.formats.arrays import TILE_VALUES, Dense, Sparse
from mca_mpi.data.limits import shape_text
from mca_mpi.data.options import DataOptions
from mca_mpi.data.reading import counted, reading
from mca_mpi.data.table.read import read_table
from mca_mpi.errors import InputError
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root, together


@dataclass(frozen=True)
class Matrix:
    name: str
    shape: tuple[int, ...]
    array: Dense | Sparse
    first: int
    """The row at which `array` starts: a table's holds only this rank's rows."""
    transposed: bool
    summary: str
    feature_names: tuple[str, ...] | None = None
    row_names: tuple[str, ...] | None = None
    warnings: tuple[str, ...] = ()

    @property
    def n_columns(self) -> int:
        return math.prod(self.shape[1:])

    def fill(self, span: range, out: np.ndarray) -> None:
        """Read rows `span` into `out` (n, columns). Raises on a value that is not finite."""
        with reading(self.name):
            own = range(span.start - self.first, span.stop - self.first)
            self.array.fill(own, out.reshape(len(span), *self.shape[1:]))
        step = max(1, TILE_VALUES // self.n_columns)
        for start in range(0, len(out), step):
            finite = np.isfinite(out[start : start + step])
            if not finite.all():
                row, column = divmod(int(finite.argmin()), self.n_columns)
                raise self._not_finite(span[start + row], column, out[start + row, column])

    def read_sparse(self, span: range, dtype: Any) -> Any:
        assert isinstance(self.array, Sparse)
        with reading(self.name):
            rows = self.array.read(span, dtype)
        for at in np.flatnonzero(~np.isfinite(rows.data))[:1]:
            row = int(np.searchsorted(rows.indptr, at, "right")) - 1
            raise self._not_finite(span[row], int(rows.indices[at]), rows.data[at])
        return rows

    def _not_finite(self, row: int, column: int, value: np.floating) -> InputError:
        if len(self.shape) > 2:
            pixel = ", ".join(str(at + 1) for at in np.unravel_index(column, self.shape[1:]))
            place = f"data point {row + 1}, pixel ({pixel})"
        else:
            row, column = (column, row) if self.transposed else (row, column)
            place = f"row {row + 1}, column {column + 1}"
        what = "missing (NaN)" if np.isnan(value) else f"infinite, or too large for {value.dtype}"
        return InputError(f"{self.name}: the value at {place} (counting from 1) is {what}")


def _from_table(path: Path, options: DataOptions, comm: Comm) -> Matrix:
    """Text has no index to seek by, so rank 0 parses it and deals the rows out."""
    values = np.empty((0, 0))

    def parse() -> Any:
        nonlocal values
        values, labels = read_table(path, options)
        if options.transpose:
            values = values.T
        return values.shape, labels

    shape, labels = on_root(comm, parse)
    span = comm.share(shape[0])
    if comm.size > 1:
        mine = np.empty((len(span), shape[1]))
        step = max(1, TILE_VALUES // shape[1])
        for start in range(0, shape[0], step):
            block = np.empty((min(step, shape[0] - start), shape[1]))
            if comm.is_root:
                block[:] = values[start : start + step]
            comm.broadcast_array(block)
            low, high = max(start, span.start), min(start + step, span.stop)
            if low < high:
                mine[low - span.start : high - span.start] = block[low - start : high - start]
        values = mine
    features, rows = (labels.columns, labels.rows)[:: -1 if options.transpose else 1]
    return Matrix(
        str(path),
        shape,
        Dense.of(values),
        span.start,
        options.transpose,
        labels.summary + "; transposed" * options.transpose,
        features,
        rows and rows[span.start : span.stop],
        labels.warnings,
    )


@contextmanager
def open_matrix(
    path: Path, wanted: str | None, options: DataOptions, comm: Comm
) -> Iterator[Matrix]:
    """Collective."""
    if on_root(comm, lambda: container_format(path)) is None:
        if wanted is not None:
            raise InputError(f"{path} is a table, with no named arrays: leave out ':{wanted}'")
        yield _from_table(path, options, comm)
        return
    with ExitStack() as files:
        with together(comm):
            name, array = files.enter_context(open_array(path, wanted, options.transpose))
        shapes = comm.allgather(array.shape)
        if len(set(shapes)) > 1:
            raise InputError(f"the ranks see different files under the name {path}")
        shape = array.shape
        each = f" of {shape_text(shape[1:])} values" if len(shape) > 2 else ""
        summary = counted(shape[0], "row") + (each or f", {counted(shape[1], 'column')}")
        summary += ", sparse" * isinstance(array, Sparse) + ", transposed" * options.transpose
        yield Matrix(name, shape, array, 0, options.transpose, summary)
