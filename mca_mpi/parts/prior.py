"""What a prior provides: which causes are on, and how strongly."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mca_mpi.parts.part import Part


class SlabSums(NamedTuple):
    """Over a batch's rows in which each unit is on, (H,). An amplitude is over its typical one."""

    counts: np.ndarray
    logs: np.ndarray
    squares: np.ndarray
    """Of the logs."""
    negative: np.ndarray
    batch_share: float
    """Of the running sums, the part that is this batch's."""


class Prior(Part, ABC):
    """Each cause is on independently of the others, with a probability and an amplitude.

    Attributes
    ----------
    is_graded : bool
        Whether a unit's amplitudes vary. The logs of their magnitudes are then normal, with the
        prior's `variances`, and it must define `scaled` and `with_slabs`.
    """

    option = "amplitudes"
    is_graded: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def start(cls, n_units: int, negative: ArrayLike = 0) -> Self:
        """The prior that a fit begins with. `negative` is for its `negative_shares`."""

    @abstractmethod
    def probabilities(self, n_units: int) -> np.ndarray:
        """Of each unit being on, (H,)."""

    @abstractmethod
    def with_probabilities(self, probabilities: np.ndarray, separate: bool) -> Self:
        """The same prior with these (H,). If not `separate`, all units share their mean."""

    def amplitudes(self, n_units: int) -> np.ndarray:
        """The typical factor on each unit's field when it is on, (H,)."""
        return np.ones(n_units)

    def variances(self, n_units: int) -> np.ndarray:
        """Of the log of each unit's amplitudes, (H,)."""
        return np.zeros(n_units)

    def negative_shares(self, n_units: int) -> np.ndarray:
        """The probability that an amplitude is negative, (H,)."""
        return np.zeros(n_units)

    def scaled(self, factors: np.ndarray) -> Self:
        """The prior of the amplitudes times these (H,), which may be negative."""
        raise NotImplementedError

    def with_slabs(self, sums: SlabSums, behind: np.ndarray) -> Self:
        """After a batch. `behind` is each unit's running number of rows, with the batch's."""
        return self

    def of_units(self, units: np.ndarray) -> Self:
        """The prior of a model whose units are copies of those at these indices."""
        stored = self.stored().items()
        return type(self)(
            **{name: np.take(it, units) if np.ndim(it) else it for name, it in stored}
        )

    def updated(
        self, usage: np.ndarray, n_rows: float, separate: bool, unused: np.ndarray | bool = False
    ) -> Self:
        """From the number of rows in which each unit was on, out of `n_rows`."""
        # A little is added, so that a unit may come back, unless it is to stay `unused`.
        return self.with_probabilities(np.where(unused, 0, usage + 0.1) / (n_rows + 0.2), separate)

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        """The causes of so many rows and units: an amplitude, or 0 where a cause is off."""
        return (rng.random(shape) < self.probabilities(shape[1])) * self.amplitudes(shape[1])
