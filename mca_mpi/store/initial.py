"""Parameters that a user supplies: in a file, or as arrays."""

import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike

from mca_mpi.data.matrices.cell_ranger import texts
from mca_mpi.data.names import order_by_name
from mca_mpi.errors import InputError, cause
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import PARTS, Settings
from mca_mpi.store.model import MODEL, change_warning, model_path, read_config


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """An HDF5 file or an .npz, as a mapping of arrays."""
    try:
        with path.open("rb") as stream:
            is_zip = stream.read(2) == b"PK"
            stream.seek(0)
            with np.load(stream, allow_pickle=False) if is_zip else h5py.File(stream) as file:
                yield file
    except InputError:
        raise
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        reason = f"not a whole model.h5 or .npz of numbers ({error})"
        if isinstance(error, OSError) and error.errno:
            reason = cause(error)
        raise InputError(f"cannot read --init {path}: {reason}") from error


def parts_in(path: str | Path) -> dict[str, Any]:
    """The options that say which parameters a model's file has. There are none for another file."""
    with _opened(path := model_path(path)) as file:
        if not (isinstance(file, h5py.File) and str(file.attrs.get("kind")) == MODEL.kind):
            return {}
        MODEL.check_version(file, path)
        config = read_config(file, path)
    return {name: config[name] for name in (*PARTS, "column_noise") if name in config}


def read_params(
    path: str | Path, settings: Settings, warn: Callable[[str], object] = warnings.warn
) -> Params:
    """From a run's folder, an HDF5 file or an .npz, for the parts that the settings name."""
    path, names = model_path(path), settings.start_parameters
    with _opened(path) as file:
        if isinstance(file, h5py.File) and str(file.attrs.get("kind")) == MODEL.kind:
            MODEL.check_version(file, path)  # a later one's W may mean another thing
            read_config(file, path)
            if text := change_warning(file, path):
                warn(text)
        wanted = *settings.parameters, *("unit_pi",) * settings.has_unit_priors
        found = {name: np.asarray(file[name]) for name in wanted if name in file}
    if absent := [name for name in names if name not in found]:
        needs = f"it needs {', '.join(names[:-1])} and {names[-1]}, for this model"
        raise InputError(f"--init {path} lacks {' and '.join(absent)}: {needs}")
    return checked_params(found, settings, f"--init {path}")


def checked_params(values: Mapping[str, ArrayLike], settings: Settings, source: str) -> Params:
    """An InputError names the `source` of any that is out of range."""
    try:
        return Params.restored(values, settings)
    except ValueError as error:
        raise InputError(f"{source}: {error}") from error


def matched_by_name(start: Params, source: Any, features: Sequence[str] | None) -> Params:
    """With its columns in the order of the data's `features`, if its own have names too.

    `source` is the file that it was read from, or the arrays, whose W may be a DataFrame.
    """
    if isinstance(source, str | Path):
        with _opened(model_path(source)) as file:
            names = texts(file["feature_names"]) if "feature_names" in file else None
    else:
        columns = tuple(getattr(source[0], "columns", ()))
        names = columns if all(isinstance(name, str) for name in columns) else None
    if not (order := order_by_name(names, features, "--init", "the data")):
        return start
    of_noise = {
        name: np.take(value, order) if np.shape(value) == (len(order),) else value
        for name, value in start.noise.stored().items()
    }
    weights = start.weights.take(order, axis=1)
    return replace(start, weights=weights, noise=start.noise.restored(of_noise, weights.shape))
