"""The results of inference as an AnnData file: a point a row, and a cause a column.

It has the encoding of anndata 0.8, which every later release reads.
"""

from collections.abc import Sequence

import h5py
import numpy as np

from mca_mpi.data.stored import write_texts
from mca_mpi.store.sharded import Arrays

_LAYERS = ("marginals", "standard_errors")
_MAPPINGS = ("layers", "obsm", "varm", "obsp", "varp", "uns", "uns/mca")


def arranged(arrays: Arrays, main: str) -> Arrays:
    """Under their places in the file. The `main` one becomes X."""

    def place(name: str, values: np.ndarray) -> str:
        group = "layers" if name in _LAYERS else "obs" if values.ndim == 1 else "obsm"
        return "X" if name == main else f"{group}/{name}"

    return {place(name, values): values for name, values in arrays.items()}


def _mark(item: h5py.HLObject, kind: str, version: str = "0.2.0") -> None:
    item.attrs.update({"encoding-type": kind, "encoding-version": version})


def complete(
    file: h5py.File, rows: Sequence[str], causes: Sequence[str], fields: np.ndarray
) -> None:
    """Add the names and the marks to a file of `arranged` arrays. Lists of names go to `uns`."""
    for name in _MAPPINGS:
        _mark(file.require_group(name), "dict", "0.1.0")
    for name in [name for name in file if name.endswith("_names")]:
        file.move(name, f"uns/mca/{name}")
    for name, index in {"obs": rows, "var": causes}.items():
        frame = file.require_group(name)
        frame.attrs["column-order"] = np.array(list(frame), h5py.string_dtype())
        frame.attrs["_index"] = "_index"
        write_texts(file, f"{name}/_index", index)
        _mark(frame, "dataframe")
    file["varm/fields"], file["obsm/X_mca"] = fields, file["X"]

    def mark_array(_: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset):
            _mark(item, "string-array" if item.dtype.hasobject else "array")

    file.visititems(mark_array)
    _mark(file, "anndata", "0.1.0")
