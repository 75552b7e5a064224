"""The size of a row, such as a cell's depth: a log-normal factor on its whole mean."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from mca_mpi.parts.part import Part

_LEAST_SPREAD = 1e-4


@dataclass(frozen=True)
class Sizes(Part):
    """The median size is 1. With a spread of 0, every row has that size."""

    size_spread: float = 0.0
    """The standard deviation of the log."""

    @property
    def variance(self) -> float:
        return self.size_spread * self.size_spread

    def with_variance(self, variance: float) -> Self:
        return type(self)(max(math.sqrt(max(variance, 0)), _LEAST_SPREAD))

    def draw(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        return rng.lognormal(0, self.size_spread, (n_rows, 1))

    def checked(self, n_units: int, n_features: int) -> Self:
        if np.size(self.size_spread) != 1 or not 0 <= self.size_spread <= 10:
            raise ValueError("size_spread must be one number from 0 to 10")
        return type(self)(float(np.asarray(self.size_spread).item()))
