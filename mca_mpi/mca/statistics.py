"""The sufficient statistics of one iteration, as one message of exact sums."""

import numpy as np

from mca_mpi.parallel import sums


class Statistics:
    """Views into `buffer`, whose length depends on H and D only."""

    def __init__(self, n_units: int, n_features: int) -> None:
        sizes = [n_units * n_features] * 2 + [n_units] * 2 + [sums.N_DIGITS] * 2 + [2]
        self.buffer = np.zeros(sum(sizes))
        parts = np.split(self.buffer, np.cumsum(sizes)[:-1])
        self.numerators = parts[0].reshape(n_units, n_features)
        """Σ⟨a_hd⟩·y_d over the kept points, in the engine's scaled units."""
        self.denominators = parts[1].reshape(n_units, n_features)
        """Σ⟨a_hd⟩ over the kept points."""
        self.activity = parts[2]
        """Σ⟨s_h⟩ over the kept points."""
        self.usage = parts[3]
        """Σ⟨s_h⟩ over all points."""
        self._evidence, self._error, self._counts = parts[4:]

    def set_totals(self, evidence: np.ndarray, kept_errors: np.ndarray, n_observed: int) -> None:
        self._evidence[:] = sums.digits(evidence)
        self._error[:] = sums.digits(kept_errors)
        self._counts[:] = len(kept_errors), n_observed

    @property
    def evidence(self) -> float:
        """Σ L_n over all points."""
        return sums.from_digits(self._evidence)

    @property
    def error(self) -> float:
        """Σ⟨‖y − mean(s)‖²⟩ over the kept points."""
        return sums.from_digits(self._error)

    @property
    def n_kept(self) -> int:
        return int(self._counts[0])

    @property
    def n_observed(self) -> int:
        """The values that the kept points hold."""
        return int(self._counts[1])
