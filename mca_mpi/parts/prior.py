"""What a prior provides: which causes are on, and how strongly."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from mca_mpi.parts.part import Part


class Prior(Part, ABC):
    """Each cause is on independently of the others, with a probability and an amplitude."""

    option = "amplitudes"

    @classmethod
    @abstractmethod
    def start(cls, n_units: int) -> Self:
        """The prior that a fit begins with."""

    @abstractmethod
    def probabilities(self, n_units: int) -> np.ndarray:
        """Of each unit being on, (H,)."""

    @abstractmethod
    def with_probabilities(self, probabilities: np.ndarray, separate: bool) -> Self:
        """The same prior with these (H,). If not `separate`, all units share their mean."""

    def amplitudes(self, n_units: int) -> np.ndarray:
        """The factor on each unit's field when it is on, (H,)."""
        return np.ones(n_units)

    def of_units(self, units: np.ndarray) -> Self:
        """The prior of a model whose units are copies of those at these indices."""
        stored = self.stored().items()
        return type(self)(
            **{name: np.take(it, units) if np.ndim(it) else it for name, it in stored}
        )

    def updated(self, usage: np.ndarray, n_rows: float, separate: bool) -> Self:
        """From the number of rows in which each unit was on, out of `n_rows`."""
        # A little is added, so that an unused unit may come back.
        return self.with_probabilities((usage + 0.1) / (n_rows + 0.2), separate)

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        """The causes of so many rows and units: an amplitude, or 0 where a cause is off."""
        return (rng.random(shape) < self.probabilities(shape[1])) * self.amplitudes(shape[1])
