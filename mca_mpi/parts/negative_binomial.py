"""Counts that vary more than Poisson's: the variance is mean + dispersion · mean²."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mca_mpi.compiled.portable import log, log_gamma
from mca_mpi.parts.noise import Moments, Noise

_LEAST, _MOST = 1e-6, 1e3
_STEP = 1e-2  # of the difference that stands for a derivative, as a share of the shape


@dataclass(frozen=True)
class NegativeBinomial(Noise):
    """Its `column` holds the shape r = 1 / dispersion, the dispersion, and three log Γ about r."""

    name = "negative-binomial"
    limits = (0, np.inf)
    discrete = True
    resting_parameter = "background"
    when_absent = {"dispersion": None}  # noqa: RUF012
    background: np.ndarray
    """float32 (D,)."""
    dispersion: float

    @staticmethod
    def loss(y: float, mean: float, column: np.ndarray) -> float:
        return (y + column[0]) * log(1 + mean * column[1]) - y * log(mean * column[1])

    @staticmethod
    def derivatives(y: float, mean: float, column: np.ndarray) -> tuple[float, float]:
        precision = 1 / (mean + mean * mean * column[1])
        return (y - mean) * precision, precision

    @staticmethod
    def constant(y: float, column: np.ndarray) -> float:
        return log_gamma(y + 1) - log_gamma(y + column[0]) + column[2] if y else 0.0

    @staticmethod
    def statistic(y: float, mean: float, column: np.ndarray) -> tuple[float, float]:
        """The slope of log p in log r, and about its information.

        Both are divided by the root of that, so that small counts do not vanish on the grid.
        """
        shape, extra = column[0], mean / (mean + column[0])
        above, below = log_gamma(y + shape * (1 + _STEP)), log_gamma(y + shape * (1 - _STEP))
        of_gammas = (above - below - column[3]) / (2 * _STEP) if y else 0.0
        slope = of_gammas - shape * log(1 + mean * column[1]) + (mean - y) * (1 - extra)
        scale = min(1 + shape, 1e3)
        return scale * slope / max(extra, 1e-6), scale * extra / 2

    @classmethod
    def start(cls, moments: Moments) -> Self:
        return cls((cls.typical_means(moments) / 2).astype(np.float32), 0.01)

    def draw(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(rng.gamma(1 / self.dispersion, means * self.dispersion))

    def columns(self, n_features: int) -> np.ndarray:
        shape = 1 / self.dispersion
        across = math.lgamma(shape * (1 + _STEP)) - math.lgamma(shape * (1 - _STEP))
        return np.outer([shape, self.dispersion, math.lgamma(shape), across], np.ones(n_features))

    def statistics(self, sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The dispersion after a step of Fisher's scoring, and 1, both times the batch's weight."""
        slope, information = math.fsum(sums), math.fsum(weights)
        factor = min(max(1 - slope / information, 0.25), 4) if information else 1
        weight = information / min(1 + 1 / self.dispersion, 1e3) / min(self.dispersion, 1)
        return weight * np.array([self.dispersion * factor, 1])

    def updated(self, statistics: np.ndarray) -> Self:
        if not statistics[1]:
            return self
        return replace(
            self, dispersion=float(np.clip(statistics[0] / statistics[1], _LEAST, _MOST))
        )

    def checked(self, n_units: int, n_features: int) -> Self:
        if np.size(self.dispersion) != 1 or not _LEAST <= self.dispersion <= _MOST:
            raise ValueError(f"dispersion must be one number from {_LEAST:g} to {_MOST:g}")
        dispersion = float(np.asarray(self.dispersion).item())
        return replace(super().checked(n_units, n_features), dispersion=dispersion)
