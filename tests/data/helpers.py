"""Shared by the tests of the readers."""

import gzip

import h5py
import numpy as np
from scipy import io, signal
from scipy.sparse import csc_array, csr_array

from mca_mpi.data.images.pixels import open_image, to_grey
from mca_mpi.data.load import load
from mca_mpi.data.options import DataOptions
from mca_mpi.parallel.comm import Comm

RAW = {"clamp": 0, "dog": False, "subtract_mean": False, "on_off": False, "gain": "none"}
CELLS = tuple(f"{letter * 4}-1" for letter in "ABCDEFGHIJK")
GENES = ("CD3E", "MT-CO1", "Actβ", "<b>", "7SK", "XIST")
COUNTS = np.random.default_rng(0).poisson([1, 4, 0.5, 2, 1, 3], (len(CELLS), len(GENES)))


def read(*inputs, comm=None, dtype=np.float32, threads=1, stored=None, sparse=False, **options):
    return load(
        list(map(str, inputs)),
        DataOptions.from_options(options),
        comm or Comm(),
        dtype=dtype,
        threads=threads,
        stored=stored,
        compact=sparse,
        missing=options.get("missing"),
    )


def noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def save_hdf5(path, array, **how):
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=array, **how)


def save_mat73(path, **arrays):
    """As MATLAB does: a text header, then HDF5 with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file[name] = array.T
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_cell_ranger(folder, version, prefix="", n_antibodies=0):
    """`COUNTS` in both forms: the three text files, and counts.h5."""
    ids = [f"ENSG{n}" for n in range(len(GENES))]
    types = ["Antibody Capture" if n < n_antibodies else "Gene Expression" for n in range(len(ids))]
    features = {"features/id": ids, "features/name": GENES, "features/feature_type": types}
    features = features if version == 3 else {"genes": ids, "gene_names": GENES}
    opener, end, listing = (gzip.open, ".gz", "features") if version == 3 else (open, "", "genes")
    matrix = csc_array(COUNTS.T)
    with opener(folder / f"{prefix}matrix.mtx{end}", "wb") as stream:
        io.mmwrite(stream, matrix)
    for name, columns in {listing: features.values(), "barcodes": [CELLS]}.items():
        with opener(folder / f"{prefix}{name}.tsv{end}", "wt", encoding="utf-8") as stream:
            stream.writelines("\t".join(row) + "\n" for row in zip(*columns, strict=True))
    with h5py.File(folder / "counts.h5", "w") as file:
        group = file.create_group("matrix" if version == 3 else "mm10")
        group.update({it: getattr(matrix, it) for it in ("data", "indices", "indptr", "shape")})
        for name, texts in (features | {"barcodes": CELLS}).items():
            group[name] = np.char.encode(texts, "utf-8")


def save_h5ad(path):
    """`raw` has all of `COUNTS`; `X`, halved, and a layer have the first four genes."""
    matrices = {"X": csr_array(COUNTS[:, :4] / 2), "layers/spliced": csc_array(COUNTS[:, :4])}
    with h5py.File(path, "w") as file:
        for name, matrix in (matrices | {"raw/X": csr_array(COUNTS)}).items():
            group = file.create_group(name)
            group.update({it: getattr(matrix, it) for it in ("data", "indices", "indptr")})
            group.attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape})
        file["obsm/X_pca"] = COUNTS[:, :2] - 1.0
        # The three ways to store an index: plain, nullable and categorical.
        file["obs/barcode"], file["var/_index/values"] = CELLS, GENES[:4]
        file["raw/var/gene/categories"] = GENES[::-1]
        file["raw/var/gene/codes"] = np.arange(len(GENES))[::-1]
        for name, index in {"obs": "barcode", "var": "_index", "raw/var": "gene"}.items():
            file[name].attrs["_index"] = index


def reference_patch(window, steps):
    """The preprocessing in plain float64: a row, and its peak before scaling."""
    values = window.astype(np.float64)
    if steps.log_intensity:
        values = np.log(values + steps.log_offset)
    ranked = np.sort(values, axis=None)[::-1]
    values = np.minimum(values, ranked[int(round(steps.clamp * values.size, 6))])
    if steps.dog:
        y, x = np.mgrid[-steps.margin : steps.margin + 1, -steps.margin : steps.margin + 1]
        narrow, wide = (
            np.exp(-(x * x + y * y) / (2 * sigma**2))
            for sigma in (steps.dog_center, steps.dog_surround)
        )
        values = signal.convolve2d(values, narrow / narrow.sum() - wide / wide.sum(), "valid")
    values = values.ravel() - steps.subtract_mean * values.mean()
    peak = np.abs(values).max()
    if steps.on_off:
        values = np.concatenate([np.maximum(values, 0), np.maximum(-values, 0)])
    if steps.gain == "patch":
        return values * steps.peak / peak, peak
    return values * (1 if steps.gain == "none" else steps.gain), peak


def read_channels(path, page=None):
    """(H, W, 1 or 3) in the file's own type. A file of several pages needs `page`."""
    with open_image(path) as pages:
        assert page is not None or len(pages.shapes) == 1
        channels = pages.read(page or 0)
    return channels.astype(channels.dtype.newbyteorder("="))


def read_image(path, page=None):
    return to_grey(read_channels(path, page), path)
