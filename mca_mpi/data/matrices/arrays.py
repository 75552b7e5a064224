"""Arrays in files, of which a rank reads only its own rows, a bounded piece at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from io import BufferedReader
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from mca_mpi.data.dataset import Notes
from mca_mpi.data.rows import CSR, canonical
from mca_mpi.parallel import spans

if TYPE_CHECKING:
    import h5py
    from scipy.sparse import sparray

TILE_VALUES = 1 << 20
Stored: TypeAlias = "Stream | h5py.Dataset | np.ndarray"


@dataclass(frozen=True)
class Stream:
    """A C-ordered array at `offset` in a seekable file. Indexed by one slice an axis."""

    file: Any
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """A compressed stream must be read front to back."""
        return None if isinstance(self.file, BufferedReader) else (1,) * len(self.shape)

    def __getitem__(self, box: tuple[slice, ...]) -> np.ndarray:
        out = np.empty([part.stop - part.start for part in box], self.dtype)
        # The axes after the last partial one are whole, so they form one run in the file.
        cut = max((k for k, n in enumerate(out.shape) if n != self.shape[k]), default=0)
        strides = [math.prod(self.shape[k + 1 :]) * out.itemsize for k in range(cut + 1)]
        steps = [
            range(p.start * s, p.stop * s, s) for p, s in zip(box[:cut], strides, strict=False)
        ]
        first = self.offset + box[cut].start * strides[cut]
        runs = out.reshape(math.prod(out.shape[:cut]), -1).view(np.uint8)
        for run, places in zip(runs, product(*steps), strict=True):
            self.file.seek(first + sum(places))
            if self.file.readinto(run.data) != len(run):
                raise EOFError("it ends before its last value")
        return out


def _tiles(box: list[range], chunks: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Cover `box` in storage order with whole chunks, so that none is decompressed twice."""
    sides = list(chunks)
    for axis in reversed(range(len(box))):
        needed = -(-box[axis].stop // chunks[axis])
        others = math.prod(min(sides[k], len(box[k])) for k in range(len(box)) if k != axis)
        fitting = max(1, TILE_VALUES // (others * chunks[axis]))
        if len(box[axis]) <= fitting * chunks[axis]:
            sides[axis] *= needed
        else:
            sides[axis] *= fitting
            break
    cuts = [
        [
            slice(max(at, span.start), min(at + side, span.stop))
            for at in range(span.start - span.start % side, span.stop, side)
        ]
        for span, side in zip(box, sides, strict=True)
    ]
    return product(*cuts)


@dataclass(frozen=True)
class Dense:
    """`stored.transpose(axes)`, where `stored` is a `Stored`."""

    stored: Any
    axes: tuple[int, ...]
    missing: tuple[Any, ...] = ()
    """Stored values that stand for "no value". They are read as NaN."""
    notes: Notes = field(default_factory=Notes)

    @classmethod
    def of(cls, stored: Stored, column_major: bool = False) -> Dense:
        return cls(stored, tuple(range(len(stored.shape or ())))[:: -1 if column_major else 1])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stored.shape[axis] for axis in self.axes)

    @property
    def dtype(self) -> np.dtype:
        return self.stored.dtype

    @property
    def chunk_height(self) -> int:
        """How many rows are stored together."""
        chunks = getattr(self.stored, "chunks", None)
        return chunks[self.axes[0]] if chunks else 1

    def transposed(self) -> Dense:
        """With the last axis first: height × width × N becomes N × height × width."""
        return replace(self, axes=(self.axes[-1], *self.axes[:-1]), notes=self.notes.swapped())

    def fill(self, span: range, out: np.ndarray) -> None:
        """Read rows `span` into `out`, which has their shape."""
        if not span:
            return
        box = [span if k == self.axes[0] else range(n) for k, n in enumerate(self.stored.shape)]
        target = out.transpose(np.argsort(self.axes))
        # Where the file holds columns, several at once fill whole cache lines of `out`.
        chunks = getattr(self.stored, "chunks", None) or (32, *(1,) * (len(box) - 1))
        for tile in _tiles(box, chunks):
            values = self.stored[tile]
            if self.missing:
                values = np.where(np.isin(values, self.missing), np.nan, values)
            pairs = zip(tile, box, strict=True)
            with np.errstate(over="ignore", invalid="ignore"):  # the caller reports infinities
                target[tuple(slice(t.start - b.start, t.stop - b.start) for t, b in pairs)] = values


@dataclass(frozen=True)
class Sparse:
    """A CSR, CSC or COO matrix whose three vectors are sliced like `Dense.stored`."""

    shape: tuple[int, ...]
    values: Any
    major: Any
    """Pointers into `values` if `compressed`; otherwise one index a value."""
    minor: Any
    compressed: bool
    by_column: bool
    notes: Notes = field(default_factory=Notes)
    renumbered: np.ndarray | None = None
    """The new number of each minor index, or -1 where its values are left out."""

    @classmethod
    def of(cls, matrix: sparray) -> Sparse:
        rows = canonical(matrix)
        return cls(rows.shape, rows.data, rows.indptr, rows.indices, True, False)

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def transposed(self) -> Sparse:
        notes = self.notes.swapped()
        return replace(self, shape=self.shape[::-1], by_column=not self.by_column, notes=notes)

    @property
    def seeks_rows(self) -> bool:
        """Whether a row's values lie together. If not, any reading goes through all values."""
        return self.compressed and not self.by_column

    @cached_property
    def _pointers(self) -> np.ndarray:
        pointers = self.major[(slice(0, self.major.shape[0]),)].astype(np.int64)
        if (
            len(pointers) != self.shape[self.by_column] + 1
            or (np.diff(pointers, prepend=0) < 0).any()
            or pointers[-1] > min(self.values.shape[0], self.minor.shape[0])
        ):
            raise ValueError("its sparse index is not valid")
        return pointers

    def _indices(self, part: slice, of_minor: bool) -> np.ndarray:
        """Of a run of values, along one axis."""
        if self.compressed and not of_minor:
            return np.searchsorted(self._pointers, np.arange(part.start, part.stop), "right") - 1
        index = (self.minor if of_minor else self.major)[(part,)]
        numbers = self.renumbered if of_minor else None
        size = self.shape[of_minor != self.by_column] if numbers is None else len(numbers)
        if index.min() < 0 or index.max() >= size:
            raise ValueError("a sparse index lies outside the matrix")
        return index if numbers is None else numbers[index]

    def _tiles(self) -> Iterator[slice]:
        first, last = self._pointers[[0, -1]] if self.compressed else (0, self.values.shape[0])
        return (slice(at, min(at + TILE_VALUES, last)) for at in range(first, last, TILE_VALUES))

    def row_lengths(self) -> np.ndarray:
        """How many values each row stores."""
        if self.seeks_rows:
            return np.diff(self._pointers)
        lengths = np.zeros(self.shape[0], np.int64)
        for part in self._tiles():
            rows = self._indices(part, self.by_column)
            np.add.at(lengths, rows[rows >= 0], 1)
        return lengths

    def pieces(self, span: range) -> list[range]:
        """At least one part of `span`. Each is quick to read, and small if the format allows."""
        if not (self.seeks_rows and span):
            return [span]
        tiles = self._pointers[span.start : span.stop] // TILE_VALUES
        firsts = span.start + np.flatnonzero(np.diff(tiles, prepend=-1))
        return [range(*ends) for ends in pairwise([*firsts.tolist(), span.stop])]

    def read(self, span: range, dtype: DTypeLike) -> CSR:
        """Rows `span` as a CSR array, in which repeated entries are summed."""
        with np.errstate(over="ignore"):  # the caller reports infinities
            return (self._run_of_rows if self.seeks_rows else self._sifted_rows)(span, dtype)

    def _run_of_rows(self, span: range, dtype: DTypeLike) -> CSR:
        from scipy import sparse

        pointers, shape = self._pointers[span.start : span.stop + 1], (len(span), self.shape[1])
        part, starts = slice(*pointers[[0, -1]].tolist()), pointers - pointers[0]
        if not starts[-1]:
            return sparse.csr_array(shape, dtype=dtype)
        values, columns = self.values[(part,)].astype(dtype), self._indices(part, True)
        if self.renumbered is not None:
            kept = np.flatnonzero(columns >= 0)
            values, columns, starts = values[kept], columns[kept], np.searchsorted(kept, starts)
        kind = np.int32 if starts[-1] < 2**31 else np.int64
        rows = sparse.csr_array((values, columns.astype(kind), starts.astype(kind)), shape)
        rows.sum_duplicates()
        return rows

    def _sifted_rows(self, span: range, dtype: DTypeLike) -> CSR:
        from scipy import sparse

        found = [(np.zeros(0, dtype), np.zeros(0, np.int32), np.zeros(0, np.int32))]
        for part in self._tiles():
            row, column = (self._indices(part, it) for it in (self.by_column, not self.by_column))
            mine = (row >= span.start) & (row < span.stop) & (column >= 0)
            kept = self.values[(part,)][mine].astype(dtype)
            found.append((kept, row[mine].astype(np.int32), column[mine].astype(np.int32)))
        values, row, column = map(np.concatenate, zip(*found, strict=True))
        found.clear()
        row -= span.start
        return sparse.csr_array((values, (row, column)), (len(span), self.shape[1]))

    def fill(self, span: range, out: np.ndarray) -> None:
        rows = self.read(span, out.dtype)
        for part in spans(len(span), self.shape[1], TILE_VALUES):
            out[part] = rows[part].toarray().reshape(-1, *out.shape[1:])


Array = Dense | Sparse


@dataclass(frozen=True)
class Entry:
    """One named thing in a file, as its header describes it."""

    shape: tuple[int, ...]
    array: Array | None
    instead: str = ""
    """What it holds, if that is not real numbers; `array` is then None."""
    is_main: bool = False
    """Whether the format makes it the one to read, unless another is named."""
    alias: str = ""
    part_of: str = ""
    """Another program's layout, in which it is read only by name or as the main one."""
    on_open: tuple[Callable[[Array], Array], ...] = ()
    """Checks and additions that are worth their time only for the array that is chosen."""


def entry(array: Array) -> Entry:
    shape, dtype = array.shape, array.dtype
    if dtype.kind in "buif":
        return Entry(shape, array)
    if dtype.hasobject:
        return Entry(shape, None, "pickled objects, which are never loaded as they can run code")
    kinds = {"c": "complex numbers", "S": "text", "U": "text", "V": "records with named fields"}
    return Entry(shape, None, kinds.get(dtype.kind, f"values of type {dtype}"))
