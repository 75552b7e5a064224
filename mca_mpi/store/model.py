"""model.h5: a model, finished or not, with all that a report or a resumed run needs."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mca_mpi.data.dataset import Description, Truth
from mca_mpi.data.options import Holdout
from mca_mpi.data.stored import Format, read_description, refuse_unknown
from mca_mpi.data.synthetic_options import Gabors
from mca_mpi.errors import InputError
from mca_mpi.mca.params import FitState, Level, Memory, Params, Step, no_marks
from mca_mpi.mca.settings import Settings
from mca_mpi.options import flag
from mca_mpi.parts.names import KNOWN
from mca_mpi.store.files import DamagedFileError, creating_hdf5, reading_hdf5

MODEL = Format("model", (Gabors, Holdout, Settings))
MODEL_NAME = "model.h5"
ORIGIN = ("preset", "inputs", "init", "validation", "known", "groups")
CONTENTS: tuple[str, ...] = ("generated", "init_digest", "validation_fingerprint", "choice")
CONTENTS += ("pinned_names", "pinned_digest")
"""What a config holds beside the declared options: the names of its inputs, what they were, and
why the parts were chosen."""
HISTORY = {"free_energy": float, "sigma": float, "pi": float, "n_used": int, "seconds": float}
HISTORY |= {"validation_free_energy": float, "n_moves": int}
"""The columns, in the order of `Step`'s fields. One that a file lacks takes its default."""
_FIELDS = dict(zip(HISTORY, (field.name for field in fields(Step)), strict=True))


@dataclass(frozen=True)
class Model:
    state: FitState
    config: dict[str, Any]
    """The options of the run, under their command-line names. An absent one is at its default."""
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
    stability: np.ndarray | None = None
    """(H,): from 0 to 1, if there were replicates."""

    @property
    def params(self) -> Params:
        return self.state.params

    @property
    def settings(self) -> Settings:
        """With the number of units that it has, once it has any."""
        settings = Settings.from_options(self.config)
        is_found = settings.is_auto and self.params.n_units
        return settings.for_units(self.params.n_units) if is_found else settings

    @property
    def finished(self) -> bool:
        return len(self.state.history) >= self.planned_iterations

    @property
    def history(self) -> dict[str, np.ndarray]:
        steps = self.state.history
        return {
            name: np.array([getattr(step, _FIELDS[name]) for step in steps], kind)
            for name, kind in HISTORY.items()
        }


def steps_of(history: Mapping[str, np.ndarray]) -> tuple[Step, ...]:
    """The inverse of `Model.history`."""
    columns = {_FIELDS[name]: history[name][()].tolist() for name in HISTORY if name in history}
    rows = zip(*columns.values(), strict=True)
    return tuple(Step(**dict(zip(columns, row, strict=True))) for row in rows)


def _checksum(file: h5py.File) -> str:
    """A digest of every dataset and of the attributes that describe the run."""
    digest = hashlib.sha256()
    for name in ("config", "layout", "preprocessing", "fingerprint", "planned_iterations"):
        digest.update(str(file.attrs[name]).encode())
    digest.update(str(file.attrs.get("normalisation", "")).encode())
    names: list[str] = []
    file.visit(names.append)
    for name in sorted(names):
        if isinstance(file[name], h5py.Dataset):
            values = np.asarray(file[name][()])
            digest.update(b"\0".join(values) if values.dtype.kind == "O" else values.tobytes())
    return digest.hexdigest()


def write_model(path: Path, model: Model) -> None:
    arrays: dict[str, Any] = model.params.stored(settings := model.settings)
    arrays |= {"usage": model.state.usage, "samples": model.samples, "validation": model.validation}
    arrays |= {f"history/{name}": column for name, column in model.history.items()}
    arrays["outliers"] = model.state.outliers if settings.outliers else None
    arrays["stability"] = model.stability
    for level in model.state.path:
        own = level.params.stored(settings) | {"evidence": level.evidence, "score": level.score}
        arrays |= {f"path/{level.params.n_units}/{name}": it for name, it in own.items()}
    if truth := model.truth:
        arrays |= {"truth/W": truth.weights, "truth/sigma": truth.sigma, "truth/pi": truth.pi}
        arrays["truth/shapes"] = truth.shapes
    if memory := model.state.memory:
        arrays |= {f"memory/{name}": it for name, it in memory.shared.items()}
        arrays |= {"memory/states": memory.states, "memory/amplitudes": memory.amplitudes}
    with creating_hdf5(path) as file:
        MODEL.write_header(file, model.config, model.description, fingerprint=model.fingerprint)
        if model.params.rule.additive and model.params.noise.is_positive():
            file.attrs["format_version"] = 3  # version 2 has each of these, but not both
        file.attrs.update(n_points=model.n_points, planned_iterations=model.planned_iterations)
        file.update({name: values for name, values in arrays.items() if values is not None})
        file.attrs.update(platform=json.dumps(model.platform), checksum=_checksum(file))


def model_path(path: str | Path) -> Path:
    """The model file that `path` names: the file itself, or a run's folder."""
    path = Path(path)
    return path / MODEL_NAME if os.path.isdir(path) else path


def read_config(file: h5py.File, path: Path) -> dict[str, Any]:
    config = json.loads(file.attrs["config"])
    refuse_unknown(config, (*MODEL.versions(), *ORIGIN, *CONTENTS), path)
    for option in (option for option in KNOWN if config.get(option) not in (None, *KNOWN[option])):
        raise InputError(
            f"{path} was made with {flag(option)} {config[option]}, which is not known here: "
            "import the module that defines it first, or upgrade mca-mpi"
        )
    return config


def change_warning(file: h5py.File, path: Path) -> str | None:
    if file.attrs.get("checksum") == _checksum(file):
        return None
    return (
        f"{path} was edited or is damaged: its checksum does not match. It is used as it is. "
        "If you did not edit it, copy it again, or take the run's model.previous.h5"
    )


def read_usable(path: str | Path, warn: Callable[[str], object]) -> Model:
    """A model to apply. Users may edit one, so a change is refused only if it leaves no model."""
    changes: list[str] = []
    model = read_model(path, changed=changes.append)
    width, layout = model.params.n_features, model.description.layout
    drawn = math.prod(layout.shape) * (1 + layout.on_off) if layout.shape else width
    if {model.samples.shape[1:], (drawn,)} != {(width,)}:
        problem = "the rows of W are not the size of the data"
        raise DamagedFileError(f"{model_path(path)} is damaged: {problem}")
    for text in changes:
        warn(text)
    return model


def read_model(
    path: str | Path, verify: bool = False, changed: Callable[[str], object] | None = None
) -> Model:
    """Read a model file or a run's folder.

    `verify` refuses a file that has changed since it was written; `changed` only hears of that.
    """
    path = model_path(path)
    with reading_hdf5(path, MODEL) as file:
        if verify and file.attrs["checksum"] != _checksum(file):
            raise DamagedFileError(f"{path} is damaged: its checksum does not match")
        if changed and (text := change_warning(file, path)):
            changed(text)
        config, history = read_config(file, path), steps_of(file["history"])
        settings = Settings.from_options(config)

        def restored(group: h5py.Group) -> Params:
            return Params.restored({it: group[it][()] for it in settings.parameters}, settings)

        try:
            params, levels = restored(file), file.get("path", {})
            coarser = tuple(
                Level(restored(it), float(it["evidence"][()]), float(it["score"][()]))
                for it in (levels[number] for number in sorted(levels, key=int))
            )
        except ValueError as error:
            raise DamagedFileError(f"{path} is damaged: {error}") from error
        marks = file["outliers"][()] if "outliers" in file else no_marks()
        return Model(
            state=FitState(params, history, file["usage"][()], _read_memory(file), marks, coarser),
            config=config,
            description=read_description(file, path),
            samples=file["samples"][()],
            n_points=int(file.attrs["n_points"]),
            fingerprint=str(file.attrs["fingerprint"]),
            planned_iterations=int(file.attrs["planned_iterations"]),
            platform=json.loads(file.attrs["platform"]),
            truth=_read_truth(file["truth"]) if "truth" in file else None,
            validation=file["validation"][()] if "validation" in file else None,
            stability=file["stability"][()] if "stability" in file else None,
        )


def _read_memory(file: h5py.File) -> Memory | None:
    if "memory" not in file:
        return None
    arrays = {name: values[()] for name, values in file["memory"].items()}
    states, amplitudes = arrays.pop("states"), arrays.pop("amplitudes", None)
    return Memory(arrays, states, amplitudes)


def _read_truth(group: h5py.Group) -> Truth:
    shapes = group["shapes"][()] if "shapes" in group else None
    return Truth(group["W"][()], float(group["sigma"][()]), float(group["pi"][()]), shapes)
