"""Which prior, rule and noise suit the data: short fits to a sample, judged on held-out rows.

Binary causes are tried first, since they are quick. Graded ones start from their fields, and only
if the residuals show that amplitudes vary. A model must beat a simpler one by more than chance.
"""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from mca_mpi.data.rows import value_blocks
from mca_mpi.errors import InputError
from mca_mpi.mca import em
from mca_mpi.mca.inference import infer, warm_up
from mca_mpi.mca.method import Wanted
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
_SPARSE = 0.25
"""Below this share of non-zeros, only Poisson noise is cheap."""
LOG = False


class Family(NamedTuple):
    amplitudes: str
    combine: str
    noise_model: str

    def __str__(self) -> str:
        return f"{self.amplitudes} causes, {self.combine}, {self.noise_model} noise"


_NOISES = "gaussian", "poisson", "negative-binomial"
_SHAPES = ("binary", "max"), ("binary", "sum"), ("graded", "sum"), ("graded", "max")
FAMILIES = [Family(*shape, noise) for shape in _SHAPES for noise in _NOISES]
"""The simplest first."""


class Choice(NamedTuple):
    settings: Settings
    reason: str
    """What was chosen, and by what margin."""


class Trial(NamedTuple):
    params: Params
    evidence: np.ndarray
    """Of each held-out row."""
    variation: float
    """As for `_VARYING`."""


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

    def run(self, family: Family, start: Params | None = None) -> Trial:
        usual = self.settings
        units = AUTO if usual.is_auto or usual.n_units > _FEW_UNITS else usual.n_units
        options = {"seed": usual.seed, "signed": usual.signed, "missing": usual.missing}
        options |= {"units": start.n_units if start else units, **family._asdict()}
        options |= {"iterations": _LATER_PASSES if start else _PASSES, "refine": not start}
        options |= {"max_active": usual.max_active} if usual.is_capped else {}
        settings, mine = Settings.chosen(options, {}, of_matrix=True), self.comm.share(len(self.rows))
        shard = Shard.of(self.rows[mine.start : mine.stop], self.comm, usual.missing)
        how = {"hardware": self.hardware, "start": start and _converted(start, settings)}
        params = em.fit(shard, settings, self.comm, with_path=False, **how).params  # type: ignore[arg-type]
        on_root(self.comm, lambda: warm_up(params, settings))
        found = self._judged(params, settings)
        if LOG: import time; print('   ', family, (~params.is_unused).sum(), round(found.evidence.mean(), 2), round(found.variation, 2), params.noise, round(time.process_time(), 1))
        return found

    def _judged(self, params: Params, settings: Settings) -> Trial:
        wanted = Wanted(marginals=True, means=True)
        found = infer(self.held, params, settings, wanted, self.hardware.threads)
        residuals, evidence = self.held - found.means, found.evidence
        residuals[found.outliers[:, 0], found.outliers[:, 1]] = np.nan
        residuals[found.outliers[found.outliers[:, 1] < 0, 0]] = np.nan
        if self.are_counts and not params.noise.discrete:
            evidence = evidence + _for_rounding(residuals, params.noise.levels(params.n_features))
        curvatures = params.noise.evaluate(residuals * 0 + found.means, found.means).curvatures
        fields = np.maximum(params.weights - params.resting, 0) if params.noise.is_positive() and not params.rule.additive else params.weights
        along = np.square((np.nan_to_num(residuals) * curvatures) @ fields.T)
        along /= curvatures @ np.square(fields, dtype=float).T + 1e-300
        return Trial(params, evidence, (along * found.marginals).sum() / (found.marginals.sum() + 1))


def _for_rounding(residuals: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """What turns each row's Gaussian density into the probability of its whole numbers."""
    z, half = -np.abs(residuals / levels), 0.5 / levels
    upper, lower = log_ndtr(z + half), log_ndtr(z - half)
    whole = upper + np.log(-np.expm1(np.minimum(lower - upper, -1e-300)))
    return np.nansum(whole + z * z / 2 + np.log(levels * math.sqrt(math.tau)), axis=1)


def _converted(params: Params, settings: Settings) -> Params:
    """A start for another prior, or another noise for counts. A background becomes a cause."""
    values, pi = params.stored(), params.probabilities
    if settings.prior.is_graded and not params.prior.is_graded:
        weights, resting = params.weights.copy(), params.resting
        if params.noise.is_positive():  # the last unit is a spare
            weights[-1], pi, values["background"] = resting, np.append(pi[:-1], 0.5), resting * 1e-6
            weights = np.maximum(weights, resting / 100)
        is_signed = not params.is_non_negative
        values |= settings.prior.start(len(weights), 0.1 * is_signed).stored()
        values |= {"W": weights, "pi": pi.clip(max=0.9), "slab_variance": 0.25}
    return Params.restored({"dispersion": 0.01} | values, settings)


def _with_spare(params: Params) -> Params:
    units = np.append(np.flatnonzero(~params.is_unused), 0)
    return replace(params, weights=params.weights[units], prior=params.prior.of_units(units))


def _sample(shard: Shard, comm: Comm) -> tuple[np.ndarray, bool, float]:
    """Rows, of the columns that vary; whether all values are counts; and the share that is not 0."""
    whole = (not (it < 0).any() and not (it > np.floor(it)).any() for it in value_blocks(shard.rows, comm))
    are_counts = not comm.any(not all(list(whole)))
    few = shard.spaced(_MOST_ROWS // 8, comm)
    spread = np.nan_to_num(np.fmax.reduce(few) - np.fmin.reduce(few))
    columns = np.flatnonzero(spread > 0)
    if len(columns) > _MOST_COLUMNS and are_counts:
        totals = np.nansum(few[:, columns], axis=0, dtype=float)
        columns = np.sort(columns[np.argsort(-totals, kind="stable")[:_MOST_COLUMNS]])
    columns = columns[:: max(1, len(columns) // _MOST_COLUMNS)]
    count = min(_MOST_ROWS, shard.n_total)
    bands = np.array_split(np.arange(count) * shard.n_total // count, 8)
    rows = np.vstack([shard.pick(band, comm)[:, columns] for band in bands])
    return np.ascontiguousarray(rows), are_counts, np.count_nonzero(few) / few.size


def choose(
    shard: Shard,
    unset: Collection[str],
    settings_for: Callable[[Mapping[str, str]], Settings],
    hardware: Hardware,
    comm: Comm,
) -> Choice:
    """Collective. `settings_for` has the `unset` parts as it is told, or raises an InputError."""
    rows, are_counts, density = _sample(shard, comm)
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
    best, remark = _best(done), ""
    plain = best._replace(noise_model="poisson")
    if density < _SPARSE and best.noise_model == "negative-binomial" and plain in done:
        added = done[best].params.noise.stored()["dispersion"] * np.nanmean(rows) / density
        if LOG: print('added', added)
        if added * rows.shape[1] / shard.n_features < 1:
            done = {it: done[it] for it in done if it.noise_model != best.noise_model}
            best, remark = plain, "; a dispersion would change these sparse counts little"
    if len(done) == 1:
        return Choice(allowed[best], f"chose {best}: amplitudes do not vary{remark}")
    gain, error, second = min((*_margin(done[best], done[it]), it) for it in done if it != best)
    margin = f"{gain:+.3g} ± {error:.2g} nats a held-out row against {second}"
    return Choice(allowed[best], f"chose {best}: {margin}{remark}")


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
        done |= {family: trials.run(family) for family in binary}
        of_counts(_best({family: done[family] for family in binary}))
    best = _best(done)
    if "graded" in priors and ("binary" not in priors or done[best].variation > _VARYING):
        kind = [it for it in done if (it.noise_model == "gaussian") == (best.noise_model == "gaussian")]
        graded = {}
        for rule in rules:
            start = done[_best({it: done[it] for it in kind if it.combine == rule})].params
            start = _with_spare(start) if start.noise.is_positive() else start
            family = Family("graded", rule, best.noise_model)
            graded[family] = trials.run(family, start)
        done |= graded
        of_counts(_best(graded))
    return done
