"""Causes that come in strengths: a spike at 0, and a log-normal slab for each unit."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mca_mpi.compiled.portable import each
from mca_mpi.parts.prior import Prior, SlabSums

_LEAST = 1e-9
_PRIOR_ROWS = 2.0
"""Rows with a variance of 1 that a slab is taken to have seen, so that no slab is a point."""
_WIDEST = 4.0
"""A wider slab could not be told from the spike."""


@dataclass(frozen=True)
class Graded(Prior):
    """Each parameter is float64 (H,)."""

    name = "graded"
    is_graded = True
    pi: np.ndarray
    slab_mean: np.ndarray
    slab_variance: np.ndarray
    """Both of the log of an amplitude's magnitude."""
    negative_share: np.ndarray
    """Of the amplitudes. One that starts at 0 stays so."""

    @classmethod
    def start(cls, n_units: int, negative: ArrayLike = 0) -> Self:
        values = min(2 / n_units, 0.5), 0.0, 1.0, negative
        return cls(*(np.full(n_units, value, float) for value in values))

    def checked(self, n_units: int, n_features: int) -> Self:
        if any(np.size(values) not in (1, n_units) for values in self.stored().values()):
            raise ValueError(f"{', '.join(self.parameters())} must be one number, or one a unit")
        if not ((self.pi > 0) & (self.pi < 1) & (np.abs(self.slab_mean) < 100)).all():
            raise ValueError("pi must be between 0 and 1, and slab_mean between -100 and 100")
        if self.slab_variance.min() <= 0 or (np.abs(self.negative_share - 0.5) > 0.5).any():
            raise ValueError("slab_variance must be positive, and negative_share from 0 to 1")
        return type(self)(*(np.resize(it, n_units).astype(float) for it in self.stored().values()))

    def probabilities(self, n_units: int) -> np.ndarray:
        return self.pi

    def with_probabilities(self, probabilities: np.ndarray, separate: bool) -> Self:
        shared = np.full(len(probabilities), math.fsum(probabilities) / len(probabilities))
        return replace(self, pi=np.clip(probabilities if separate else shared, _LEAST, 1 - _LEAST))

    def amplitudes(self, n_units: int) -> np.ndarray:
        return each(math.exp, self.slab_mean)

    def variances(self, n_units: int) -> np.ndarray:
        return self.slab_variance

    def negative_shares(self, n_units: int) -> np.ndarray:
        return self.negative_share

    def scaled(self, factors: np.ndarray) -> Self:
        shares = np.where(factors < 0, 1 - self.negative_share, self.negative_share)
        means = self.slab_mean + each(math.log, np.abs(factors))
        return replace(self, slab_mean=means, negative_share=shares)

    def with_slabs(self, sums: SlabSums, behind: np.ndarray) -> Self:
        behind = behind + _PRIOR_ROWS
        shift, variances = sums.logs / behind, self.slab_variance
        wanted = _PRIOR_ROWS * (1 - variances) * sums.batch_share
        variances = variances + (sums.squares - sums.counts * variances + wanted) / behind
        shares = self.negative_share + (sums.negative - sums.counts * self.negative_share) / behind
        shares = np.where(self.negative_share, np.clip(shares, 0.1 / behind, 1 - 0.1 / behind), 0)
        variances = np.clip(variances - shift * shift, 1e-6, _WIDEST)
        return type(self)(self.pi, self.slab_mean + shift, variances, shares)

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        sizes = rng.lognormal(self.slab_mean, np.sqrt(self.slab_variance), shape)
        signs = np.where(rng.random(shape) < self.negative_share, -1, 1)
        return np.where(rng.random(shape) < self.pi, signs * sizes, 0)
