"""A rank's rows, however they are held. Learning and inference see only `Rows`."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, Union

import numpy as np
from numpy.typing import DTypeLike

from mca_mpi.parallel import Comm, spans, together

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray, spmatrix

CSR: TypeAlias = "csr_array"
Block: TypeAlias = Union[np.ndarray, "csr_array"]
RowSource: TypeAlias = Union[np.ndarray, "csr_array", "Rows"]
"""A rank's rows, in any of the forms in which they are held."""
Index = slice | np.ndarray
BLOCK_VALUES = 1 << 20
ALONE = Comm()
_BLOCKS_AHEAD = 2


class Rows(ABC):
    """Rows that are made dense only as they are read. Indexed like an array, by row."""

    shape: tuple[int, ...]
    """(n, D); n may be 0."""
    dtype: np.dtype = np.dtype(np.float32)
    on_disk = False
    """The same on all ranks. If so, reading may raise an InputError."""
    source: Any = None
    """The rows or the array that these are made from."""
    n_stored: int | None = None
    """About how many values they hold, if they are sparse."""

    @abstractmethod
    def read(self, index: Index, out: np.ndarray) -> np.ndarray:
        """The rows at `index`, not to be changed: `out`, filled, or another array.

        `out` has their shape and type. Several threads may call this at once.
        """

    def block(self, index: Index) -> Block:
        """The rows at `index`: a CSR array if they are sparse, and else an array."""
        return self[index]

    @property
    def seeks_rows(self) -> bool:
        """Whether a row can be read without its neighbours."""
        return not isinstance(self.source, Rows) or self.source.seeks_rows

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Index) -> np.ndarray:
        if not isinstance(index, slice) and index.dtype == bool:
            index = np.flatnonzero(index)
        return self.read(index, np.empty((len(self.numbers(index)), self.shape[1]), self.dtype))

    def numbers(self, index: Index) -> np.ndarray:
        return np.arange(*index.indices(len(self))) if isinstance(index, slice) else index


class InMemory(Rows):
    """An array or a memory map, of any type and order."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.shape = values, values.shape

    def read(self, index: Index, out: np.ndarray) -> np.ndarray:
        if (found := self.values[index]).dtype == self.dtype and found.strides[1] == 4:
            return found
        with np.errstate(over="ignore"):  # whoever checks the rows reports infinities
            out[:] = found
        return out


class SparseRows(Rows):
    @abstractmethod
    def block(self, index: Index) -> CSR: ...

    def read(self, index: Index, out: np.ndarray) -> np.ndarray:
        return self.block(index).toarray(out=out)


class Compressed(SparseRows):
    """The rows of some float32 CSR arrays, one below the other.

    With `narrow`, each is copied into the fewest bytes that hold it exactly: three a value for
    usual counts, where a CSR array takes eight.
    """

    def __init__(self, pieces: Iterable[CSR], narrow: bool = True) -> None:
        self._values, self._columns, lengths = list[np.ndarray](), list[np.ndarray](), []
        for piece in pieces:
            values, columns, width = piece.data, piece.indices, piece.shape[1]
            self._values.append(_narrowed(values) if narrow else values)
            self._columns.append(columns.astype(column_type(width)) if narrow else columns)
            lengths.append(np.diff(piece.indptr))
        self._first_rows = np.cumsum([0, *map(len, lengths)])
        self._starts = np.concatenate([[0], *lengths]).cumsum(dtype=np.int64)
        self.shape, self.n_stored = (len(self._starts) - 1, width), int(self._starts[-1])
        self.nbytes = sum(it.nbytes for it in (*self._values, *self._columns, self._starts))

    def block(self, index: Index) -> CSR:
        from scipy import sparse

        rows = self.numbers(index)
        if not len(rows):
            return sparse.csr_array((0, self.shape[1]), dtype=np.float32)
        pieces = np.searchsorted(self._first_rows, rows, "right") - 1
        begins, ends = self._starts[[rows, rows + 1]] - self._starts[self._first_rows[pieces]]
        # Rows that follow one another in a piece are copied at once.
        lasts = np.flatnonzero((ends[:-1] != begins[1:]) | (pieces[:-1] != pieces[1:]))
        firsts, lasts = np.append(0, lasts + 1), np.append(lasts, -1)
        runs = np.column_stack([pieces[firsts], begins[firsts], ends[lasts]]).tolist()
        starts = np.append(0, (ends - begins).cumsum())
        index_type = np.int32 if starts[-1] < 2**31 else np.int64
        values, columns = (
            np.concatenate([arrays[piece][begin:end] for piece, begin, end in runs], dtype=dtype)
            for arrays, dtype in ((self._values, np.float32), (self._columns, index_type))
        )
        shape = len(rows), self.shape[1]
        return sparse.csr_array((values, columns, starts.astype(index_type)), shape)


def column_type(width: int) -> np.dtype:
    return np.dtype(np.uint16 if width <= 1 << 16 else np.int32)


def _narrowed(values: np.ndarray) -> np.ndarray:
    for dtype in (np.uint8, np.uint16):
        with np.errstate(invalid="ignore"):
            if np.array_equal(whole := values.astype(dtype), values):
                return whole
    return values


class Subset(Rows):
    def __init__(self, source: Rows | np.ndarray, kept: np.ndarray) -> None:
        self.source, self.kept, self.shape = source, kept, (len(kept), source.shape[1])
        self.dtype, self.on_disk = source.dtype, is_on_disk(source)
        if (count := n_stored(source)) is not None:
            self.n_stored = count * len(kept) // max(1, len(source))

    def read(self, index: Index, out: np.ndarray) -> np.ndarray:
        which, source = self.kept[index], self.source
        return source.read(which, out) if isinstance(source, Rows) else source[which]

    def block(self, index: Index) -> Block:
        return block_of(self.source, self.kept[index])


class Derived(Rows):
    """`make(block, index)` of the source's rows, each time that they are read."""

    def __init__(
        self, source: RowSource, make: Callable[..., np.ndarray], width: int, dtype: DTypeLike
    ) -> None:
        self.source, self.make, self.shape = source, make, (len(source), width)
        self.dtype, self.on_disk = np.dtype(dtype), is_on_disk(source)

    def read(self, index: Index, out: np.ndarray) -> np.ndarray:
        out[:] = self.make(self.source[index], index)
        return out


class Ahead(Rows):
    """While the caller works on a slice of the rows, threads read the slices that follow."""

    on_disk = True

    def __init__(self, source: Rows) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype
        self._depth = _BLOCKS_AHEAD if source.seeks_rows else 1  # windows are decoded in order
        self._readers, self._lock = ThreadPoolExecutor(self._depth), threading.Lock()
        self._length = 0
        self._coming: dict[range, Future[np.ndarray]] = {}

    def read(self, index: Index, out: np.ndarray) -> np.ndarray:
        if not isinstance(index, slice) or not (wanted := range(len(self))[index]):
            return self.source.read(index, out)
        with self._lock:
            mine = self._coming.pop(wanted, None)
            if mine and mine.cancel():  # the readers are behind, so that waiting would be slower
                mine = None
            is_last = wanted[-1] + wanted.step >= len(self)  # of its sweep, and so perhaps short
            self._length = max(self._length, len(wanted) + 1) if is_last else len(wanted)
            for _ in range(self._depth):
                if not (wanted := self._following(wanted)):
                    break
                if wanted not in self._coming:
                    part = slice(wanted.start, wanted.stop, wanted.step)
                    self._coming[wanted] = self._readers.submit(self.source.__getitem__, part)
            while len(self._coming) > self._depth + 1:
                self._coming.pop(next(iter(self._coming))).cancel()
        return mine.result() if mine else self.source.read(index, out)

    def _following(self, rows: range) -> range:
        """After a sweep of every k-th row comes the one that starts a row later."""
        start, step = rows[-1] + rows.step, rows.step
        if start >= len(self) and step > 1:
            start = (start + 1) % step
        return range(start, len(self), step)[: self._length]


def is_sparse(rows: object) -> TypeGuard[CSR]:
    return hasattr(rows, "indptr")


def n_stored(rows: RowSource) -> int | None:
    """About how many values sparse rows hold, in whatever form. None if they are dense."""
    return rows.nnz if is_sparse(rows) else getattr(rows, "n_stored", None)


def canonical(matrix: "sparray | spmatrix", dtype: DTypeLike | None = None) -> CSR:
    """A sparse matrix as a CSR array with sorted, distinct places. The original is not changed.

    Repeated entries are summed as floats, since SciPy would let small integers wrap.
    """
    from scipy import sparse

    if not getattr(matrix, "has_canonical_format", True):
        places = matrix.tocoo()
        values = places.data.astype(np.result_type(places.dtype, 1.0))
        matrix = sparse.coo_array((values, places.coords), places.shape)
    return sparse.csr_array(matrix, dtype=dtype)


def is_on_disk(rows: RowSource) -> bool:
    return isinstance(rows, Rows) and rows.on_disk


def as_rows(rows: RowSource) -> Rows:
    if not isinstance(rows, Rows):
        return Compressed([rows], narrow=False) if is_sparse(rows) else InMemory(rows)
    return Ahead(rows) if rows.on_disk and not isinstance(rows, Ahead) else rows


def subset(rows: RowSource, mask: np.ndarray) -> RowSource:
    """The rows that `mask` selects. Only those of a CSR array are copied."""
    return rows[mask] if is_sparse(rows) else Subset(rows, np.flatnonzero(mask))


def dense(rows: RowSource) -> np.ndarray:
    """The rows as an array, which may share their memory."""
    if is_sparse(rows):
        return rows.toarray()
    return rows[:] if isinstance(rows, Rows) else rows


def agreeing(rows: RowSource, comm: Comm) -> AbstractContextManager[None]:
    """Collective. For local work on the rows: if their file fails one rank, all hear of it."""
    return together(comm) if is_on_disk(rows) else nullcontext()


def block_of(rows: RowSource, index: Index) -> Block:
    return rows.block(index) if isinstance(rows, Rows) else rows[index]


def stacked(parts: Sequence[Block]) -> Block:
    """A CSR array, if any part is one."""
    if len(parts) == 1:
        return parts[0]
    if not any(map(is_sparse, parts)):
        return np.vstack(parts)
    from scipy import sparse

    return sparse.vstack(list(map(sparse.csr_array, parts)), "csr")


def blocks(rows: RowSource, comm: Comm = ALONE, step: int = 0) -> Iterator[tuple[slice, Any]]:
    """All the rows, `step` or a few at a time. Sparse ones come as CSR arrays.

    With `comm`, every rank must run the loop to its end, and its body must hold no collective.
    """
    (n, width), count = rows.shape, n_stored(rows)
    width = width if count is None else count // max(1, n)
    source = as_rows(rows) if is_on_disk(rows) else rows
    with agreeing(rows, comm):
        for part in spans(n, 1, step) if step else spans(n, width, BLOCK_VALUES):
            yield part, block_of(source, part)


def dense_blocks(rows: RowSource) -> Iterator[tuple[slice, np.ndarray]]:
    """Like `blocks`, for work that needs arrays."""
    for part, block in blocks(rows, step=max(1, BLOCK_VALUES // rows.shape[1])):
        yield part, dense(block)


def value_blocks(rows: RowSource, comm: Comm = ALONE) -> Iterator[np.ndarray]:
    """Like `blocks`, for work to which neither zeros nor places matter."""
    for _, block in blocks(rows, comm):
        yield block.data if is_sparse(block) else block


def changed(rows: Compressed, change: Callable[[CSR, slice], CSR]) -> Compressed:
    """Sparse rows that are made of `change(block, part)` for each of their blocks."""
    parts = blocks(rows) if rows.shape[0] else [(slice(0), block_of(rows, slice(0)))]
    return Compressed(change(block, part) for part, block in parts)
