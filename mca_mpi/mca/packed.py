"""A model's parameters in the form that the kernels read."""

import math

import numpy as np

from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.mca.kernels import scores
from mca_mpi.mca.kernels.blocking import UNIT_BLOCK, UNUSED, padded
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.states import multi_unit_states


def unit_scale(largest: float) -> float:
    """The power of two that brings a magnitude to at most 1. Multiplying by it loses no bit."""
    return math.ldexp(1.0, min(126, -math.frexp(largest)[1]))


def log_evidence(summed: np.ndarray, params: Params, n_observed: int | np.ndarray) -> np.ndarray:
    """L_n, from log Σ_s exp(log odds of s − error / 2σ²)."""
    none_active = math.fsum(np.log1p(-params.unit_pi))
    return summed + (none_active - n_observed * (math.log(params.sigma) + math.log(math.tau) / 2))


class Packed:
    """Shared by all threads. See `kernels` for the shapes."""

    params: Params

    def __init__(self, settings: Settings, n_features: int, scale: float) -> None:
        self.settings, self.n_features, self.scale = settings, n_features, scale
        self.states = multi_unit_states(settings.n_candidates, settings.max_active)
        n_blocks = -(-settings.n_units // UNIT_BLOCK)
        self.width = padded(n_features)
        self.first_multi = padded(n_blocks * UNIT_BLOCK)
        self.empty = self.first_multi + len(self.states)
        self.weights = aligned_zeros((self.first_multi, self.width))
        self.panels = aligned_zeros((n_blocks, self.width, UNIT_BLOCK))
        self.sums = np.full(self.first_multi, np.inf, np.float32)
        self.norms = np.full(self.first_multi, UNUSED, np.float32)
        self.prior = np.full(padded(self.empty + 1), -UNUSED, np.float32)
        self.precision = self.largest_norm = 0.0

    def update(self, params: Params) -> None:
        n_units = self.settings.n_units
        self.params = params
        source = np.require(params.weights, np.float32, ["C", "W"])
        scores.pack_weights(source, self.scale, self.weights, self.panels)
        scores.unit_totals(self.weights, self.sums[:n_units], self.norms[:n_units])
        self.largest_norm = float(self.norms[:n_units].max())
        self.precision = 0.5 / (params.sigma * self.scale) ** 2
        log_odds = params.log_odds
        self.prior[:n_units] = log_odds
        self.prior[self.first_multi : self.empty] = self.states.sizes * log_odds[0]
        self.prior[self.empty] = 0
