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

    def stored(self) -> dict[str, np.ndarray | float]:
        of_sizes = self.sizes.stored() if self.sizes.variance else {}
        return {"W": self.weights, **self.prior.stored(), **self.noise.stored(), **of_sizes}

    def shown(self) -> dict[str, np.ndarray | float | None]:
        """What is stored, and in the place of other parts' parameters what those ask for."""
        others = (find(option, name).when_absent for option in KNOWN for name in KNOWN[option])
        absent = {name: value for it in others for name, value in it.items()}
        return absent | self.stored() | self.noise.shown(self.n_features) | self.sizes.stored()

    @classmethod
    def restored(cls, values: Mapping[str, ArrayLike], settings: Settings) -> Self:
        """The inverse of `stored`. A ValueError names what is out of range."""
        weights = np.ascontiguousarray(real_numbers("W", values["W"]), np.float32)
        if weights.ndim != 2 or not weights.size:
            raise ValueError(f"W must be units × values, not of shape {weights.shape}")
        prior = settings.prior.restored(values, weights.shape)
        noise = settings.noise.restored(values, weights.shape)
        has_sizes = settings.row_sizes and values.keys() >= {*Sizes.parameters()}
        sizes = Sizes.restored(values, weights.shape) if has_sizes else Sizes()
        return cls(weights, prior, settings.rule(), noise, sizes)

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
    def causes_a_row(self) -> float:
        """πH."""
        return math.fsum(self.probabilities)

    @cached_property
    def log_prior(self) -> LogPrior:
        """By the C library, since NumPy's logarithm differs between processors."""
        each = self.probabilities.tolist()
        off = [math.log1p(-it) for it in each]
        return LogPrior(np.subtract(list(map(math.log, each)), off), math.fsum(off))

    @property
    def resting(self) -> np.ndarray:
        """The mean of a row without causes, (D,)."""
        return self.noise.resting(self.n_features)

    @property
    def offsets(self) -> np.ndarray:
        """The part of that which is added to what the rule gives, and not joined by it."""
        return self.resting * (not self.noise.is_positive())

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

    def gathered(self, comm: Comm) -> "Memory":
        """Collective. With the states of all rows on rank 0."""
        used = max(comm.allgather((self.states != VACANT).any(axis=0).sum()))
        states = comm.gather(self.states[:, :used])
        amplitudes = [] if self.amplitudes is None else comm.gather(self.amplitudes[:, :used])
        if not comm.is_root:
            return self
        return Memory(self.shared, np.vstack(states), np.vstack(amplitudes) if amplitudes else None)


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
    path: tuple[Level, ...] = ()
    """Once the number of causes has been chosen: a model for each number up to that."""
