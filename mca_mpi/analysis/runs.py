"""The runs that a report is asked for."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mca_mpi.errors import InputError
from mca_mpi.store.model import MODEL_NAME, Model, model_path, read_model


def printable(name: str) -> str:
    """A file's name, with escapes for bytes that are not text and for control characters."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)


def read_run(run: str) -> Model:
    """Read a run, and refuse one that was edited into something that cannot be analysed."""
    model = read_model(run)
    params, layout = model.params, model.description.layout
    weights, problem = params.weights, None
    if weights.ndim != 2 or not weights.size or not np.isfinite(weights).all():
        problem = "W is not a matrix of finite numbers"
    elif not 0 < params.sigma < math.inf or not ((params.pi > 0) & (params.pi < 1)).all():
        problem = "sigma or pi is out of range"
    elif model.state.usage.shape != weights.shape[:1] or params.pi.size not in (1, len(weights)):
        problem = "usage or pi does not fit the rows of W"
    elif model.samples.shape[1:] != weights.shape[1:] or (
        layout.shape and math.prod(layout.shape) * (1 + layout.on_off) != weights.shape[1]
    ):
        problem = "the rows of W are not the size of the data"
    if problem:
        raise InputError(f"{model_path(run)} is damaged: {problem}")
    return model


def default_folder(runs: Sequence[str]) -> Path:
    if len(runs) > 1:
        return Path("mca-report")
    path = model_path(runs[0])
    return path.with_name("report" if path.name == MODEL_NAME else f"{path.stem}-report")
