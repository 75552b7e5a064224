"""MATLAB files up to v7, through SciPy, which reads a variable whole."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.matrices.arrays import Dense, Entry, Sparse, entry


def _entries(name: str, value: Any) -> Iterator[tuple[str, Entry]]:
    if hasattr(value, "tocsc"):
        csc = value.tocsc()
        matrix = Sparse(csc.shape, csc.data, csc.indptr, csc.indices, True, True)
        yield name, entry(csc.shape, csc.dtype, lambda: matrix)
    elif type(value) is not np.ndarray:
        yield name, Entry(np.shape(value), None, "a MATLAB object, such as a table")
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _entries(f"{name}.{field}", value[field].item())
    elif value.dtype.hasobject:
        yield (
            name,
            Entry(value.shape, None, "a struct array" if value.dtype.names else "a cell array"),
        )
    else:
        yield name, entry(value.shape, value.dtype, lambda: Dense.of(value))


def list_matlab(path: Path, wanted: str | None) -> dict[str, Entry]:
    """The `wanted` variable alone, if the file has it; otherwise all."""
    from scipy.io import loadmat

    with warnings.catch_warnings(action="ignore"):  # of variables that are no matrices
        loaded = loadmat(path, appendmat=False, variable_names=wanted and [wanted.split(".")[0]])
    variables = [item for item in loaded.items() if not item[0].startswith("__")]
    entries = dict(found for variable in variables for found in _entries(*variable))
    return entries if entries or wanted is None else list_matlab(path, None)
