"""Initial parameters from a file."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mca_mpi.errors import InputError, cause
from mca_mpi.mca.params import Params
from mca_mpi.store.model import MODEL, model_path, read_config

_NAMES = ("W", "sigma", "pi")


def read_params(path: str | Path) -> Params:
    """`W`, `sigma` and `pi` from a run's folder, an HDF5 file or an .npz."""
    path = model_path(path)
    try:
        with path.open("rb") as stream:
            is_zip = stream.read(2) == b"PK"
            stream.seek(0)
            with np.load(stream, allow_pickle=False) if is_zip else h5py.File(stream) as file:
                if (
                    not is_zip and str(file.attrs.get("kind")) == MODEL.kind
                ):  # its W may mean another thing
                    MODEL.check_version(file, path)
                    read_config(file, path)
                found = {name: np.asarray(file[name]) for name in _NAMES if name in file}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        reason = f"not a whole model.h5 or .npz of numbers ({error})"
        if isinstance(error, OSError) and error.errno:
            reason = cause(error)
        raise InputError(f"cannot read --init {path}: {reason}") from error
    if absent := [name for name in _NAMES if name not in found]:
        raise InputError(f"--init {path} lacks {' and '.join(absent)}: it needs W, sigma and pi")
    return checked_params(found["W"], found["sigma"], found["pi"], source=f"--init {path}")


def checked_params(weights: Any, sigma: Any, pi: Any, source: str) -> Params:
    """Parameters that a user supplied, or an InputError that names `source`."""
    arrays = [np.asarray(values) for values in (weights, sigma, pi)]
    for name, values in zip(_NAMES, arrays, strict=True):
        if values.dtype.kind not in "fiub" or not (np.abs(values.astype(float)) < 3e38).all():
            raise InputError(f"{source}: {name} must hold finite real numbers")
    weights, sigma, pi = arrays
    if weights.ndim != 2 or not weights.size:
        raise InputError(f"{source}: W must be units × values, not of shape {weights.shape}")
    if sigma.size != 1 or sigma.item() <= 0:
        raise InputError(f"{source}: sigma must be one positive number")
    if pi.size not in (1, len(weights)) or not ((pi > 0) & (pi < 1)).all():
        raise InputError(f"{source}: pi must be one number, or one a unit, between 0 and 1")
    pi = pi.astype(float).reshape(() if pi.size == 1 else -1)
    return Params(np.ascontiguousarray(weights, np.float32), float(sigma.item()), pi)
