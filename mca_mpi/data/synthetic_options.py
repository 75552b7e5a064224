"""The options of generated data. Imports nothing heavy, since `--help` needs it."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from mca_mpi.errors import InputError

DEFAULTS: dict[str, dict[str, Any]] = {
    "bars": {"generator_pi_h": 2.0, "generator_noise": 2.0, "generator_amplitude": 10.0},
    "gabors": {
        "generators": 400,
        "generator_pi_h": 2.0,
        "generator_noise": 0.0,
        "generator_amplitude": 10.0,
        "wave_number": 1.0,
        "shape_angle": 45.0,
        "shape_min": 0.15,
        "shape_max": 0.55,
        "shape_spread": 0.15,
    },
}
_SIZES = {
    "bars": {"patches": 1000, "patch_size": 5},
    "gabors": {"patches": 150_000, "patch_size": 26},
}
_LEAST_INTEGER = {"patches": 1, "patch_size": 2, "generators": 1, "seed": 0, "draw": 0}
# Closed ranges, narrow enough that the data and their squares fit float32.
_RANGES = {
    "generator_pi_h": (1e-6, math.inf),
    "generator_noise": (0.0, 1e12),
    "generator_amplitude": (1e-12, 1e12),
    "wave_number": (0.01, math.pi),
    "shape_angle": (1.0, 89.0),
    "shape_min": (0.01, 10.0),
    "shape_max": (0.01, 10.0),
    "shape_spread": (0.0, 1.0),
}


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def resolve(kind: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The checked options of this kind of data, with defaults. Other keys are ignored."""
    if kind not in DEFAULTS:
        raise InputError(f"generated data is one of {', '.join(DEFAULTS)}, not {kind!r}")
    chosen = {"seed": 0, "draw": 0, **_SIZES[kind], **DEFAULTS[kind]}
    chosen |= {key: options[key] for key in chosen if options.get(key) is not None}
    for key, value in chosen.items():
        if key in _LEAST_INTEGER:
            least = _LEAST_INTEGER[key]
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
                raise InputError(f"{_flag(key)} must be an integer >= {least}, not {value!r}")
            chosen[key] = int(value)
        else:
            low, high = _RANGES[key]
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if not (is_number and math.isfinite(value) and low <= value <= high):
                raise InputError(f"{_flag(key)} must be from {low:g} to {high:g}, not {value!r}")
            chosen[key] = float(value)
    if kind == "bars":
        chosen["generators"] = 2 * chosen["patch_size"]
    elif chosen["shape_min"] > chosen["shape_max"]:
        raise InputError(
            f"--shape-min ({chosen['shape_min']:g}) cannot exceed "
            f"--shape-max ({chosen['shape_max']:g})"
        )
    if chosen["generator_pi_h"] > chosen["generators"]:
        raise InputError(
            f"--generator-pi-h ({chosen['generator_pi_h']:g}) cannot exceed the number of "
            f"generators ({chosen['generators']})"
        )
    return chosen
