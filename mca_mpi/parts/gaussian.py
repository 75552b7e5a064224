"""Gaussian noise, of one width σ or of one for each column."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from mca_mpi.compiled.portable import logs
from mca_mpi.parts.noise import Moments, Noise


@dataclass(frozen=True)
class Gaussian(Noise):
    name = "gaussian"
    is_steady = True
    when_absent = {"sigma": math.nan, "noise_levels": None, "baseline": None}  # noqa: RUF012
    sigma: float

    @staticmethod
    def loss(y: float, mean: float, column: np.ndarray) -> float:
        return 0.5 * column[0] * (y - mean) * (y - mean)

    @staticmethod
    def derivatives(y: float, mean: float, column: np.ndarray) -> tuple[float, float]:
        return column[0] * (y - mean), column[0]

    @staticmethod
    def constant(y: float, column: np.ndarray) -> float:
        return column[1]

    @staticmethod
    def statistic(y: float, mean: float, column: np.ndarray) -> tuple[float, float]:
        return column[0] * (y - mean) * (y - mean), 1.0

    @classmethod
    def by_column(cls) -> type[Noise]:
        return ColumnGaussian

    @classmethod
    def start(cls, moments: Moments) -> Self:
        return cls(math.sqrt(moments.variance))

    def draw(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return means + self.sigma * rng.standard_normal(means.shape, np.float32)

    def columns(self, n_features: int) -> np.ndarray:
        """The precision, and the log of the density's normaliser."""
        return np.outer([1 / (self.sigma * self.sigma), self.log_normaliser], np.ones(n_features))

    def statistics(self, sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The squared error, and the number of values."""
        return np.array([self.sigma * self.sigma * math.fsum(sums), weights.sum()])

    def shown(self, n_features: int) -> dict[str, np.ndarray | float]:
        alike = {"noise_levels": self.levels(n_features), "baseline": np.zeros(n_features)}
        return alike | self.stored()

    def updated(self, statistics: np.ndarray) -> Self:
        """Eq. 11."""
        squared_error, n_values = statistics
        return type(self)(math.sqrt(max(squared_error, 0) / n_values)) if n_values else self

    @property
    def level(self) -> float:
        return self.sigma

    @property
    def log_normaliser(self) -> float:
        return math.log(self.sigma) + math.log(math.tau) / 2

    def at_least(self, level: float | np.ndarray) -> Self:
        return type(self)(max(self.sigma, float(level)))

    def checked(self, n_units: int, n_features: int) -> Self:
        if np.size(self.sigma) != 1 or self.sigma <= 0:
            raise ValueError("sigma must be one positive number")
        return type(self)(float(np.asarray(self.sigma).item()))

    def __str__(self) -> str:
        return f"σ {self.sigma:.4g}"


@dataclass(frozen=True)
class ColumnGaussian(Gaussian):
    """With a baseline and a level for each column. `sigma` is the geometric mean of the levels."""

    resting_parameter = "baseline"
    noise_levels: np.ndarray
    """float64 (D,)."""
    baseline: np.ndarray
    """float32 (D,)."""

    @classmethod
    def of_levels(cls, levels: np.ndarray, baseline: np.ndarray) -> Self:
        return cls(math.exp(math.fsum(logs(levels).tolist()) / len(levels)), levels, baseline)

    @classmethod
    def start(cls, moments: Moments) -> Self:
        variances = moments.squares / np.maximum(moments.counts, 1)
        usual = np.median(variances[variances > 0]) if variances.any() else 1
        levels = np.sqrt(np.where(variances > 0, variances, usual))
        return cls.of_levels(levels, np.zeros(len(levels), np.float32))

    def first_weights(self, moments: Moments, n_units: int, rng: np.random.Generator) -> np.ndarray:
        spread = self.noise_levels * (moments.squares > 0) / 4
        return moments.means - self.baseline + spread * rng.standard_normal((n_units, len(spread)))

    def draw(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return means + self.noise_levels * rng.standard_normal(means.shape, np.float32)

    def columns(self, n_features: int) -> np.ndarray:
        levels = self.noise_levels
        return np.array([1 / (levels * levels), logs(levels) + math.log(math.tau) / 2])

    def statistics(self, sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each column's squared error, and then each one's number of values."""
        return np.append(self.noise_levels * self.noise_levels * sums, weights)

    def updated(self, statistics: np.ndarray) -> Self:
        squared_errors, counts = statistics.reshape(2, -1)
        levels = np.sqrt(np.maximum(squared_errors, 0) / np.maximum(counts, 1e-300))
        levels = np.where(counts > 0, np.maximum(levels, self.noise_levels / 16), self.noise_levels)
        return self.of_levels(levels, self.baseline)

    def levels(self, n_features: int) -> np.ndarray:
        return self.noise_levels

    def with_levels(self, levels: np.ndarray) -> Self:
        return self.of_levels(levels, self.baseline)

    def at_least(self, level: float | np.ndarray) -> Self:
        is_weaker = (self.noise_levels < level).any()
        return self.with_levels(np.maximum(self.noise_levels, level)) if is_weaker else self

    def keeping(self, old: Self, frozen: Collection[str]) -> Self:
        return super().keeping(old, {*frozen, "noise_levels"} if "sigma" in frozen else frozen)

    def checked(self, n_units: int, n_features: int) -> Self:
        sizes = self.noise_levels.size, self.baseline.size
        if not {*sizes} <= {1, n_features} or self.noise_levels.min() <= 0:
            raise ValueError("noise_levels and baseline must be one a value, the levels positive")
        levels, baseline = (np.resize(it, n_features) for it in (self.noise_levels, self.baseline))
        return self.of_levels(levels.astype(float), baseline.astype(np.float32))
