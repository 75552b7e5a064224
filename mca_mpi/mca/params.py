"""A model's parameters, and the state of a fit."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mca_mpi.data.draws import BLOCK, fill_by_blocks
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.streams import Stream, generator
from mca_mpi.parallel import Comm
from mca_mpi.parts.names import KNOWN, find
from mca_mpi.parts.noise import Noise
from mca_mpi.parts.part import real_numbers
from mca_mpi.parts.prior import Prior
from mca_mpi.parts.rule import Rule
from mca_mpi.parts.sizes import Sizes

DEAD_USAGE = 1.0
"""A unit is dead if Σ_n q(s_h = 1) is below this."""
VACANT = 0xFFFF
"""Pads a stored state."""
UNUSED = 2e-9
"""A unit whose probability is below this is off for good. No prior goes below half of it."""
LEAST_LIMIT = 6.5**2 / 2
"""The nats that an outlier loses at least: 6.5 σ, which Gaussian noise passes once in 10¹⁰."""


def no_marks() -> np.ndarray:
    return np.zeros((0, 2), np.int64)


class LogPrior(NamedTuple):
    odds: np.ndarray
    """(H,): of each unit being on."""
    none: float
    """Of no unit being on."""


@dataclass(frozen=True)
class Params:
    """The fields, and the three parts, each with its own parameters."""

    weights: np.ndarray
    """W, float32 (H, D): a unit a row."""
    prior: Prior
    rule: Rule
    noise: Noise
    sizes: Sizes = field(default_factory=Sizes)
    outlier_limits: np.ndarray | None = None
    """(D,): a value that would lose more nats than this is an outlier. None if none is."""

    def stored(self, settings: Settings | None = None) -> dict[str, np.ndarray | float]:
        """Under `settings` that do not ask for a prior for each unit, `pi` is one number."""
        found = {"W": self.weights, **self.prior.stored(), **self.noise.stored()}
        found |= self.sizes.stored() if self.sizes.variance else {}
        if self.outlier_limits is not None:
            found["outlier_limits"] = self.outlier_limits
        if settings and "unit_pi" in settings.parameters:
            found |= {"pi": self.causes_a_row / self.n_units, "unit_pi": self.probabilities.copy()}
        return found

    def shown(self, settings: Settings | None = None) -> dict[str, np.ndarray | float | None]:
        """What is stored, and in the place of other parts' parameters what those ask for."""
        others = (find(option, name).when_absent for option in KNOWN for name in KNOWN[option])
        absent = {name: value for it in others for name, value in it.items()}
        absent |= {"unit_pi": self.probabilities.copy(), "outlier_limits": None}
        own = self.stored(settings) | self.noise.shown(self.n_features) | self.sizes.stored()
        return absent | own

    @classmethod
    def restored(cls, values: Mapping[str, ArrayLike], settings: Settings) -> Self:
        """The inverse of `stored`. A ValueError names what is out of range."""
        weights = np.ascontiguousarray(real_numbers("W", values["W"]), np.float32)
        if weights.ndim != 2 or not weights.size:
            raise ValueError(f"W must be units × values, not of shape {weights.shape}")
        values = {**values, **_with_details(values, settings)}
        prior = settings.prior.restored(values, weights.shape)
        noise = settings.noise.restored(values, weights.shape)
        limits = None
        if settings.outliers:
            limits = real_numbers("outlier_limits", values.get("outlier_limits", LEAST_LIMIT))
            if limits.size not in (1, weights.shape[1]) or limits.min() <= 0:
                raise ValueError("outlier_limits must be one positive number, or one a value")
            limits = np.resize(limits, weights.shape[1]).astype(float)
        has_sizes = settings.row_sizes and values.keys() >= {*Sizes.parameters()}
        sizes = Sizes.restored(values, weights.shape) if has_sizes else Sizes()
        return cls(weights, prior, settings.rule(), noise, sizes, limits)

    @property
    def n_units(self) -> int:
        return self.weights.shape[0]

    @property
    def n_features(self) -> int:
        return self.weights.shape[1]

    @property
    def probabilities(self) -> np.ndarray:
        """Of each unit being on, (H,)."""
        return self.prior.probabilities(self.n_units)

    @property
    def is_unused(self) -> np.ndarray:
        return self.probabilities < UNUSED

    @property
    def causes_a_row(self) -> float:
        """πH."""
        return math.fsum(self.probabilities)

    @cached_property
    def log_prior(self) -> LogPrior:
        """By the C library, since NumPy's logarithm differs between processors."""
        every = self.probabilities
        each = (every if every.strides[0] else every[:1]).tolist()  # one may stand for all
        off, times = [math.log1p(-it) for it in each], len(every) // max(len(each), 1)
        odds = np.subtract(list(map(math.log, each)), off)
        return LogPrior(odds.repeat(times), math.fsum(off) * times)

    @property
    def resting(self) -> np.ndarray:
        """The mean of a row without causes, (D,)."""
        return self.noise.resting(self.n_features)

    @property
    def offsets(self) -> np.ndarray:
        """The part of that which is added to what the rule gives, and not joined by it."""
        return self.resting * (not self.noise.is_positive())

    @cached_property
    def widths(self) -> np.ndarray:
        """(D,): each column's level of noise over the typical one."""
        return np.nan_to_num(self.noise.levels(self.n_features) / self.noise.level, nan=1)

    @property
    def is_non_negative(self) -> bool:
        return self.rule.non_negative or self.noise.is_positive()

    def bounded(self, floor: float, separate: bool) -> Self:
        """Moved into the allowed ranges. `floor` is the least noise, and non-negative weight."""
        low = floor if self.is_non_negative else -np.inf
        weights = np.clip(self.weights, low, self.noise.limits[1]).astype(np.float32, "C")
        prior = self.prior.with_probabilities(self.probabilities, separate)
        return replace(self, weights=weights, prior=prior, noise=self.noise.at_least(floor))

    def with_parts(self, prior: Prior, noise: Noise, frozen: Collection[str]) -> Self:
        """With these parts, but for the parameters that are `frozen`."""
        if frozen:
            prior, noise = prior.keeping(self.prior, frozen), noise.keeping(self.noise, frozen)
        return replace(self, prior=prior, noise=noise)

    def mean(self, causes: np.ndarray) -> np.ndarray:
        """The noise-free rows (n, D) of amplitudes (n, H)."""
        means = self.rule.mean(self.weights, causes, self.resting - self.offsets)
        return np.minimum(means + self.offsets, self.noise.limits[1])

    def alone(self) -> np.ndarray:
        """(H, D): the mean of a row in which just one unit is on."""
        terms = self.weights * self.prior.amplitudes(self.n_units)[:, None]
        joined = self.resting - self.offsets
        means = [self.rule.mean(it[None], np.ones((1, 1)), joined) for it in terms]
        return np.vstack(means) + self.offsets

    def gains(self, rows: np.ndarray, means: np.ndarray) -> np.ndarray:
        """log p(y | mean) − log p(y | no cause), for each value."""
        at_rest = self.noise.evaluate(rows, self.resting).losses
        return at_rest - self.noise.evaluate(rows, means).losses

    def sample(
        self, indices: range, seed: int, noise: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows (n, D) and their causes (n, H). Each depends only on the seed and its index."""

        def make(block: int) -> tuple[np.ndarray, np.ndarray]:
            rng = generator(seed, Stream.SAMPLES, block)
            causes = self.prior.draw((BLOCK, self.n_units), rng)
            sizes = self.sizes.draw(BLOCK, rng) if self.sizes.variance else np.float32(1)
            if self.prior.is_graded:  # the size is a part of each amplitude
                causes, sizes = causes * sizes, np.float32(1)
            means = self.mean(causes) * sizes
            return self.noise.draw(means, rng) if noise else means, causes

        kind = self.prior.draw((0, self.n_units), np.random.default_rng(0)).dtype
        rows = np.empty((len(indices), self.n_features), np.float32)
        causes = np.empty((len(indices), self.n_units), kind)
        fill_by_blocks(indices, make, rows, causes)
        return rows, causes


def _with_details(values: Mapping[str, ArrayLike], settings: Settings) -> dict[str, ArrayLike]:
    """`pi` and `sigma` sum up `unit_pi` and `noise_levels`. Where they are edited, those follow."""
    found: dict[str, ArrayLike] = {}
    if "unit_pi" in values:
        each, mean = (real_numbers(name, values[name]) for name in ("unit_pi", "pi"))
        factor = mean / (math.fsum(each.ravel()) / each.size or 1)
        found["pi"] = each if np.allclose(factor, 1, 1e-9, 0) else each * factor
    if settings.column_noise and "sigma" in values:
        sigma = real_numbers("sigma", values["sigma"])
        levels = real_numbers("noise_levels", values.get("noise_levels", sigma))
        if sigma.size == 1 and levels.min() > 0:
            factor = sigma.item() / math.exp(np.log(levels).mean())
            levels = levels if abs(factor - 1) < 1e-9 else levels * factor
        found |= {"noise_levels": levels, "baseline": values.get("baseline", 0.0)}
    return found


@dataclass(frozen=True)
class Step:
    """The record of one iteration."""

    free_energy: float
    """Mean evidence of all rows, at the parameters that entered the iteration."""
    noise_level: float
    probability: float
    """That a unit is on, as the mean over the units. Like the level, after the update."""
    n_used: int
    seconds: float
    validation_free_energy: float = float("nan")
    """Mean evidence of held-out rows, after the update."""
    n_moves: int = 0
    """Units that refinement moved."""


@dataclass(frozen=True)
class Memory:
    """What a method carries from one pass to the next. During a fit, the next pass changes it."""

    shared: dict[str, np.ndarray]
    """The same on every rank."""
    states: np.ndarray
    """uint16 (n, k): each row's active units, ascending, and then VACANT."""
    amplitudes: np.ndarray | None = None
    """float32 (n, k): theirs. None if all are 1."""
    first: int = 0
    """The global index of the first of these rows."""
    scattered: tuple[tuple[str, slice], ...] = ()
    """The `shared` arrays of which this rank keeps only some rows up to date, and those rows."""

    def gathered(self, comm: Comm) -> "Memory":
        """Collective. With the states of all rows on rank 0."""
        used = max(comm.allgather((self.states != VACANT).any(axis=0).sum()))
        states = comm.gather(self.states[:, :used])
        amplitudes = [] if self.amplitudes is None else comm.gather(self.amplitudes[:, :used])
        shared = dict(self.shared)
        for name, mine in self.scattered:
            shared[name] = np.zeros_like(shared[name])
            shared[name][mine] = self.shared[name][mine]
            comm.allreduce(shared[name])
        if not comm.is_root:
            return self
        return Memory(shared, np.vstack(states), np.vstack(amplitudes) if amplitudes else None)


class Level(NamedTuple):
    """One of the coarser models."""

    params: Params
    evidence: float
    score: float
    """That less the cost of the fields. Both are nats a row, of a sample."""


@dataclass(frozen=True)
class FitState:
    """All that is needed to go on from the end of an iteration."""

    params: Params
    history: tuple[Step, ...]
    usage: np.ndarray
    """(H,): Σ_n q(s_h = 1) over all rows, in the last E-step."""
    memory: Memory | None = None
    outliers: np.ndarray = field(default_factory=no_marks)
    """(k, 2): the global row and the column of each value that is left out; −1 for a whole row."""
    path: tuple[Level, ...] = ()
    """Once the number of causes has been chosen: a model for each number up to that."""
    has_converged: bool = False
    """Whether this iteration was the last of a fit that finds its own length."""

    def __setstate__(self, state: dict[str, object]) -> None:
        """A pickle of 0.2.0 has no outliers."""
        vars(self).update({"outliers": no_marks()} | state)
