"""Poisson noise, for counts. A row without causes has the rates of the background."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mca_mpi.compiled.portable import log, log_gamma
from mca_mpi.parts.noise import Moments, Noise


@dataclass(frozen=True)
class Poisson(Noise):
    name = "poisson"
    limits = (0, np.inf)
    discrete = poolable = True
    resting_parameter = "background"
    when_absent = {"background": None}  # noqa: RUF012
    background: np.ndarray
    """float32 (D,)."""

    @staticmethod
    def loss(y: float, mean: float, column: np.ndarray) -> float:
        return mean - y * log(mean)

    @staticmethod
    def derivatives(y: float, mean: float, column: np.ndarray) -> tuple[float, float]:
        inverse = 1 / mean
        return (y - mean) * inverse, inverse

    @staticmethod
    def constant(y: float, column: np.ndarray) -> float:
        return log_gamma(y + 1) if y else 0.0

    @classmethod
    def start(cls, moments: Moments) -> Self:
        return cls((cls.typical_means(moments) / 2).astype(np.float32))

    def draw(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(means)
