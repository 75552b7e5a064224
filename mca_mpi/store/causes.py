"""A model's causes as other programs take them: names, a table, and a stack for ImageJ."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mca_mpi.mca.params import Params
from mca_mpi.store.files import replacing
from mca_mpi.store.model import Model
from mca_mpi.store.tables import write_csv


def cause_names(model: Model) -> tuple[str, ...]:
    """What every table and figure calls the causes."""
    pinned = model.config.get("pinned_names", ())
    return *pinned, *(f"unit_{unit}" for unit in range(len(pinned), model.params.n_units))


def own_fields(params: Params) -> np.ndarray:
    """(H, D): what each cause adds to a row without causes."""
    if params.rule.additive or not params.noise.is_positive():
        return params.weights
    return np.maximum(params.weights - params.resting, 0)


def write_field_table(path: Path, model: Model) -> None:
    """A feature a row, and a cause a column. Features without names are numbered from 0."""
    weights = model.params.weights
    features = model.description.feature_names or range(weights.shape[1])
    rows = ([name, *column.tolist()] for name, column in zip(features, weights.T, strict=True))
    write_csv(path, ["feature", *cause_names(model)], rows)


def write_maps(path: Path, maps: np.ndarray, names: Sequence[str]) -> None:
    """(H, height, width) as 32-bit slices, which ImageJ shows under their names."""
    import tifffile

    values = np.asarray(maps, np.float32)
    about = {"axes": "ZYX", "Labels": list(names), "min": values.min(), "max": values.max()}
    with replacing(path) as partial, partial.open("wb") as stream:
        tifffile.imwrite(stream, values, imagej=True, metadata=about)
