"""MATLAB files up to v7, through SciPy, which reads a variable whole."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mca_mpi.data.matrices.arrays import Dense, Entry, Sparse, entry


def _entries(name: str, value: object) -> Iterator[tuple[str, Entry]]:
    if hasattr(value, "tocsc"):
        csc = value.tocsc()
        yield name, entry(Sparse(csc.shape, csc.data, csc.indptr, csc.indices, True, True))
    elif type(value) is not np.ndarray:
        yield name, Entry(getattr(value, "shape", ()), None, "a MATLAB object, such as a table")
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _entries(f"{name}.{field}", value[field].item())
    elif value.dtype.hasobject:
        kind = "a struct array" if value.dtype.names else "a cell array"
        yield name, Entry(value.shape, None, kind)
    else:
        yield name, entry(Dense.of(value))


def _variables(file: BinaryIO) -> Iterator[tuple[str, Entry]]:
    from scipy.io import loadmat

    with warnings.catch_warnings(action="ignore"):  # of variables that are no matrices
        loaded = loadmat(file)
    for name in (name for name in loaded if not name.startswith("__")):
        yield from _entries(name, loaded[name])


def list_matlab(path: Path, wanted: str | None) -> dict[str, Entry]:
    """The `wanted` variable alone, if the file has it; otherwise all."""
    from scipy.io.matlab import matfile_version, varmats_from_mat

    with path.open("rb") as file:
        if matfile_version(file)[0] == 0:
            return dict(_variables(file))
        apart = dict(varmats_from_mat(file))  # so that one of an odd kind spares the others
    entries: dict[str, Entry] = {}
    chosen = re.split(r"[./]", (wanted or "").strip("/"))[0]
    for name in [chosen] if chosen in apart else list(filter(None, apart)):
        try:
            entries |= dict(_variables(apart.pop(name)))
        except (TypeError, UnicodeError, NameError):  # damage raises others, and refuses the file
            entries[name] = Entry((), None, "data of an unknown kind")
    return entries
