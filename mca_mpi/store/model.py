"""model.h5: a model, finished or not, with all that a report or a resumed run needs."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mca_mpi.data.dataset import Description, Layout, Truth
from mca_mpi.mca.params import FitState, Params, Step
from mca_mpi.mca.settings import Settings
from mca_mpi.store.files import DamagedFileError, creating_hdf5, reading_hdf5

FORMAT_VERSION = 1
MODEL_NAME = "model.h5"


@dataclass(frozen=True)
class Model:
    state: FitState
    config: dict[str, Any]
    """Every option of the run, under its command-line name."""
    description: Description
    samples: np.ndarray
    """A few rows of the data, evenly spaced."""
    n_points: int
    fingerprint: str
    planned_iterations: int
    """The schedule's length, plus any extension."""
    platform: dict[str, str] = field(default_factory=dict)
    """The CPU type and library versions, on which the exact bits depend."""
    truth: Truth | None = None
    validation: np.ndarray | None = None
    """Some held-out rows, so that a report can score runs under one inference setting."""

    @property
    def params(self) -> Params:
        return self.state.params

    @property
    def settings(self) -> Settings:
        return Settings.from_options(self.config)

    @property
    def finished(self) -> bool:
        return len(self.state.history) >= self.planned_iterations


def _arrays(model: Model) -> dict[str, np.ndarray]:
    arrays: dict[str, Any] = {
        "W": model.params.weights,
        "sigma": model.params.sigma,
        "pi": model.params.pi,
        "usage": model.state.usage,
        "samples": model.samples,
        "validation": model.validation,
    }
    for column in fields(Step):
        values = [getattr(step, column.name) for step in model.state.history]
        arrays[f"history/{column.name}"] = np.array(values, dtype=str(column.type))
    if truth := model.truth:
        arrays |= {"truth/W": truth.weights, "truth/sigma": truth.sigma, "truth/pi": truth.pi}
        arrays["truth/shapes"] = truth.shapes
    return {name: np.asarray(value) for name, value in arrays.items() if value is not None}


def _attributes(model: Model) -> dict[str, Any]:
    layout = model.description.layout
    return {
        "config": json.dumps(model.config),
        "layout": json.dumps({"shape": layout.shape, "on_off": layout.on_off}),
        "preprocessing": json.dumps(model.description.preprocessing),
        "platform": json.dumps(model.platform),
        "fingerprint": model.fingerprint,
        "n_points": model.n_points,
        "planned_iterations": model.planned_iterations,
    }


def _checksum(file: h5py.File) -> str:
    """A digest of every dataset and of the attributes that describe the run."""
    digest = hashlib.sha256()
    for name in ("config", "layout", "preprocessing", "fingerprint", "planned_iterations"):
        digest.update(str(file.attrs[name]).encode())
    names: list[str] = []
    file.visit(names.append)
    for name in sorted(names):
        if isinstance(file[name], h5py.Dataset):
            values = np.asarray(file[name][()])
            digest.update(b"\0".join(values) if values.dtype.kind == "O" else values.tobytes())
    return digest.hexdigest()


def write_model(path: Path, model: Model) -> None:
    with creating_hdf5(path, "model", FORMAT_VERSION) as file:
        for name, values in _arrays(model).items():
            file[name] = values
        if names := model.description.feature_names:
            file.create_dataset("feature_names", data=names, dtype=h5py.string_dtype())
        file.attrs.update(_attributes(model))
        file.attrs["checksum"] = _checksum(file)


def model_path(path: str | Path) -> Path:
    """The model file that `path` names: the file itself, or a run's folder."""
    path = Path(path)
    return path / MODEL_NAME if os.path.isdir(path) else path


def read_model(path: str | Path, verify: bool = False) -> Model:
    """Read a model file or a run's folder. `verify` refuses a file changed since it was written."""
    path = model_path(path)
    with reading_hdf5(path, "model", FORMAT_VERSION) as file:
        if verify and file.attrs["checksum"] != _checksum(file):
            raise DamagedFileError(f"{path} is damaged: its checksum does not match")
        columns = [file["history"][column.name][()].tolist() for column in fields(Step)]
        params = Params(file["W"][()], float(file["sigma"][()]), np.asarray(file["pi"][()]))
        history = tuple(Step(*row) for row in zip(*columns, strict=True))
        return Model(
            state=FitState(params, history, file["usage"][()]),
            config=json.loads(file.attrs["config"]),
            description=_read_description(file),
            samples=file["samples"][()],
            n_points=int(file.attrs["n_points"]),
            fingerprint=str(file.attrs["fingerprint"]),
            planned_iterations=int(file.attrs["planned_iterations"]),
            platform=json.loads(file.attrs["platform"]),
            truth=_read_truth(file["truth"]) if "truth" in file else None,
            validation=file["validation"][()] if "validation" in file else None,
        )


def _read_description(file: h5py.File) -> Description:
    layout = json.loads(file.attrs["layout"])
    return Description(
        Layout(layout["shape"] and tuple(layout["shape"]), layout["on_off"]),
        json.loads(file.attrs["preprocessing"]),
        tuple(file["feature_names"].asstr()[()]) if "feature_names" in file else None,
    )


def _read_truth(group: h5py.Group) -> Truth:
    shapes = group["shapes"][()] if "shapes" in group else None
    return Truth(group["W"][()], float(group["sigma"][()]), float(group["pi"][()]), shapes)
