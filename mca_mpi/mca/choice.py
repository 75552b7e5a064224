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
from mca_mpi.mca.ahead import compiling_ahead
from mca_mpi.mca.inference import infer, warm_up
from mca_mpi.mca.method import Wanted
from mca_mpi.mca.outliers.marks import as_mask
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.survey import SPARSE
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
_BY_LUCK = 0.01
"""Nats a value, by which two short fits to real counts differ."""
_ALIKE = 0.8  # a cosine
_NOTABLE = 0.1
"""The share of the variance that a dispersion must add. On sparse counts only Poisson noise is
cheap, so there it must double it."""
_FEW_LEVELS, _CROWDED = 15, 0.1
_FEW_VALUES = 100_000
"""On so few, integer kernels would save under a second, and take many to compile."""
_WHOLE_ROWS = 250
"""So many are read with all their columns, of which there may be very many."""


class Family(NamedTuple):
    amplitudes: str
    combine: str
    noise_model: str

    def __str__(self) -> str:
        return f"{self.amplitudes} causes, {self.combine}, {self.noise_model} noise"


_WIDE = "negative-binomial"
_SHAPES = ("binary", "max"), ("binary", "sum"), ("graded", "sum"), ("graded", "max")
FAMILIES = [Family(*shape, "gaussian") for shape in _SHAPES]
FAMILIES += [Family(*_SHAPES[i], noise) for i in (2, 0, 1, 3) for noise in ("poisson", _WIDE)]
"""The simplest first. But counts are taken to be amounts that add, unless they clearly are not."""


class Choice(NamedTuple):
    settings: Settings
    reason: str
    """What was chosen, and by what margin."""


class Trial(NamedTuple):
    params: Params
    evidence: np.ndarray
    """Of each held-out row, less its share of half a nat for each weight in use."""
    is_binary: bool
    """Whether there are causes, clearly on or off, and the residuals show no amplitudes."""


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
        # On a sample, integer kernels would save a second, and each take many more to compile.
        options |= {"fast_paths": usual.fast_paths and family.amplitudes == "graded"}
        options |= {"max_active": usual.max_active} if usual.is_capped else {}
        return options

    def under(self, family: Family, params: Params) -> Trial:
        """From what the units add to a row without causes."""
        return self.run(family, replace(params, weights=_own_fields(params).astype("f4")))

    def run(self, family: Family, start: Params | None = None) -> Trial:
        usual, comm, options = self.settings, self.comm, self._options(family)
        if start and start.is_unused.all():  # other parts may yet find causes
            start = None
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
        is_binary = variation < _VARYING and doubt < _DOUBTFUL and not params.is_unused.all()
        return Trial(params, evidence - charge, is_binary)


def _for_rounding(residuals: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """What turns each row's Gaussian density into the probability of its whole numbers."""
    z, half = -np.abs(residuals / levels), 0.5 / levels
    upper, lower = log_ndtr(z + half), log_ndtr(z - half)
    whole = upper + np.log(-np.expm1(np.minimum(lower - upper, -1e-300)))
    return np.nansum(whole + z * z / 2 + np.log(levels * math.sqrt(math.tau)), axis=1)


def _as_graded(params: Params, settings: Settings) -> dict[str, Any]:
    """Binary units that differ only in strength become one, and a background becomes a cause.

    Units of counts all stay: they are alike anyway, and rules compare fairly only at like numbers.
    """
    own = _own_fields(params)
    means = params.resting[None] + (params.probabilities[:, None] * own).sum(axis=0)
    even = own * np.sqrt(params.noise.curvatures(means))
    even = np.rint(even / (np.sqrt(np.square(even).sum(axis=1, keepdims=True)) + 1e-300) * 4096)
    alike, pi, kept = even @ even.T > _ALIKE * 4096**2, params.probabilities.copy(), list[int]()
    alike &= not params.noise.discrete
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
    """A start for another prior or rule, under the same noise."""
    is_other = settings.prior.is_graded and not params.prior.is_graded
    values = _as_graded(params, settings) if is_other else params.stored()
    return Params.restored(values, settings)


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


def _needs_dispersion(params: Params, few: np.ndarray, sample: np.ndarray) -> bool:
    """Whether it adds much to the variance of the usual count that is not 0."""
    is_sparse = np.count_nonzero(few) < SPARSE * few.size
    counts, least = (few, 1) if is_sparse else (sample, _NOTABLE)
    return bool(params.noise.stored()["dispersion"] * counts[counts > 0].mean(dtype=float) > least)


def choose(
    shard: Shard,
    unset: Collection[str],
    settings_for: Callable[[Mapping[str, Any]], Settings],
    hardware: Hardware,
    comm: Comm,
) -> Choice:
    """Collective. `settings_for` takes options that are not set, or raises an InputError."""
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
    graded = [it._asdict() for it in allowed if it.amplitudes == "graded"]
    with compiling_ahead(graded[: comm.is_root and hardware.threads > 1]) as wait:
        done = {
            key: it for key, it in _tried(trials, list(allowed), wait).items() if key in allowed
        }
    best = _best({key: it for key, it in done.items() if not _mimics_amounts(key, done)})
    plain = best._replace(noise_model="poisson")
    is_open = best.noise_model == _WIDE and plain in allowed
    if is_open and not _needs_dispersion(done[best].params, few, rows):
        done[plain], best = done.pop(best), plain  # the trial stands for both
    chosen = allowed[best]
    if best.amplitudes == "binary" and shard.n_total * shard.n_features <= _FEW_VALUES:
        chosen = settings_for({name: getattr(best, name) for name in unset} | {"fast_paths": False})
    if len(done) == 1:
        return Choice(chosen, f"chose {best}: the residuals ask for nothing else")
    gain, error, second = min((*_margin(done[best], done[it]), it) for it in done if it != best)
    margin = f"{gain:+.3g} ± {error:.2g} nats a held-out row against {second}"
    return Choice(chosen, f"chose {best}: {margin}")


def _mimics_amounts(family: Family, done: Mapping[Family, Trial]) -> bool:
    """Enough binary units, or a maximum, fit summed counts about as well as their own model."""
    amounts, trial = Family("graded", "sum", family.noise_model), done[family]
    if family in (amounts, family._replace(noise_model="gaussian")) or amounts not in done:
        return False
    if family.combine == "sum":
        return not trial.is_binary
    return _margin(trial, done[amounts])[0] < _BY_LUCK * trial.params.n_features


def _tried(
    trials: _Trials, allowed: list[Family], wait: Callable[[], object]
) -> dict[Family, Trial]:
    """Each later trial starts from an earlier one, which need not be allowed itself.

    `wait` is called before the graded ones.
    """
    done, noises = dict[Family, Trial](), {family.noise_model for family in allowed}
    rules = [it for it in ("max", "sum") if it in {family.combine for family in allowed}]
    priors = {family.amplitudes for family in allowed}
    # Counts get a dispersion if they may. Without it, units would follow the extra noise.
    of_counts = [it for it in (_WIDE, "poisson") if it in noises][:1]
    for noise in of_counts + ["gaussian"] * ("gaussian" in noises):
        leader = _best(done).combine if done else rules[0]
        first = Family("binary", leader, noise)
        done[first] = trials.run(first)
        if _best(done) == first and len(rules) > 1:
            other = first._replace(combine=rules[leader == rules[0]])
            # Where nothing is amiss with a maximum, its fields are a fair start for the sum.
            is_fair = leader == "max" and done[first].is_binary
            done[other] = trials.under(other, done[first].params) if is_fair else trials.run(other)
    best = _best(done)
    if "graded" in priors and ("binary" not in priors or not done[best].is_binary):
        on_root(trials.comm, wait)
        for family in (Family("binary", rule, best.noise_model) for rule in rules):
            graded = family._replace(amplitudes="graded")
            done[graded] = trials.run(graded, done[family].params)
    return done
