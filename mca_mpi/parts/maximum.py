"""Causes that hide each other: each value is the largest of the terms (Eq. 3)."""

import numpy as np

from mca_mpi.parts.rule import Rule


class Maximum(Rule):
    name = title = "max"
    non_negative = exclusive = True

    @staticmethod
    def join(mean: float, term: float) -> float:
        return term if term > mean else mean

    @staticmethod
    def credit(
        term: float, mean: float, residual: float, at_rest: bool, positive: bool
    ) -> tuple[float, float]:
        # Where no cause shows yet, each may come to: that is how a field grows.
        if at_rest:
            return 1.0, residual + (mean - term)
        # A term that nearly wins moves with the winner, much as under Eq. 10.
        return (1.0 if abs(term) >= 15 / 16 * abs(mean) else 0.0), residual

    @staticmethod
    def slope(term: float, mean: float) -> float:
        return 1.0 if term == mean else 0.0

    @classmethod
    def either_sign(cls) -> type[Rule]:
        return LargestMagnitude

    def lacking(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return np.where(np.abs(y) > np.abs(mean), y, 0)


class LargestMagnitude(Maximum):
    """The maximum for weights of either sign: the term of largest magnitude wins, sign and all."""

    title = "largest magnitude"
    non_negative = False

    @staticmethod
    def join(mean: float, term: float) -> float:
        return term if abs(term) > abs(mean) else mean
