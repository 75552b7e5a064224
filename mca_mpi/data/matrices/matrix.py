"""One matrix, whatever its format: its shape on every rank, and each rank's own rows on demand."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mca_mpi.data.dataset import Notes
from mca_mpi.data.files import counted, reading, stamp
from mca_mpi.data.limits import shape_text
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

    def read_sparse(self, span: range, dtype: DTypeLike, missing: bool | None) -> CSR:
        assert isinstance(self.array, Sparse)
        with reading(self.name):
            rows = self.array.read(range(span.start - self.first, span.stop - self.first), dtype)
        for at in np.flatnonzero(np.isinf(rows.data) if missing else ~np.isfinite(rows.data))[:1]:
            row = int(np.searchsorted(rows.indptr, at, "right")) - 1
            raise self._not_finite(span[row], int(rows.indices[at]), rows.data[at], missing)
        return rows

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


def _with_own_names(matrix: Matrix, comm: Comm) -> Matrix:
    span = comm.share(matrix.shape[0])
    return replace(matrix, row_names=matrix.row_names and matrix.row_names[span.start : span.stop])


def _dealt_out(read: Callable[[], Matrix], comm: Comm) -> Matrix:
    """Rank 0 reads the matrix, and each rank gets its own rows."""
    if comm.size == 1:
        return read()
    whole: list[Any] = []

    def outline() -> Matrix:
        matrix = read()
        if isinstance(array := matrix.array, Dense):
            whole.append(array)
            return replace(matrix, array=Dense.of(np.empty(0, array.dtype.type)))
        with reading(matrix.name):
            whole.append(array.read(range(matrix.shape[0]), array.dtype.type))
        return replace(matrix, array=Sparse.of(whole[0][:0]))

    matrix = on_root(comm, outline)
    (n, *row), span = matrix.shape, comm.share(matrix.shape[0])
    shares = comm.gather(span)
    if isinstance(matrix.array, Sparse):
        rows = comm.scatter([whole[0][theirs.start : theirs.stop] for theirs in shares])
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
) -> Iterator[Matrix]:
    """Collective."""
    reader = reader_type(options)
    if (kind := on_root(comm, lambda: reader.format_of(path))) in _READ_WHOLE:
        matrix = _dealt_out(lambda: _read_whole(path, wanted, reader, missing), comm)
        yield _with_own_names(matrix, comm)
        return
    with ExitStack() as files:
        with together(comm):
            with reading(path):
                origin = Origin(path.absolute(), wanted, stamp(path), reader)
            name, array = files.enter_context(reader.open(path, wanted))
        if len(set(comm.allgather(array.shape))) > 1:
            raise InputError(f"the ranks see different files under the name {path}")
        matrix = _with_own_names(_of_array(name, array, options.transpose), comm)
        # Going back in a zip archive means unpacking it from its start.
        can_stay = isinstance(array, Dense) and kind != "npz"
        yield replace(matrix, origin=origin) if can_stay else matrix
