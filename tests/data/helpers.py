"""Shared by the tests of the readers."""

import h5py
import numpy as np
from scipy import signal

from mca_mpi.data.images.pixels import read_channels, to_grey
from mca_mpi.data.load import load
from mca_mpi.data.options import DataOptions
from mca_mpi.parallel.comm import Comm

RAW = {"clamp": 0, "dog": False, "subtract_mean": False, "on_off": False, "gain": "none"}


def read(*inputs, comm=None, dtype=np.float32, threads=1, stored=None, sparse=False, **options):
    return load(
        list(map(str, inputs)),
        DataOptions.from_options(options),
        comm or Comm(),
        dtype=dtype,
        threads=threads,
        stored=stored,
        allow_sparse=sparse,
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


def read_image(path, page=None):
    return to_grey(read_channels(path, page), path)
