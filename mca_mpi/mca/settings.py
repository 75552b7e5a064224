"""The options of an MCA fit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mca_mpi.errors import InputError
from mca_mpi.options import NAMES, SWITCH, Kind, Options, flag, number, one_of, option, whole
from mca_mpi.parallel.launch import default_threads
from mca_mpi.parts import names

if TYPE_CHECKING:  # `--help` must not wait for Numba
    from mca_mpi.parts.noise import Noise
    from mca_mpi.parts.prior import Prior
    from mca_mpi.parts.rule import Rule

SELECTIONS = ("l2", "l1", "greedy")
MAX_STATES = 1 << 20
MAX_CANDIDATES = 1024
MAX_CAUSES = 64
"""The most units that search lets be on at once."""
MAX_SEARCH_UNITS = 65_535
METHODS = ("published", "search")
PUBLISHED_ONLY = ("candidates", "selection", "greedy_rounds", "weight_noise", "cut", "prune")
AUTO = "auto"
_UNITS = Kind(
    "an integer >= 1, or auto",
    lambda value: value == AUTO if isinstance(value, str) else whole().accepts(value),
    lambda value: value if isinstance(value, str) else int(value),
    "N|auto",
    lambda text: text if text == AUTO else int(text),
    since=lambda value: 3 if value == AUTO else 1,
)
_FIRST_UNITS = 64
PARTS = ("amplitudes", "combine", "noise_model")


@dataclass(frozen=True)
class Settings(Options):
    """Everything but the data and the start that decides a fit's result.

    Its arguments are the model's options of `mca-mpi run`, with `n_units`, `n_candidates` and
    `n_iterations` for `--units`, `--candidates` and `--iterations`. The default of each is what a
    file without it means, so `method` is "published" here.
    """

    n_units: int = option(100, _UNITS, "hidden causes, H, or auto", "units")
    n_candidates: int = option(
        10, whole(), "units that may combine in a point, H′", "candidates", role="inference"
    )
    max_active: int = option(
        4,
        whole(),
        "the most units on at once, γ",
        role="inference",
    )
    n_iterations: int = option(
        40, whole(), "the length of the schedule, in passes over the data", "iterations"
    )
    seed: int = option(0, whole(0), "of every random draw")
    selection: str = option(
        "l2", one_of(*SELECTIONS), "how candidates are chosen", role="inference"
    )
    greedy_rounds: int = option(1, whole(), "rounds of `greedy`", role="inference")
    weight_noise: float = option(0.005, number(0, 1), "a fraction of the mean weight")
    cut: str = option("ramp", one_of("ramp", "none", "full"), "when the data cut applies")
    prune: float = option(1e-4, number(0, 1), "least mass in the W statistics")
    freeze: tuple[str, ...] = option((), NAMES, "parameters to hold fixed, as model.h5 names them")
    refine: bool = option(False, SWITCH, "recycle dead and duplicate units; split overloaded ones")
    unit_priors: bool = option(False, SWITCH, "learn a prior for each unit, and give it as pi")
    signed: bool = option(False, SWITCH, "weights of either sign; the largest magnitude wins")
    method: str = option(
        "published",
        one_of(*METHODS),
        "local search, which needs no tuning, or the paper's E-step",
        role="inference",
        since=2,
    )
    combine: str = option("max", names.kind("combine"), "how causes combine", since=2)
    noise_model: str = option(
        "gaussian",
        names.kind("noise_model"),
        "counts are poisson or, if they vary more, negative-binomial",
        since=2,
    )
    missing: bool = option(
        False, SWITCH, "NaN and empty cells are unobserved, not errors", role="inference", since=2
    )
    amplitudes: str = option(
        "binary", names.kind("amplitudes"), "causes are on or off, or come in strengths", since=3
    )
    fast_paths: bool = option(
        True, SWITCH, "let search use integer kernels where it has them", role="inference", since=3
    )
    row_sizes: bool = option(
        False, SWITCH, "each row has a factor on its mean; on for a matrix of counts", since=3
    )
    column_noise: bool = option(
        False, SWITCH, "each column has a baseline and a noise level; on for a matrix", since=3
    )
    outliers: bool = option(
        False, SWITCH, "leave out values and rows that no cause explains; on for a matrix", since=3
    )
    thin: bool = option(
        False, SWITCH, "units that the data does not need stay unused; on for a matrix", since=3
    )

    replicates: int = option(
        0, whole(0), "refits to halves of the rows, which give each cause a stability", since=3
    )
    is_auto: bool = False
    """Whether `units` is "auto". `n_units` is then the number that a fit begins with."""

    def all_options(self) -> dict[str, Any]:
        return super().all_options() | ({"units": AUTO} if self.is_auto else {})

    @property
    def prior(self) -> "type[Prior]":
        return names.find("amplitudes", self.amplitudes)

    @property
    def rule(self) -> "type[Rule]":
        rule = names.find("combine", self.combine)
        return rule.either_sign() if self.signed else rule

    @property
    def noise(self) -> "type[Noise]":
        noise = names.find("noise_model", self.noise_model)
        return noise.by_column() if self.column_noise else noise

    def _check_combination(self) -> None:
        if str(self.n_units) == AUTO:
            object.__setattr__(self, "is_auto", True)
            object.__setattr__(self, "n_units", _FIRST_UNITS)
        if self.is_auto and not self.thin:
            raise InputError("--units auto needs --refine and --thin, and a pi that is learnt")
        if self.refine and "W" in self.freeze:
            raise InputError("--refine moves units, so it cannot go with W in --freeze")
        if self.thin and not (self.refine and "pi" not in self.freeze):
            raise InputError("--thin needs --refine, and cannot go with pi in --freeze")
        if self.freeze:
            self._check_frozen()
        if self.signed and self.noise.is_positive():
            raise InputError(f"--noise-model {self.noise_model} is not built for --signed")
        if self.method == "search":
            self._check_parts()
            self._check_search()
        else:
            self._check_published()

    def _check_frozen(self) -> None:
        known = self.parameters
        for name in (name for name in self.freeze if name not in known):
            raise InputError(
                f"--freeze must be some of {', '.join(known)}, not {','.join(self.freeze)!r}: "
                f"this model has no {name}"
            )
        object.__setattr__(self, "freeze", tuple(sorted(self.freeze, key=known.index)))

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the model's, in files and for `--freeze`."""
        from mca_mpi.parts.sizes import Sizes

        names = ["W", *self.noise.parameters(), *self.prior.parameters()]
        names += ["unit_pi"] * (self.has_unit_priors and not self.unit_priors)
        names += Sizes.parameters() * self.row_sizes + ("outlier_limits",) * self.outliers
        return tuple(names)

    @property
    def start_parameters(self) -> tuple[str, ...]:
        """Those that a given start must have. The others can be read off the rows."""
        noise = names.find("noise_model", self.noise_model)
        return "W", *noise.parameters(), *self.prior.parameters()

    @property
    def has_unit_priors(self) -> bool:
        is_graded = self.amplitudes != "binary" and self.prior.is_graded
        return self.unit_priors or self.thin or is_graded

    def _check_parts(self) -> None:
        noise = f"--noise-model {self.noise_model}"
        if self.row_sizes and not self.noise.is_of_counts():
            raise InputError(f"--row-sizes is for counts, not for {noise}")
        if self.column_noise and self.noise is names.find("noise_model", self.noise_model):
            raise InputError(f"--column-noise is not built for {noise}")
        if self.amplitudes != "binary" and self.prior.is_graded:
            if self.noise.limits[1] < math.inf:
                raise InputError(f"amplitudes have no limit, so they cannot go with {noise}")
            if math.isnan(self.rule.slope(1.0, 1.0)):
                raise InputError(f"--combine {self.combine} needs a `slope` for graded amplitudes")

    def _check_search(self) -> None:
        if self.n_units > MAX_SEARCH_UNITS:
            raise InputError(f"--method search takes at most {MAX_SEARCH_UNITS:,} --units")
        if self.max_active > MAX_CAUSES:
            raise InputError(f"--max-active cannot exceed {MAX_CAUSES} under --method search")
        if not self.is_auto:
            object.__setattr__(self, "max_active", min(self.max_active, self.n_units))

    def _check_published(self) -> None:
        if option := beyond_the_paper(vars(self)):
            raise InputError(f"{option} is built only for --method search")
        units, candidates, active = self.n_units, self.n_candidates, self.max_active
        if candidates > units:
            raise InputError(f"--candidates ({candidates}) cannot exceed --units ({units})")
        if active > candidates:
            raise InputError(f"--max-active ({active}) cannot exceed --candidates ({candidates})")
        if candidates > MAX_CANDIDATES or self.n_multi_states > MAX_STATES:
            raise InputError(
                f"--candidates {candidates} with --max-active {active} gives too many states to "
                f"enumerate (the limits are {MAX_STATES:,} states a point and "
                f"{MAX_CANDIDATES:,} candidates): lower either"
            )
        if self.either_sign and self.selection != "greedy":
            raise InputError(
                f"{self.either_sign} needs --selection greedy: {self.selection} bounds the "
                "overshoot of a maximum, which does not hold for signed weights"
            )

    @classmethod
    def chosen(
        cls, given: Mapping[str, Any], defaults: Mapping[str, Any], of_matrix: bool = False
    ) -> "Settings":
        """From checked options over `defaults`. An H′ or γ that is not given yields to the rest.

        Search takes nothing for granted `of_matrix`. Patches and generated rows are even and clean,
        and a user's own part keeps the plain model.
        """
        given = {**given, "method": choose_method(given, defaults)}
        if given["method"] == "search":
            return cls._chosen_for_search(given, defaults, of_matrix)
        if option := _only_for_search(given):
            raise InputError(f"{option} is built only for --method search")
        usual = cls().to_options() | dict(defaults)
        if usual.get("method") == "search":
            usual["max_active"] = min(usual["max_active"], cls.max_active)
        if given.get("signed") or given.get("combine") == "sum":
            usual["selection"] = "greedy"
        units = given.get("units", usual["units"])
        most = min(max(usual["candidates"], given.get("max_active", 0)), units)
        usual["candidates"] = given.get("candidates", most)
        usual["max_active"] = min(usual["max_active"], usual["candidates"])
        return cls.from_options(usual | dict(given))

    @classmethod
    def _chosen_for_search(
        cls, given: Mapping[str, Any], defaults: Mapping[str, Any], of_matrix: bool
    ) -> "Settings":
        """A γ that was meant for the published method is no cap."""
        options = {"refine": "W" not in given.get("freeze", ()), **defaults}
        if defaults.get("method") != "search":
            options["max_active"] = MAX_CAUSES
        named = {name: it for name, it in (options | dict(given)).items() if name in PARTS}
        of_matrix &= all(names.find(name, it).is_built_in() for name, it in named.items())
        usual = usual_for(options | dict(given), of_matrix)
        if of_matrix and usual["thin"] and given.get("thin", True) and "units" not in given:
            options["units"] = defaults.get("units", AUTO)
        options = usual | options | dict(given)
        shaping = {name: options[name] for name in options.keys() & {"units", "signed", "combine"}}
        shaping = {name: it for name, it in shaping.items() if it != AUTO}
        shaping["combine"] = "sum" if shaping.get("combine") == "sum" else "max"
        plain = cls.chosen(shaping | {"method": "published"}, {}).to_options()
        for name in PUBLISHED_ONLY:
            if given.get(name, plain[name]) != plain[name]:
                raise InputError(
                    f"{flag(name)} is for the published method, not for --method search"
                )
            options[name] = plain[name]
        return cls.from_options(options)

    def for_inference(self, given: Mapping[str, Any]) -> "Settings":
        """These settings, with those of the `given` options that may change after a fit."""
        free = given.keys() & {declared.name for declared in self.declared(role="inference")}
        return self.chosen({name: given[name] for name in free}, self.all_options())

    def for_units(self, n_units: int) -> "Settings":
        """For a model that has come to have so many units."""
        if n_units == self.n_units and not self.is_auto:
            return self
        cap = {} if self.is_capped else {"max_active": MAX_CAUSES}
        return self.chosen({"units": n_units, **cap}, self.all_options())

    @property
    def learns_noise(self) -> bool:
        return not {*self.noise.parameters()} <= {*self.freeze}

    @property
    def either_sign(self) -> str:
        """The flag by which weights may be negative, if any."""
        return "--combine sum" if self.combine == "sum" else "--signed" * self.signed

    @property
    def is_capped(self) -> bool:
        most = MAX_CAUSES if self.is_auto else min(self.n_units, MAX_CAUSES)
        return self.method != "search" or self.max_active < most

    def __str__(self) -> str:
        model = f"H = {AUTO if self.is_auto else self.n_units}" + ", summed" * (
            self.combine == "sum"
        )
        model += f", {self.amplitudes}" * (self.amplitudes != "binary")
        noise = self.noise_model.replace("poisson", "Poisson")
        model += f", {noise} noise" * (noise != "gaussian")
        if self.method == "search":
            return f"{model}, by search" + f", γ = {self.max_active}" * self.is_capped
        sizes = f"H′ = {self.n_candidates}, γ = {self.max_active}"
        return f"{model}, {sizes}, selection {self.selection}"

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


def usual_for(options: Mapping[str, Any], of_matrix: bool = False) -> dict[str, bool]:
    """The switches that are on for these parts, unless they are set."""
    prior, noise = options.get("amplitudes", "binary"), options.get("noise_model", "gaussian")
    is_graded = prior != "binary" and names.find("amplitudes", prior).is_graded
    are_counts = noise != "gaussian" and names.find("noise_model", noise).is_of_counts()
    frozen = {*options.get("freeze", ())}
    learns_noise = noise == "gaussian" and (is_graded or (of_matrix and "sigma" not in frozen))
    can_thin = bool(options.get("refine")) and "pi" not in frozen
    return {
        "row_sizes": are_counts,
        "column_noise": learns_noise,
        "outliers": of_matrix,
        "thin": can_thin and (of_matrix or is_graded or options.get("units") == AUTO),
    }


def unset_parts(given: Mapping[str, Any], settings: Settings) -> tuple[str, ...]:
    """Those that the data may choose. Frozen parameters or a sign belong to the usual parts."""
    if settings.method != "search" or settings.freeze:
        return ()
    return tuple(
        name for name in PARTS if name not in given and (name, settings.signed) != ("combine", True)
    )


def beyond_the_paper(options: Mapping[str, Any]) -> str | None:
    """The first option that asks for a part which the published method lacks."""
    built = {"amplitudes": ("binary",), "combine": ("max", "sum"), "noise_model": ("gaussian",)}
    others = (name for name in built if options.get(name, built[name][0]) not in built[name])
    sizes = "--row-sizes" if options.get("row_sizes") else None
    return next((f"{flag(name)} {options[name]}" for name in others), sizes)


def _only_for_search(options: Mapping[str, Any]) -> str | None:
    """That, or one with which the published method can apply a model but not learn it."""
    switches = (flag(name) for name in ("column_noise", "outliers", "thin") if options.get(name))
    auto = "--units auto" if options.get("units") == AUTO else None
    return beyond_the_paper(options) or next(switches, auto)


def choose_method(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """Search, unless the other is named, an option needs it, or the defaults have it and it can."""
    if "method" in given:
        return given["method"]
    if given.keys() & PUBLISHED_ONLY or given.get("device") == "cuda":
        return "published"
    return "search" if _only_for_search(given) else defaults.get("method", "search")


@dataclass(frozen=True)
class Hardware(Options):
    """What a rank computes on.

    Parameters
    ----------
    threads : int
    device : "cpu" or "cuda"
    """

    threads: int = option(1, whole(), "threads a rank")
    device: str = option("cpu", one_of("cpu", "cuda"), "where the E-step runs; a GPU for each rank")

    @classmethod
    def chosen(cls, given: Mapping[str, Any]) -> "Hardware":
        threads = given.get("threads")
        return cls(default_threads() if threads is None else threads, given.get("device", "cpu"))
