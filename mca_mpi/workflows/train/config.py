"""From a preset and options to the one flat config that a run stores and a resume compares."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mca_mpi.data.annotations.labels import names_column
from mca_mpi.data.files import split_name
from mca_mpi.data.load import is_matrix
from mca_mpi.data.matrices import patch_file
from mca_mpi.data.matrices.containers import container_format
from mca_mpi.data.options import DataOptions, Holdout, Normalisation, Preprocessing, sides
from mca_mpi.data.synthetic_options import GENERATORS
from mca_mpi.errors import InputError
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings, unset_parts, usual_for
from mca_mpi.options import flag
from mca_mpi.parallel import on_root
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.options import GENERATED
from mca_mpi.workflows.presets import PRESETS
from mca_mpi.workflows.train.holdout import validation_options
from mca_mpi.workflows.train.pinned import with_their_parts

_DIGESTS = {"init_digest": "--init", "validation_fingerprint": "--validation"}


def init_digest(start: Params | None) -> str | None:
    if start is None:
        return None
    digest = hashlib.sha256()
    for value in start.stored().values():
        digest.update(value.hex().encode() if isinstance(value, float) else value.tobytes())
    return digest.hexdigest()[:32]


def _are_images(call: Call) -> bool:
    """Collective. Whether the rows will be cut from images, or preprocessed as if they were."""
    options = DataOptions.from_options(call.given)
    return options.preprocess or not is_matrix(call.inputs, options, call.comm)


def _are_filtered(call: Call, config: Mapping[str, Any]) -> bool:
    """Collective. Whether the rows are patches that the filter for photographs has gone over."""
    if _are_images(call):
        return config["dog"]
    path = split_name(call.inputs[0])[0]
    about = on_root(call.comm, lambda: path.is_file() and patch_file.read_header(path)[0])
    return bool(about and about.preprocessing and about.preprocessing["dog"])


def _is_table(call: Call) -> bool:
    """Collective."""
    path = split_name(call.inputs[0])[0]
    return on_root(call.comm, lambda: path.is_file() and container_format(path) in (None, "xlsx"))


def parts_of(options: Mapping[str, Any]) -> Settings:
    """Settings with just the prior, the rule and the noise of these options."""
    names = options.keys() & {
        "amplitudes",
        "combine",
        "signed",
        "noise_model",
        "row_sizes",
        "column_noise",
    }
    parts = {name: options[name] for name in names}
    return Settings.from_options(usual_for(parts) | parts | {"method": "search"})


def parts_of_start(start: Params) -> dict[str, Any]:
    return {part.option: part.name for part in (start.prior, start.rule, start.noise)}


def left_unset(stored: Mapping[str, Any]) -> dict[str, Any]:
    """What the options that are not given come to, where a run with this config is resumed."""
    return {**stored, **Settings.from_options(stored).all_options()} if stored else {}


def data_defaults(call: Call, generated: str | None) -> dict[str, Any]:
    """The data that suits the model which was asked for."""
    given = call.given
    model = parts_of(given)
    counts, adds = model.noise.is_positive(), model.rule.additive
    if generated:
        usual = {"generator_background": 0.5, "generator_amplitude": 5.0} if counts else {}
        return usual | {"generator_combine": "sum" if adds else "max", "row_sizes": False}
    if counts and _are_images(call):
        raw = {"clamp": 0, "dog": False, "subtract_mean": False, "on_off": False, "gain": "none"}
        return raw | {"row_sizes": False}  # the patches of an image share one exposure
    return {"on_off": False} if adds or given.get("signed") else {}


class Undecided(NamedTuple):
    """The parts of a model that the data is to choose, and the options that go with any choice."""

    names: tuple[str, ...]
    given: Mapping[str, Any]
    defaults: Mapping[str, Any]

    def settings_for(self, choices: Mapping[str, Any]) -> Settings:
        return Settings.chosen({**choices, **self.given}, self.defaults, of_matrix=True)


def resolve(
    call: Call, start: Params | None, stored: Mapping[str, Any]
) -> tuple[dict[str, Any], Undecided | None]:
    """Collective. `stored` is the config of the run that is to be resumed, or empty."""
    inputs, given, earlier = call.inputs, call.given, stored.get("preset")
    pins = {name: it for name in ("known", "groups") if (it := call[name] or stored.get(name))}
    for name in pins:
        given = with_their_parts(given, flag(name))
    preset = given.get("preset", earlier if earlier in PRESETS else "demo")
    unset = left_unset(stored) if earlier in (preset, None) else {}
    defaults = dict(PRESETS[preset])
    held_out = (
        name for name in ("validation", "validation_by", "validation_gap") if unset.get(name)
    )
    validation = validation_options({name: unset[name] for name in held_out} | given)
    generated = None if inputs else defaults["generated"]
    if preset in ("paper", "fast") and not inputs:
        raise InputError(f"--preset {preset} needs images: name a folder of them as the input")
    source = GENERATORS[generated] if generated else DataOptions
    for name in (it.name for it in (*GENERATED, *Normalisation.declared()) if it.name in given):
        if not source.declared(name) or (generated, name) == ("bars", "generators"):
            raise InputError(f"{flag(name)} does not apply to this run's data")
    if generated == "bars":
        defaults["units"] = sum(sides(given.get("patch_size", defaults["patch_size"])))
    defaults |= data_defaults(call, generated)
    if start is not None:
        separate = any(map(np.ndim, start.prior.stored().values()))
        defaults |= {"unit_priors": separate and not start.prior.is_graded} | parts_of_start(start)
        if given.get("units", start.n_units) != start.n_units:
            found = f"{start.n_units} units, not --units {given['units']}"
            raise InputError(f"--init {call['init']} has {found}")
    config: dict[str, Any] = {"preset": preset, "inputs": list(map(os.path.abspath, inputs))}
    if names_column(column := pins.get("groups")) and inputs and _is_table(call):
        given = given | {"ignore_columns": [*given.get("ignore_columns", ()), column]}
    config |= source.from_options(defaults | unset | given).to_options() | {"generated": generated}
    are_patches = bool(generated) or _are_images(call) or _are_filtered(call, config)
    of_matrix = preset == "demo" and not are_patches
    if pins and (start is not None or not of_matrix):
        raise InputError(f"{flag(next(iter(pins)))} is for a matrix, without --init or --preset")
    if of_matrix:
        del defaults["units"]
    if start is not None:
        defaults["units"] = start.n_units
    if "method" not in defaults | given and not of_matrix and _are_filtered(call, config):
        defaults["method"] = "search"  # so that the preset's cap holds, which asks for edge filters
    settings = Settings.chosen(given, defaults | unset, of_matrix)
    config |= settings.to_options() | validation
    config |= pins
    config["init"] = call["init"] or unset.get("init")
    config["init_digest"] = init_digest(start) or unset.get("init_digest")
    is_open = of_matrix and start is None
    return config, Undecided(unset_parts(given, settings), given, defaults) if is_open else None


def differences(stored: dict[str, Any], config: dict[str, Any]) -> list[str]:
    """How a stored run differs from this one. An option that either lacks is at its default."""
    # Version 0.1.0 saved a fit in Python without its digests, which are then not known.
    known = config.keys() & (_DIGESTS if "inputs" in stored else stored).keys()
    found = [
        f"its {name} differs"
        for key, name in _DIGESTS.items()
        if key in known and stored.get(key) != config[key]
    ]
    owners: list[Any] = [Settings, Holdout]
    stored = stored | Settings.from_options(stored).to_options()  # in their normal form
    kinds = [of.get("generated") or "from files" for of in (stored, config)]
    if "inputs" not in stored or "inputs" not in config:
        pass  # one was fitted to an array, and only the fingerprint tells its data
    elif kinds[0] != kinds[1]:
        found.append("its data is {}, not {}".format(*kinds))
    else:
        owners += [GENERATORS[kinds[0]]] if config["generated"] else [Preprocessing, DataOptions]
    changes = {key: both for owner in owners for key, *both in owner.differences(stored, config)}
    for key, both in changes.items():
        there, here = (json.dumps(value).strip('"') for value in both)
        found.append(f"{flag(key)} is {there} there and {here} here")
    return found
