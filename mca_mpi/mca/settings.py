"""The options of an MCA fit. Imports nothing heavy, since `--help` needs it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from mca_mpi.errors import InputError

SELECTIONS = ("l2", "l1", "greedy")
CUTS = ("ramp", "none", "full")
PARAMETERS = ("W", "sigma", "pi")
MAX_STATES = 1 << 20
MAX_CANDIDATES = 1024

# Where an option's name on the command line and in `config` differs from the field's.
_OPTION_NAMES = {"n_units": "units", "n_candidates": "candidates", "n_iterations": "iterations"}


class SettingError(InputError):
    """A bad setting. `template` has `{field}` for each name, so an interface can use its own."""

    def __init__(self, template: str) -> None:
        super().__init__(template)
        self.template = template

    def __str__(self) -> str:
        flags = {name: "--" + option.replace("_", "-") for name, option in option_names().items()}
        return self.worded(flags)

    def worded(self, names: Mapping[str, str]) -> str:
        text = self.template
        for name in option_names():
            text = text.replace(f"{{{name}}}", names.get(name, name))
        return text


@dataclass(frozen=True)
class Settings:
    """Everything but the data and the start that decides a fit's result."""

    n_units: int = 100
    """H"""
    n_candidates: int = 10
    """H′"""
    max_active: int = 4
    """γ"""
    n_iterations: int = 40
    seed: int = 0
    selection: str = "l2"
    greedy_rounds: int = 1
    weight_noise: float = 0.005
    cut: str = "ramp"
    prune: float = 1e-4
    freeze: tuple[str, ...] = ()
    refine: bool = False
    unit_priors: bool = False
    """A prior π_h for each unit."""
    signed: bool = False
    """Weights of either sign, combined by the largest magnitude."""

    def __post_init__(self) -> None:
        counts = ("n_units", "n_candidates", "max_active", "n_iterations", "greedy_rounds")
        for name, least in {**dict.fromkeys(counts, 1), "seed": 0}.items():
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
                raise SettingError(f"{{{name}}} must be an integer >= {least}, not {value!r}")
            object.__setattr__(self, name, int(value))
        for name in ("weight_noise", "prune"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) < 1:
                raise SettingError(f"{{{name}}} must be at least 0 and below 1, not {value!r}")
            object.__setattr__(self, name, float(value))
        for name in ("refine", "unit_priors", "signed"):
            value = getattr(self, name)
            if value not in (True, False):
                raise SettingError(f"{{{name}}} must be true or false, not {value!r}")
            object.__setattr__(self, name, bool(value))
        frozen = self.freeze.split(",") if isinstance(self.freeze, str) else list(self.freeze)
        frozen = [str(name).strip() for name in frozen if name]
        for name, values, allowed in (
            ("selection", [self.selection], SELECTIONS),
            ("cut", [self.cut], CUTS),
            ("freeze", frozen, PARAMETERS),
        ):
            for value in values:
                if value not in allowed:
                    raise SettingError(f"{{{name}}} takes {', '.join(allowed)}, not {value!r}")
        object.__setattr__(self, "freeze", tuple(name for name in PARAMETERS if name in frozen))
        self._check_combination()

    def _check_combination(self) -> None:
        if self.n_candidates > self.n_units:
            raise SettingError(
                f"{{n_candidates}} ({self.n_candidates}) cannot exceed {{n_units}} ({self.n_units})"
            )
        if self.max_active > self.n_candidates:
            raise SettingError(
                f"{{max_active}} ({self.max_active}) cannot exceed "
                f"{{n_candidates}} ({self.n_candidates})"
            )
        if self.n_candidates > MAX_CANDIDATES or self.n_multi_states > MAX_STATES:
            raise SettingError(
                f"{{n_candidates}} {self.n_candidates} with {{max_active}} {self.max_active} gives "
                f"too many states to enumerate (the limits are {MAX_STATES:,} states a point and "
                f"{MAX_CANDIDATES:,} candidates): lower either"
            )
        if self.signed and self.selection != "greedy":
            raise SettingError(
                f"{{signed}} needs {{selection}} greedy: {self.selection} bounds the overshoot "
                "of a maximum, which does not hold for signed weights"
            )
        if self.refine and "W" in self.freeze:
            raise SettingError("{refine} moves units, so it cannot go with W in {freeze}")

    @property
    def n_multi_states(self) -> int:
        """The states of a point with two or more active units."""
        return sum(math.comb(self.n_candidates, k) for k in range(2, self.max_active + 1))

    @property
    def pruning_limits(self) -> tuple[float, float]:
        """The least q of a multi-unit, and of a single-unit, state in the W statistics."""
        return max(self.prune, 1e-30), max(self.prune / 100, 1e-30)

    @property
    def greedy_round_ends(self) -> tuple[int, ...]:
        """How many candidates are taken after each greedy round; earlier rounds round up."""
        places = self.n_candidates - 1
        rounds = min(self.greedy_rounds, places)
        return tuple(1 + -(-places * done // rounds) for done in range(1, rounds + 1))

    def to_options(self) -> dict[str, Any]:
        """The settings under their command-line names, ready for JSON."""
        options = {option: getattr(self, name) for name, option in option_names().items()}
        return {**options, "freeze": list(self.freeze)}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Settings:
        """The inverse of `to_options`. Other keys are ignored; missing ones take the default."""
        names = option_names().items()
        return cls(**{name: options[option] for name, option in names if option in options})


def option_names() -> dict[str, str]:
    """Each field of `Settings`, and its name in a config."""
    return {field.name: _OPTION_NAMES.get(field.name, field.name) for field in fields(Settings)}


def with_search(settings: Settings, given: Mapping[str, Any]) -> Settings:
    """A model's settings under another truncation, given by command-line names."""
    options = settings.to_options()
    names = ("candidates", "max_active", "selection", "greedy_rounds")
    search = {name: given[name] for name in names if given.get(name) is not None}
    return Settings.from_options(options | search | fit_sizes(search, options))


def fit_sizes(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """H, H′ and γ, where the defaults of those not given yield to those that were."""
    units, candidates, active = (given.get(name) for name in ("units", "candidates", "max_active"))
    if units is None:
        units = defaults["units"]
    if candidates is None:
        candidates = min(max(defaults["candidates"], active or 0), units)
    if active is None:
        active = min(defaults["max_active"], candidates)
    return {"units": units, "candidates": candidates, "max_active": active}
