"""The paper's prior: a cause is on with probability π, and then has amplitude 1."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mca_mpi.parts.prior import Prior

_LEAST = 1e-9


@dataclass(frozen=True)
class Binary(Prior):
    name = "binary"
    pi: np.ndarray
    """float64, of shape () or, with a probability for each unit, (H,)."""

    @classmethod
    def start(cls, n_units: int, negative: ArrayLike = 0) -> Self:
        return cls(np.asarray(min(2 / n_units, 0.5)))

    def checked(self, n_units: int, n_features: int) -> Self:
        if self.pi.size not in (1, n_units) or not ((self.pi > 0) & (self.pi < 1)).all():
            raise ValueError("pi must be one number, or one a unit, between 0 and 1")
        is_shared = self.pi.size == 1 and self.pi.shape != (n_units,)
        return type(self)(self.pi.astype(float).reshape(() if is_shared else -1))

    def probabilities(self, n_units: int) -> np.ndarray:
        return np.broadcast_to(self.pi, n_units)

    def with_probabilities(self, probabilities: np.ndarray, separate: bool) -> Self:
        if not separate:
            is_one = (probabilities == probabilities[0]).all()  # whose mean might be rounded
            probabilities = probabilities[0] if is_one else probabilities.mean()
        return type(self)(np.asarray(np.clip(probabilities, _LEAST, 1 - _LEAST)))

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return rng.random(shape) < self.pi
