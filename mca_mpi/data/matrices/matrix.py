"""One matrix, whatever its format: its shape on every rank, and each rank's own rows on demand."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mca_mpi.data.dataset import Notes
from mca_mpi.data.files import counted, reading, stamp
from mca_mpi.data.limits import check_matrix_size, shape_text
from mca_mpi.data.matrices.arrays import TILE_VALUES, Array, Dense, Sparse
from mca_mpi.data.matrices.containers import container_format, open_array
from mca_mpi.data.names import are_mutation_types
from mca_mpi.data.options import MatrixOptions
from mca_mpi.data.rows import CSR
from mca_mpi.data.tables.cells import MISSING_HINT
from mca_mpi.data.tables.read import read_table
from mca_mpi.data.tables.workbook import read_sheet
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, on_root, spans, together

_READ_WHOLE = (None, "matlab", "mtx", "xlsx")  # they have no index to seek by
_ROW_COST = 16
"""What a row costs beside its stored values, counted in those."""


class Reader:
    """Tells a file's format, and opens an array in it with a data point a row."""

    def __init__(self, options: MatrixOptions) -> None:
        self.options = options

    def format_of(self, path: Path) -> str | None:
        return container_format(path)

    def open(self, path: Path, wanted: str | None) -> AbstractContextManager[tuple[str, Array]]:
        return open_array(path, wanted, self.options.transpose)


class Origin(NamedTuple):
    path: Path
    array: str | None
    stamp: tuple[int, ...] | None
    reader: Reader


@dataclass(frozen=True)
class Matrix(Notes):
    name: str
    shape: tuple[int, ...]
    array: Array
    transposed: bool
    span: range = range(0)
    """This rank's rows."""
    first: int = 0
    """The row at which `array` starts: one that was dealt out holds only this rank's rows."""
    origin: Origin | None = None
    """Where its rows can be read again later, if they can."""

    @property
    def n_columns(self) -> int:
        return math.prod(self.shape[1:])

    def fill(self, span: range, out: np.ndarray, missing: bool | None = None) -> None:
        """Read rows `span` into `out` (n, columns). They must be finite, or NaN if `missing`."""
        with reading(self.name):
            own = range(span.start - self.first, span.stop - self.first)
            self.array.fill(own, out.reshape(len(span), *self.shape[1:]))
        for part in spans(len(out), self.n_columns):
            if not (fine := ~np.isinf(out[part]) if missing else np.isfinite(out[part])).all():
                row, column = divmod(int(fine.argmin()), self.n_columns)
                raise self._not_finite(span[part][row], column, out[part][row, column], missing)

    def read_sparse(self, dtype: DTypeLike, missing: bool | None) -> Iterator[CSR]:
        """This rank's rows, in at least one piece. They are checked as in `fill`."""
        assert isinstance(self.array, Sparse)
        with reading(self.name):
            own = range(self.span.start - self.first, self.span.stop - self.first)
            pieces = self.array.pieces(own)
        for piece in pieces:
            with reading(self.name):
                rows = self.array.read(piece, dtype)
            values = rows.data
            for at in np.flatnonzero(np.isinf(values) if missing else ~np.isfinite(values))[:1]:
                row = self.first + piece[int(np.searchsorted(rows.indptr, at, "right")) - 1]
                raise self._not_finite(row, int(rows.indices[at]), values[at], missing)
            yield rows

    def _not_finite(
        self, row: int, column: int, value: np.floating, missing: bool | None
    ) -> InputError:
        if len(self.shape) > 2:
            pixel = ", ".join(str(at + 1) for at in np.unravel_index(column, self.shape[1:]))
            place = f"data point {row + 1}, pixel ({pixel})"
        else:
            row, column = (column, row) if self.transposed else (row, column)
            place = f"row {row + 1}, column {column + 1}"
        if np.isnan(value):
            what = "missing (NaN)" + MISSING_HINT * (missing is False)
        else:
            what = f"infinite, or too large for {value.dtype}"
        return InputError(f"{self.name}: the value at {place} (counting from 1) is {what}")


def _read_whole(path: Path, wanted: str | None, reader: Reader, missing: bool | None) -> Matrix:
    """A table, a workbook, or a MATLAB or Matrix Market file."""
    kind, options = container_format(path), reader.options
    if kind == "xlsx":
        table = read_sheet(path, wanted, options, missing)
    elif kind:
        with reader.open(path, wanted) as (name, array):
            return _of_array(name, array, options.transpose)
    elif wanted is not None:
        raise InputError(f"{path} is a table, with no named arrays: leave out ':{wanted}'")
    else:
        table = read_table(path, options, missing)
    is_catalogue = are_mutation_types(table.notes.row_names)
    turned = options.transpose or is_catalogue
    array, notes = Dense.of(table.values, column_major=turned), table.notes
    if turned:
        how = "a catalogue of mutations, with a sample a column" if is_catalogue else "transposed"
        notes = replace(notes.swapped(), summary=f"{notes.summary}; {how}")
    return Matrix(table.name, array.shape, array, turned, **vars(notes))


def _of_array(name: str, array: Array, transposed: bool) -> Matrix:
    shape = array.shape
    each = f" of {shape_text(shape[1:])} values" if len(shape) > 2 else ""
    summary = counted(shape[0], "row") + (each or f", {counted(shape[1], 'column')}")
    summary += ", sparse" * isinstance(array, Sparse) + ", transposed" * transposed
    notes = replace(array.notes, summary=summary + array.notes.summary)
    return Matrix(name, shape, replace(array, notes=Notes()), transposed, **vars(notes))


def _shares(matrix: Matrix, n_ranks: int, by_values: bool) -> list[range]:
    """Each rank's rows: as many as the others', or with as many stored values."""
    edges = [rank * matrix.shape[0] // n_ranks for rank in range(n_ranks + 1)]
    if by_values and n_ranks > 1 and isinstance(matrix.array, Sparse):
        check_matrix_size(matrix.name, matrix.shape, matrix.array.values.shape[0])
        with reading(matrix.name):
            before = np.append(0, np.cumsum(matrix.array.row_lengths() + _ROW_COST))
        edges = np.searchsorted(before, np.arange(n_ranks + 1) * before[-1] // n_ranks).tolist()
    return [range(*ends) for ends in pairwise(edges)]


def _with_span(matrix: Matrix, span: range) -> Matrix:
    names = matrix.row_names and matrix.row_names[span.start : span.stop]
    return replace(matrix, span=span, row_names=names)


def _dealt_out(read: Callable[[], Matrix], comm: Comm, by_values: bool) -> Matrix:
    """Rank 0 reads the matrix, and each rank gets its own rows."""
    if comm.size == 1:
        return _with_span(matrix := read(), range(matrix.shape[0]))
    whole: list[Any] = []

    def outline() -> tuple[Matrix, list[range]]:
        shares = _shares(matrix := read(), comm.size, by_values)
        if isinstance(array := matrix.array, Dense):
            whole.append(array)
            return replace(matrix, array=Dense.of(np.empty(0, array.dtype.type))), shares
        with reading(matrix.name):
            whole.append(array.read(range(matrix.shape[0]), array.dtype.type))
        return replace(matrix, array=Sparse.of(whole[0][:0])), shares

    matrix, shares = on_root(comm, outline)
    (n, *row), matrix = matrix.shape, _with_span(matrix, span := shares[comm.rank])
    if isinstance(matrix.array, Sparse):
        rows = comm.scatter([it[theirs.start : theirs.stop] for it in whole for theirs in shares])
        return replace(matrix, array=Sparse.of(rows), first=span.start)
    dtype = matrix.array.dtype
    mine = np.empty((len(span), *row), dtype)
    for part in spans(n if matrix.n_columns else 0, matrix.n_columns, TILE_VALUES):
        blocks = []
        if whole:
            whole[0].fill(range(n)[part], block := np.empty((part.stop - part.start, *row), dtype))
            blocks = np.split(block, [max(0, theirs.start - part.start) for theirs in shares[1:]])
        rows = comm.scatter(blocks)
        mine[max(0, part.start - span.start) :][: len(rows)] = rows
    return replace(matrix, array=Dense.of(mine), first=span.start)


@contextmanager
def open_matrix(
    path: Path,
    wanted: str | None,
    options: MatrixOptions,
    comm: Comm,
    missing: bool | None = None,
    reader_type: type[Reader] = Reader,
    by_values: bool = False,
) -> Iterator[Matrix]:
    """Collective. With `by_values`, the ranks get equal shares of a sparse matrix's values."""
    reader = reader_type(options)
    if (kind := on_root(comm, lambda: reader.format_of(path))) in _READ_WHOLE:
        yield _dealt_out(lambda: _read_whole(path, wanted, reader, missing), comm, by_values)
        return
    with ExitStack() as files:
        with together(comm):
            with reading(path):
                origin = Origin(path.absolute(), wanted, stamp(path), reader)
            name, array = files.enter_context(reader.open(path, wanted))
        if len(set(comm.allgather(array.shape))) > 1:
            raise InputError(f"the ranks see different files under the name {path}")
        matrix = _of_array(name, array, options.transpose)
        shares = on_root(comm, lambda: _shares(matrix, comm.size, by_values))
        matrix = _with_span(matrix, shares[comm.rank])
        # Going back in a zip archive means unpacking it from its start.
        can_stay = isinstance(array, Dense) and kind != "npz"
        yield replace(matrix, origin=origin) if can_stay else matrix
