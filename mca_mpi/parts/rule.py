"""What a rule provides: a row's mean from its causes, and the update of their fields."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from mca_mpi.parts.loops import RuleLoops, join_rows, rule_loops
from mca_mpi.parts.part import Part


class FieldSums(NamedTuple):
    """Over the rows in which each unit is on."""

    residuals: np.ndarray
    """(H, D): of this batch. Divided by the counts, they are a step of W."""
    counts: np.ndarray
    """(H, D): the running number of rows behind each weight."""
    pairs: np.ndarray
    """(H, H): the lower triangle of the running Σ z·zᵀ of the amplitudes, or no rows."""


class Rule(Part, ABC):
    """How the causes of a row combine into its mean.

    A cause's *term* is its amplitude times its weight. The static methods are compiled by
    Numba, and take single numbers.

    Attributes
    ----------
    title : str
        Its name in a report.
    non_negative : bool
        Whether weights are kept at 0 or above.
    additive : bool
        Whether `join` is the sum.
    exclusive : bool
        Whether each mean is just one of its terms.
    """

    option = "combine"
    title: ClassVar[str] = "a rule of its own"
    non_negative: ClassVar[bool] = False
    additive: ClassVar[bool] = False
    exclusive: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def join(mean: float, term: float) -> float:
        """The mean with a further term. The order must not matter, and 0 must change nothing."""

    @staticmethod
    @abstractmethod
    def credit(
        term: float, mean: float, residual: float, at_rest: bool, positive: bool
    ) -> tuple[float, float]:
        """The share that a term has in a value, and the residual that is that term's.

        `at_rest` says that the mean cannot be told from that of no cause, and `positive` that the
        noise has only positive means.
        """

    @staticmethod
    def slope(term: float, mean: float) -> float:
        """The derivative of a mean by one of its terms. Only graded amplitudes need it."""
        return np.nan

    @classmethod
    def either_sign(cls) -> "type[Rule]":
        """The rule that `--signed` asks for."""
        return cls

    def step(self, sums: FieldSums, prior_count: float) -> np.ndarray:
        """The change of W after a batch. The old weights count for `prior_count` rows."""
        return sums.residuals / (sums.counts + prior_count)

    def lacking(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """The field of a further cause that would bring the mean nearest to y."""
        return y - mean

    def mean(self, weights: np.ndarray, causes: np.ndarray, resting: np.ndarray) -> np.ndarray:
        """Of rows with these amplitudes (n, H), where a row without causes has `resting`."""
        means = np.tile(resting.astype(float), (len(causes), 1))
        join_rows(self.loops.join, np.array(weights, float, order="C"), causes.astype(float), means)
        return means.astype(np.result_type(weights, causes))

    @property
    def loops(self) -> RuleLoops:
        label = type(self).__name__ if self.is_built_in() else None
        return rule_loops(self.join, self.credit, self.slope, label)
