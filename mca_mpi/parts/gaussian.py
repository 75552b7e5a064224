"""Gaussian noise of one width σ."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from mca_mpi.parts.noise import Moments, Noise


@dataclass(frozen=True)
class Gaussian(Noise):
    name = "gaussian"
    when_absent = {"sigma": math.nan}  # noqa: RUF012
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
    def statistic(y: float, mean: float, column: np.ndarray) -> float:
        return column[0] * (y - mean) * (y - mean)

    @classmethod
    def start(cls, moments: Moments) -> Self:
        return cls(math.sqrt(moments.variance))

    def draw(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return means + self.sigma * rng.standard_normal(means.shape, np.float32)

    def columns(self, n_features: int) -> np.ndarray:
        """The precision, and the log of the density's normaliser."""
        return np.outer([1 / (self.sigma * self.sigma), self.log_normaliser], np.ones(n_features))

    def statistics(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The squared error, and the number of values."""
        return np.array([self.sigma * self.sigma * math.fsum(sums), counts.sum()])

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

    def at_least(self, level: float) -> Self:
        return type(self)(max(self.sigma, level))

    def checked(self, n_units: int, n_features: int) -> Self:
        if np.size(self.sigma) != 1 or self.sigma <= 0:
            raise ValueError("sigma must be one positive number")
        return type(self)(float(np.asarray(self.sigma).item()))

    def __str__(self) -> str:
        return f"σ {self.sigma:.4g}"
