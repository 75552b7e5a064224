"""The sufficient statistics of one update, as one message of exact sums; and the update of W."""

import math

import numpy as np

from mca_mpi.compiled.cholesky import solve
from mca_mpi.compiled.jit import kernel
from mca_mpi.mca.settings import Settings
from mca_mpi.parallel.sums import N_DIGITS, digits, from_digits

_EPSILON = 1e-3
"""Leaves the fixed points alone, and keeps a weight that no point informs where it was."""


def sum_shapes(settings: Settings, n_features: int) -> list[tuple[int, ...]]:
    """Σ⟨a_hd⟩·y_d and Σ⟨a_hd⟩, for the responsibilities a; or Σ⟨s⟩·yᵀ and Σ⟨s·sᵀ⟩ for a sum."""
    n_units = settings.n_units
    return [(n_units, n_features), (n_units, n_units if settings.rule.additive else n_features)]


def weights_of_sum(old: np.ndarray, sums: list[np.ndarray], scale: float) -> np.ndarray:
    """The sums are over rows that were multiplied by `scale`."""
    right = sums[0] / scale + _EPSILON * old.astype(float)
    return solve(sums[1], _EPSILON, right).astype(np.float32)


@kernel
def update_maximum(
    weights: np.ndarray, above: np.ndarray, below: np.ndarray, unscale: float, floor: float
) -> None:
    """Eq. 9, in place, on flat arrays."""
    for i in range(len(weights)):
        weights[i] = max(
            (above[i] * unscale + _EPSILON * weights[i]) / (below[i] + _EPSILON), floor
        )


class Statistics:
    """Views into `buffer`, whose length does not depend on N."""

    def __init__(self, n_units: int, sum_shapes: list[tuple[int, ...]]) -> None:
        sizes = [*map(math.prod, sum_shapes), n_units, n_units, N_DIGITS, N_DIGITS, 2]
        self.buffer = np.zeros(sum(sizes))
        *sums, activity, usage, self._evidence, self._error, self._counts = np.split(
            self.buffer, np.cumsum(sizes)[:-1]
        )
        self.small = self.buffer[sum(map(len, sums)) :]
        """All but the `sums`."""
        self.sums = list(map(np.reshape, sums, sum_shapes))
        """Over the kept points, which are multiplied by the shard's scale."""
        self.activity, self.usage = activity, usage
        """Σ⟨s_h⟩ over the kept points, and over all."""

    def set_totals(self, evidence: np.ndarray, kept_errors: np.ndarray, n_observed: int) -> None:
        self._evidence[:] = digits(evidence)
        self._error[:] = digits(kept_errors)
        self._counts[:] = len(kept_errors), n_observed

    @property
    def evidence(self) -> float:
        """Σ L_n over all points."""
        return from_digits(self._evidence)

    @property
    def error(self) -> float:
        """The sum of the mean loss over the kept points."""
        return from_digits(self._error)

    @property
    def n_kept(self) -> int:
        return int(self._counts[0])

    @property
    def n_observed(self) -> int:
        """The values that the kept points hold."""
        return int(self._counts[1])
