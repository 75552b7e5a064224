"""Which prior, rule and noise suit the data: short fits to a sample, judged on held-out rows.

Binary causes are tried first, since they are quick. Graded ones start from their fields, and only
if the residuals show that amplitudes vary. A model must beat a simpler one by more than chance.
"""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr

from mca_mpi.data.rows import dense
from mca_mpi.errors import InputError
from mca_mpi.mca import em
from mca_mpi.mca.inference import infer, warm_up
from mca_mpi.mca.method import Wanted
from mca_mpi.mca.outliers.marks import as_mask
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import AUTO, Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm, on_root

_MOST_ROWS, _MOST_COLUMNS, _FEWEST_ROWS = 2000, 400, 40
_HELD = 5  # one row in so many
_FEW_UNITS = 32
"""Up to so many, the trials have the given number. Beyond it they find their own."""
_PASSES, _LATER_PASSES = 16, 6
_CLEARLY = 2  # standard errors
_VARYING = 1.25
"""The residuals' variance along the active fields, over the noise's, from which amplitudes vary."""
_DOUBTFUL = 0.02
"""The probability that a cause which is taken to be on is off."""
_ALIKE = 0.8  # a cosine
_SPARSE = 0.25
"""Below this share of non-zeros only Poisson noise is cheap, so a dispersion must double the
variance. Otherwise it must add this share:"""
_NOTABLE = 0.1
_FEW_LEVELS, _CROWDED = 15, 0.1
_WHOLE_ROWS = 250
"""So many are read with all their columns, of which there may be very many."""


class Family(NamedTuple):
    amplitudes: str
    combine: str
    noise_model: str

    def __str__(self) -> str:
        return f"{self.amplitudes} causes, {self.combine}, {self.noise_model} noise"


_NOISES = "gaussian", "poisson", "negative-binomial"
_SHAPES = ("binary", "max"), ("binary", "sum"), ("graded", "sum"), ("graded", "max")
FAMILIES = sorted(
    (Family(*shape, noise) for shape in _SHAPES for noise in _NOISES),
    key=lambda it: it[:2] == ("binary", "sum") and it.noise_model != "gaussian",
)
"""The simplest first. But counts that add are taken to be amounts, unless they clearly are not."""


class Choice(NamedTuple):
    settings: Settings
    reason: str
    """What was chosen, and by what margin."""


class Trial(NamedTuple):
    params: Params
    evidence: np.ndarray
    """Of each held-out row, less its share of half a nat for each weight in use."""
    is_binary: bool
    """Whether causes are clearly on or off, and the residuals show no amplitudes."""


def _margin(one: Trial, other: Trial) -> tuple[float, float]:
    """In nats a row, with its standard error. No few rows decide it."""
    gains = one.evidence - other.evidence
    gains = gains.clip(*np.quantile(gains, [0.01, 0.99]))
    return float(gains.mean()), float(gains.std() / math.sqrt(len(gains)))


def _best(trials: Mapping[Family, Trial]) -> Family:
    """The simplest that no other clearly beats."""
    ranked = sorted(trials, key=FAMILIES.index)
    top = max(ranked, key=lambda it: _margin(trials[it], trials[ranked[0]])[0])
    margins = ((it, *_margin(trials[top], trials[it])) for it in ranked)
    return next(it for it, gain, error in margins if gain <= _CLEARLY * error)


@dataclass(frozen=True)
class _Trials:
    """Every rank has the sample. They fit it together, and each judges the result."""

    rows: np.ndarray
    held: np.ndarray
    settings: Settings
    are_counts: bool
    hardware: Hardware
    comm: Comm

    def _options(self, family: Family) -> dict[str, Any]:
        usual = self.settings
        options: dict[str, Any] = {"seed": usual.seed, "signed": usual.signed}
        options |= {"missing": usual.missing, **family._asdict()}
        options |= {"max_active": usual.max_active} if usual.is_capped else {}
        return options

    def under(self, family: Family, params: Params) -> Trial:
        """What the units add to a row without causes, as it is, but summed."""
        settings = Settings.chosen(self._options(family) | {"fast_paths": False}, {}, True)
        summed = replace(params, weights=_own_fields(params).astype("f4"), rule=settings.rule())
        return self._judged(summed, settings)

    def run(self, family: Family, start: Params | None = None) -> Trial:
        usual, comm, options = self.settings, self.comm, self._options(family)
        if start:
            start = _converted(start, Settings.chosen(options, {}, of_matrix=True))
            options |= {"units": start.n_units, "iterations": _LATER_PASSES, "refine": False}
        else:
            is_found = usual.is_auto or usual.n_units > _FEW_UNITS
            options |= {"units": AUTO if is_found else usual.n_units, "iterations": _PASSES}
        settings, mine = Settings.chosen(options, {}, of_matrix=True), comm.share(len(self.rows))
        shard = Shard.of(self.rows[mine.start : mine.stop], comm, usual.missing)
        state = em.fit(shard, settings, comm, start=start, hardware=self.hardware, with_path=False)
        return self._judged(state.params, settings)

    def _judged(self, params: Params, settings: Settings) -> Trial:
        on_root(self.comm, lambda: warm_up(params, settings))
        wanted = Wanted(marginals=True, means=True)
        found = infer(self.held, params, settings, wanted, self.hardware.threads)
        is_left_out = as_mask(found.outliers, self.held.shape) | np.isnan(self.held)
        residuals, evidence = np.where(is_left_out, np.nan, self.held - found.means), found.evidence
        if self.are_counts and not params.noise.discrete:
            evidence = evidence + _for_rounding(residuals, params.noise.levels(params.n_features))
        curvatures = params.noise.curvatures(found.means) * ~is_left_out
        fields, q = _own_fields(params), found.marginals.astype(float)
        along = np.square((np.nan_to_num(residuals) * curvatures) @ fields.T)
        along /= curvatures @ np.square(fields).T + 1e-300
        variation, doubt = ((it * q).sum() / (q.sum() + 1) for it in (along, 1 - q))
        charge = np.count_nonzero(~params.is_unused) * params.n_features / 2 / len(self.rows)
        return Trial(params, evidence - charge, variation < _VARYING and doubt < _DOUBTFUL)


def _for_rounding(residuals: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """What turns each row's Gaussian density into the probability of its whole numbers."""
    z, half = -np.abs(residuals / levels), 0.5 / levels
    upper, lower = log_ndtr(z + half), log_ndtr(z - half)
    whole = upper + np.log(-np.expm1(np.minimum(lower - upper, -1e-300)))
    return np.nansum(whole + z * z / 2 + np.log(levels * math.sqrt(math.tau)), axis=1)


def _as_graded(params: Params, settings: Settings) -> dict[str, Any]:
    """Binary units that differ only in strength become one, and a background becomes a cause."""
    own = _own_fields(params)
    means = params.resting[None] + (params.probabilities[:, None] * own).sum(axis=0)
    even = own * np.sqrt(params.noise.curvatures(means))
    even = np.rint(even / (np.sqrt(np.square(even).sum(axis=1, keepdims=True)) + 1e-300) * 4096)
    alike, pi, kept = even @ even.T > _ALIKE * 4096**2, params.probabilities.copy(), list[int]()
    for unit in np.argsort(-pi, kind="stable")[: max((~params.is_unused).sum(), 1)].tolist():
        if alike[unit, kept].any():
            pi[kept[alike[unit, kept].argmax()]] += pi[unit]
        else:
            kept.append(unit)
    values, weights, pi = params.stored(), params.weights[kept], pi[kept].clip(0.001, 0.9)
    if params.noise.is_positive():
        weights = np.maximum(np.vstack([weights, params.resting]), params.resting / 100)
        pi, values["background"] = np.append(pi, 0.5), params.resting * 1e-6
    values |= settings.prior.start(len(weights), 0.1 * (not params.is_non_negative)).stored()
    return values | {"W": weights, "pi": pi, "slab_variance": 0.25}


def _converted(params: Params, settings: Settings) -> Params:
    """A start for another prior, or for another noise of counts."""
    is_other = settings.prior.is_graded and not params.prior.is_graded
    values = _as_graded(params, settings) if is_other else params.stored()
    return Params.restored({"dispersion": 0.01} | values, settings)


def _own_fields(params: Params) -> np.ndarray:
    return params.alone().astype(float) - params.resting


def _are_counts(shard: Shard, few: np.ndarray) -> bool:
    """Whole numbers from 0 up. Those that crowd at a ceiling are levels of grey."""
    has_others = shard.facts.least < 0 or shard.facts.n_fractions
    n_highest, n_filled = (few > 0.95 * shard.largest).sum(), (few > 0).sum()
    is_crowded = shard.largest > _FEW_LEVELS and n_highest > _CROWDED * n_filled > 0
    return not has_others and not (is_crowded and (few == 0).any())


def _sample(shard: Shard, few: np.ndarray, are_counts: bool, comm: Comm) -> np.ndarray:
    """Collective. Some rows, with some of the columns that vary: of counts, the fullest."""
    columns = np.flatnonzero(np.fmax.reduce(few) > np.fmin.reduce(few))
    if len(columns) > _MOST_COLUMNS and are_counts:
        totals = np.nansum(few[:, columns], axis=0, dtype=float)
        columns = np.sort(columns[np.argsort(-totals, kind="stable")[:_MOST_COLUMNS]])
    columns = columns[:: max(1, len(columns) // _MOST_COLUMNS)]
    return np.ascontiguousarray(dense(shard.sample(_MOST_ROWS, comm, columns)))


def _needs_dispersion(params: Params, few: np.ndarray) -> bool:
    """Whether it adds much to the variance of the usual count that is not 0."""
    added = params.noise.stored()["dispersion"] * few[few > 0].mean(dtype=float)
    return bool(added > (1 if np.count_nonzero(few) < _SPARSE * few.size else _NOTABLE))


def choose(
    shard: Shard,
    unset: Collection[str],
    settings_for: Callable[[Mapping[str, str]], Settings],
    hardware: Hardware,
    comm: Comm,
) -> Choice:
    """Collective. `settings_for` has the `unset` parts as it is told, or raises an InputError."""
    few = shard.spaced(_WHOLE_ROWS, comm)
    are_counts = _are_counts(shard, few)
    rows = _sample(shard, few, are_counts, comm)
    allowed, usual = dict[Family, Settings](), settings_for({})
    for family in FAMILIES:
        with suppress(InputError):
            found = settings_for({name: getattr(family, name) for name in unset})
            fits = are_counts or family.noise_model == usual.noise_model
            if fits and family == (found.amplitudes, found.combine, found.noise_model):
                allowed[family] = found
    if len(allowed) < 2 or len(rows) < _FEWEST_ROWS or not rows.shape[1]:
        return Choice(usual, "")
    is_held = np.random.default_rng(0).permutation(len(rows)) % _HELD == 0
    trials = _Trials(rows[~is_held], rows[is_held], usual, are_counts, hardware, comm)
    done = _tried(trials, list(allowed))
    done = {family: it for family, it in done.items() if family in allowed}
    for family in [it for it in done if it.noise_model == "negative-binomial"]:
        has_plainer = family._replace(noise_model="poisson") in done
        if has_plainer and not _needs_dispersion(done[family].params, few):
            del done[family]
    best = _best(done)
    if len(done) == 1:
        return Choice(allowed[best], f"chose {best}: the residuals ask for nothing else")
    gain, error, second = min((*_margin(done[best], done[it]), it) for it in done if it != best)
    margin = f"{gain:+.3g} ± {error:.2g} nats a held-out row against {second}"
    return Choice(allowed[best], f"chose {best}: {margin}")


def _tried(trials: _Trials, allowed: list[Family]) -> dict[Family, Trial]:
    """Each later trial starts from an earlier one, which need not be allowed itself."""
    done = dict[Family, Trial]()
    noises = [it for it in _NOISES if it in {family.noise_model for family in allowed}]
    rules = [it for it in ("max", "sum") if it in {family.combine for family in allowed}]
    priors = {family.amplitudes for family in allowed}

    def of_counts(family: Family) -> None:
        """Try the family under the other noises for counts."""
        for other in (family._replace(noise_model=it) for it in noises if it != "gaussian"):
            if other not in done and family.noise_model != "gaussian":
                done[other] = trials.run(other, done[family].params)

    for noise in [it for it in noises if it != "negative-binomial" or "poisson" not in noises]:
        binary = [Family("binary", rule, noise) for rule in rules]
        first = done[binary[0]] = trials.run(binary[0])
        for other in binary[1:]:  # where nothing is amiss, the same fields are a fair trial
            done[other] = (
                trials.under(other, first.params) if first.is_binary else trials.run(other)
            )
        of_counts(_best({family: done[family] for family in binary}))
    best = _best(done)
    if "graded" in priors and ("binary" not in priors or not done[best].is_binary):
        kind = [
            it for it in done if (it.noise_model == "gaussian") == (best.noise_model == "gaussian")
        ]
        graded = {}
        for rule in rules:
            start = done[_best({it: done[it] for it in kind if it.combine == rule})].params
            family = Family("graded", rule, best.noise_model)
            graded[family] = trials.run(family, start)
        done |= graded
        of_counts(_best(graded))
    return done
