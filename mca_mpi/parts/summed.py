"""Causes that add up (Eq. 4)."""

import numpy as np

from mca_mpi.compiled.cholesky import solve
from mca_mpi.parts.rule import FieldSums, Rule


class Sum(Rule):
    name = title = "sum"
    additive = True

    @staticmethod
    def join(mean: float, term: float) -> float:
        return mean + term

    @staticmethod
    def credit(
        term: float, mean: float, residual: float, at_rest: bool, positive: bool
    ) -> tuple[float, float]:
        # Positive terms share the residual in proportion: Lee and Seung's multiplicative update.
        return 1.0, residual * term / mean if positive else residual

    @staticmethod
    def slope(term: float, mean: float) -> float:
        return 1.0

    def step(self, sums: FieldSums, prior_count: float) -> np.ndarray:
        """Terms of either sign each get the whole residual, so least squares must share it out."""
        if not len(sums.pairs):
            return super().step(sums, prior_count)
        # One system serves all columns. One with fewer observed values has a smaller multiple.
        behind = (sums.counts + prior_count) / (sums.pairs.diagonal()[:, None] + prior_count)
        sizes = np.abs(sums.residuals).max(axis=0) + 1e-300  # so that float32 holds any data
        steps = solve(sums.pairs, prior_count, sums.residuals / sizes, np.float32)
        return steps * (sizes / np.maximum(behind.max(axis=0), 0.5))
