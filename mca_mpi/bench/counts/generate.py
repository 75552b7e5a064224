"""Counts of summed causes, written to an .h5ad a few rows at a time."""

from pathlib import Path

import h5py
import numpy as np

from mca_mpi.parallel import spans

_CAUSES_A_ROW = 3
_TICKETS_A_COLUMN = 8
"""A field is an urn of columns, from which a count is quick to draw."""
_BLOCK_VALUES = 1 << 22


def _urns(n_causes: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Some columns are common in all causes, and each cause has its own favourites."""
    rates = rng.lognormal(0, 1, width) * rng.gamma(0.3, 1, (n_causes, width))
    size = _TICKETS_A_COLUMN * width
    return np.array([rng.choice(width, size, p=it / it.sum()) for it in rates], np.int32)


def _amplitudes(n_rows: int, n_causes: int, rng: np.random.Generator) -> np.ndarray:
    """Each row has at least one cause, and a size of its own."""
    is_on = rng.random((n_rows, n_causes)) < min((_CAUSES_A_ROW - 1) / n_causes, 0.3)
    is_on[np.arange(n_rows), rng.integers(n_causes, size=n_rows)] = True
    return is_on * rng.lognormal(0, 0.5, is_on.shape) * rng.lognormal(0, 0.3, (n_rows, 1))


def _depth(fields: np.ndarray, filled: float, rng: np.random.Generator) -> float:
    """The counts of a typical cause, at which this share of the values is not 0."""
    means, depth = _amplitudes(500, len(fields), rng) @ fields[:, ::5], 1.0
    for _ in range(20):
        depth *= filled / -np.expm1(-depth * means).mean()
    return depth


def write_counts(
    path: Path, n_rows: int, width: int, n_causes: int, filled: float
) -> tuple[np.ndarray, int]:
    """As AnnData stores CSR in float32. Returns the fields, and the number of non-zeros."""
    rng = np.random.default_rng(0)
    urns = _urns(n_causes, width, rng)
    fields = np.array([np.bincount(urn, minlength=width) / len(urn) for urn in urns])
    depth, lengths = _depth(fields, filled, rng), [np.zeros(1, np.int64)]
    with h5py.File(path, "w") as file:
        matrix = file.create_group("X")
        matrix.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
        matrix.attrs["shape"] = n_rows, width
        for name, dtype in (("data", "f4"), ("indices", "i4")):
            matrix.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(1 << 16,))
        for part in spans(n_rows, width, _BLOCK_VALUES):
            counts = rng.poisson(depth * _amplitudes(n := part.stop - part.start, n_causes, rng))
            rows, causes = (it.ravel().repeat(counts.ravel()) for it in np.indices(counts.shape))
            columns = urns[causes, rng.integers(urns.shape[1], size=len(causes))]
            places, values = np.unique((rows * width + columns).astype("i4"), return_counts=True)
            lengths.append(np.bincount(places // width, minlength=n))
            for name, new in (("data", values), ("indices", places % width)):
                matrix[name].resize(((end := len(matrix[name])) + len(new),))
                matrix[name][end:] = new.astype(matrix[name].dtype)
        matrix["indptr"] = np.concatenate(lengths).cumsum()
        for name, kind, count in (("obs", "cell", n_rows), ("var", "gene", width)):
            frame = file.create_group(name)
            frame.attrs.update({"encoding-type": "dataframe", "encoding-version": "0.2.0"})
            frame.attrs.update({"_index": "_index", "column-order": np.zeros(0)})
            frame["_index"] = [f"{kind}{number}" for number in range(count)]
            frame["_index"].attrs["encoding-type"] = "string-array"
            frame["_index"].attrs["encoding-version"] = "0.2.0"
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        return fields, len(matrix["data"])
