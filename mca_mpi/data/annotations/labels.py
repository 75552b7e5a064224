"""A label for each row: from a file, a column of the input, or the `obs` of an AnnData."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.files import reading, some, split_name
from mca_mpi.data.matrices import anndata
from mca_mpi.data.matrices.containers import container_format
from mca_mpi.data.matrices.hdf5 import open_file
from mca_mpi.data.tables.cells import TableError
from mca_mpi.data.tables.records import Line, is_comment, split, trimmed
from mca_mpi.data.tables.workbook import cell_texts, read_sheets
from mca_mpi.data.text import open_text
from mca_mpi.errors import InputError

Cells = list[list[str]]
_NAME_COLUMNS = 3
"""The most leading columns that may together name a row."""


def _chosen(source: object, wanted: str | None, names: Collection[str]) -> str:
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or next(iter(names))
    listed = some([name for name in names if name], 20) or "nothing"
    fault = f"has no {wanted!r}" if wanted else "has several columns"
    how = f"write {source}:NAME with" if isinstance(source, Path) else "name"
    raise InputError(f"{source} {fault}: {how} one of {listed}")


def _of_arrays(path: Path, wanted: str | None) -> Any:
    if isinstance(found := np.load(path), np.ndarray):
        return found
    with found:
        return found[_chosen(path, wanted or ("labels" if "labels" in found else None), found)]


def _of_hdf5(path: Path, wanted: str | None) -> list[str]:
    with open_file(path) as file:
        group = file.get("obs", file)
        if not hasattr(group, "keys"):  # before anndata 0.7, an array of records
            return list(anndata.texts(group[_chosen(path, wanted, group.dtype.names[1:])]))
        names = [name for name in group if name not in ("__categories", group.attrs.get("_index"))]
        return anndata.column_texts(group[_chosen(path, wanted, names)])


def _cells_of_text(path: Path, wanted: str | None, count: int) -> Cells:
    """Split at the sign that gives the wanted heading, or else that every row of labels has."""
    texts = open_text(path).read().strip("\n").split("\n")
    lines = [Line(*it) for it in enumerate(texts, 1)]
    uncommented = [line for line in lines if not is_comment(line.text)]
    lines = uncommented if len(uncommented) >= count + bool(wanted) else lines
    filled = [line.text for line in lines if line.text.strip()]
    signs = [sign for sign in "\t;|," if any(sign in text for text in filled)]
    common = [sign for sign in signs if all(sign in text for text in filled[-count:])]

    def cells(sign: str) -> Cells:
        return [trimmed(record.cells) for record in split(lines, sign)]

    for sign in (*common, *signs, " ") if wanted else ():
        if any(wanted in row and len(row) > 1 for row in cells(sign)):
            return cells(sign)
    return cells([*common, "\t"][0])


def _cells_of_workbook(path: Path, wanted: str | None) -> Cells:
    """Of the first sheet that has the wanted heading."""
    sheets = [list(map(trimmed, cell_texts(rows))) for rows in read_sheets(path, None).values()]
    return next((rows for rows in sheets if any(wanted in row for row in rows)), sheets[0])


def _by_name(path: Path, pairs: list[tuple[str, str]], names: Sequence[str]) -> list[str] | None:
    """None if the first of each pair is mostly no row's name."""
    labels = dict(pairs)
    absent = [repr(name) for name in names if name not in labels]
    if 2 * len(absent) >= len(names):
        return None
    if absent:
        raise InputError(f"{path} has no label for the row(s) {some(absent)}")
    if unclear := {name for name, label in pairs if labels[name] != label}.intersection(names):
        raise InputError(f"{path} has several labels for the row(s) {some(sorted(unclear))}")
    return [labels[name] for name in names]


def _of_table(
    path: Path, rows: Cells, wanted: str | None, count: int, names: Sequence[str]
) -> list[str]:
    filled = [row for row in rows if row]
    width = max(map(len, filled), default=1)
    # Only in a plain list is an empty line a row, whose label is missing.
    rows = rows if width == 1 and len(filled) < count + bool(wanted) else filled
    known = set(names)  # of two columns, the one that does not name the rows has the labels
    counts = [len(known & {row[at] for row in filled if len(row) > at}) for at in range(width)]
    column = 0 if width == 2 and 2 * counts[1] > max(count, 2 * counts[0]) else width - 1
    if wanted or width > 2:
        headers = [row for row in rows if wanted in row] or [r for r in rows if len(r) >= width - 1]
        header = headers[0] if headers else []
        column = header.index(_chosen(path, wanted, header))
        rows = [row for row in rows[rows.index(header) + 1 :] if row != header]
        column += max(map(len, rows), default=0) == len(header) + 1  # R heads no rows' names
    rows = [row + [""] * (width - len(row)) for row in rows]
    if len(set(names)) == count:
        singles = [[at] for at in range(width) if at != column]
        for keys in (*singles, *(range(n) for n in range(2, min(column, _NAME_COLUMNS) + 1))):
            pairs = [(" ".join(row[at] for at in keys), row[column]) for row in rows]
            if (labels := _by_name(path, pairs, names)) is not None:
                return labels
    has_heading = not wanted and len(rows) == count + 1
    return [row[column] for row in rows[has_heading:]]


def _of_file(path: Path, wanted: str | None, count: int, names: Sequence[str]) -> Any:
    kind = container_format(path)
    with reading(path):
        if kind in ("npy", "npz"):
            return _of_arrays(path, wanted)
        if kind in ("hdf5", "mat73"):
            return _of_hdf5(path, wanted)
        if kind == "xlsx":
            return _of_table(path, _cells_of_workbook(path, wanted), wanted, count, names)
        if kind:
            raise InputError(f"{path} can hold no labels: give them as a table, or an .npy")
        try:
            return _of_table(path, _cells_of_text(path, wanted, count), wanted, count, names)
        except TableError as error:
            raise InputError(f"{path}: {error}") from None


def names_column(source: object) -> bool:
    """Whether labels are named by a column or key of the input, and not by a file."""
    return isinstance(source, str) and not os.path.lexists(split_name(source)[0])


def _found(source: Any, count: int, names: Sequence[str], within: Any) -> Any:
    if not isinstance(source, str | os.PathLike):
        index = list(map(str, source.index)) if hasattr(source, "iloc") else []
        is_reordered = len(set(names)) == count and sorted(index) == sorted(names)
        return source.set_axis(index).loc[list(names)] if is_reordered else source
    if within is None or not names_column(source):
        return _of_file(*split_name(os.fspath(source)), count, names)
    try:
        if isinstance(within, str | os.PathLike):
            return _of_file(split_name(os.fspath(within))[0], str(source), count, names)
        frame = getattr(within, "obs", within)
        columns = {str(name): name for name in getattr(frame, "columns", ())}
        return frame[columns[_chosen("X" if frame is within else "obs", str(source), columns)]]
    except InputError as error:
        raise InputError(f"there is no file {source}, and {error}") from error


def _text(value: object) -> str:
    """Labels that differ only in their blanks are one."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return "" if value is None or text in ("nan", "<NA>", "NaT") else " ".join(text.split())


def read_labels(
    source: Any,
    count: int,
    row_names: Sequence[str] | None = None,
    within: Any = None,
    option: str = "--labels",
) -> np.ndarray:
    """Local. `count` texts, which are empty where a label is missing.

    `source` is the labels themselves, FILE, FILE:NAME, or a NAME `within` the input: a column of
    a table or DataFrame, or a key of an AnnData's `obs`, be it a file or in memory.
    A table or Series that names the rows may be in any order. An error starts with `option`.
    """
    try:
        values = np.asarray(_found(source, count, row_names or (), within), object)
    except InputError as error:
        raise InputError(f"{option}: {error}") from error
    if values.size != count or count not in values.shape:
        which = source if isinstance(source, str | os.PathLike) else "it"
        raise InputError(f"{option}: {which} has {values.size:,} labels for {count:,} rows")
    return np.array(list(map(_text, values.ravel())), str)
