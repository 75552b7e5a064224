"""A label for each row, from a list, a table's column, an array or an AnnData file."""

import csv
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import h5py
import numpy as np

from mca_mpi.data.files import first_bytes, some, split_name
from mca_mpi.data.text import open_text
from mca_mpi.errors import InputError


def _chosen(path: Path, wanted: str | None, names: Sequence[str], usual: str | None) -> str:
    if (name := wanted or usual) not in names:
        lacks = f"has no {wanted!r}" if wanted else "has several columns"
        raise InputError(f"{path} {lacks}: write {path}:NAME with one of {some(list(names), 20)}")
    return str(name)


def _from_array(path: Path, wanted: str | None) -> np.ndarray:
    if isinstance(found := np.load(path), np.ndarray):
        return found
    with found:
        usual = found.files[0] if len(found.files) == 1 else "labels"
        return found[_chosen(path, wanted, found.files, usual)]


def _from_hdf5(path: Path, wanted: str | None) -> np.ndarray:
    with path.open("rb") as stream, h5py.File(stream) as file:
        group = file.get("obs", file)
        column = group[_chosen(path, wanted, list(group), None)]
        if isinstance(column, h5py.Dataset):
            return column[()]
        if "categories" not in column:
            return column["values"][()]
        return np.append(column["categories"][()].astype(object), "")[column["codes"][()]]


def _from_text(path: Path, wanted: str | None, count: int, names: Sequence[str]) -> list[str]:
    lines = open_text(path).read().strip("\n").split("\n")
    sign = next((sign for sign in "\t;," if all(sign in line for line in lines)), "\t")
    rows = [[cell.strip() for cell in row] or [""] for row in csv.reader(lines, delimiter=sign)]
    header, rows = (rows[0], rows[1:]) if wanted or len(rows) == count + 1 else ([], rows)
    column = -1  # counted from the end, since R writes no title over the rows' names
    if wanted or (header and len(rows[0]) > 2):
        column = header.index(_chosen(path, wanted, header, None)) - len(header)
    elif len(rows[0]) > 2:
        raise InputError(f"{path} has several columns, and not a header and {count:,} rows")
    by_name = {row[0]: row[column] for row in rows if len(row) > 1}
    if names and len(by_name) == len(rows) and by_name.keys() >= set(names):
        return [by_name[name] for name in names]
    return [row[column] for row in rows]


def read_labels(text: str, count: int, row_names: Sequence[str] = ()) -> np.ndarray:
    """`count` texts, from FILE or FILE:NAME. A table that names the rows may be in any order."""
    path, wanted = split_name(text)
    try:
        head = first_bytes(path)
        if head.startswith((b"\x93NUMPY", b"PK")):
            values = _from_array(path, wanted).ravel().tolist()
        elif head.startswith(b"\x89HDF"):
            values = _from_hdf5(path, wanted).ravel().tolist()
        else:
            values = _from_text(path, wanted, count, row_names)
    except InputError as error:
        raise InputError(f"--labels: {error}") from error
    except (OSError, LookupError, ValueError, EOFError, BadZipFile, csv.Error) as error:
        raise InputError(f"--labels: cannot read labels from {text}: {error}") from error
    if len(values) != count:
        raise InputError(f"--labels: {text} has {len(values):,} labels for {count:,} rows")
    return np.array(
        [it.decode(errors="replace") if type(it) is bytes else str(it) for it in values]
    )
