"""A model's parameters in the form that the kernels read."""

import numpy as np

from mca_mpi.compiled import quads
from mca_mpi.compiled.vector import aligned_zeros, padded
from mca_mpi.mca.params import Params
from mca_mpi.mca.published.cpu import bounds, coarse, gram, scores
from mca_mpi.mca.published.cpu.arrays import SLOTS, UNIT_BLOCK, UNUSED, Units
from mca_mpi.mca.published.cpu.rules import MAGNITUDE, MAXIMUM, SUM
from mca_mpi.mca.published.engine import precision
from mca_mpi.mca.published.states import multi_unit_states
from mca_mpi.mca.settings import Settings

_WORTH_BOUNDING = 50  # states
_LEAST_SPREAD = 130
"""Nats between a unit and the mean of all. With less, too few states are ruled out to pay."""


class Packed:
    """Shared by all threads."""

    params: Params

    def __init__(self, settings: Settings, n_features: int, scale: float, missing: bool) -> None:
        self.settings, self.n_features, self.scale = settings, n_features, scale
        self.rule = SUM if settings.rule.additive else MAGNITUDE if settings.signed else MAXIMUM
        self.states = multi_unit_states(settings.n_candidates, settings.max_active)
        n_blocks = -(-settings.n_units // UNIT_BLOCK)
        self.width = padded(n_features)
        self.first_multi = padded(n_blocks * UNIT_BLOCK)
        self.empty = self.first_multi + len(self.states)
        weights = aligned_zeros((self.first_multi, self.width))
        panels = aligned_zeros((n_blocks, self.width, UNIT_BLOCK))
        self.units = Units(weights, panels, self.states.members, self.states.sizes)
        few = settings.n_candidates <= SLOTS
        self.masks = aligned_zeros(padded(len(self.states)) * few, np.int32)
        """For `marginalise`."""
        if few:
            left_out = self.states.complements(settings.n_candidates)
            self.masks[: len(left_out)] = (1 << settings.n_candidates) - 1 - left_out
        self.sums = np.full(self.first_multi, np.inf, np.float32)
        self.norms = np.full(self.first_multi, UNUSED, np.float32)
        self.prior = np.full(padded(self.empty + 1), -UNUSED, np.float32)
        self.precision = self.largest_norm = 0.0
        self.overlaps: np.ndarray | None = None
        """Twice the Gram matrix, for a sum. With missing values, each point would need its own."""
        if self.rule == SUM and not missing:
            self.overlaps = np.zeros((settings.n_units, self.first_multi), np.float32)
        self.can_rank = self.rule == MAXIMUM and not missing
        self.coarse: coarse.Model | None = None
        self.tree: bounds.Tree | None = None
        self.step, self.distinct = 1.0, False
        """The step of the coarse values, and whether they tell the units apart."""
        is_large = n_features in coarse.WIDTHS and len(self.states) >= _WORTH_BOUNDING
        # Greedy candidates stand in for each other, so that few of their states can be ruled out.
        suits = self.can_rank and settings.selection != "greedy" and few
        if quads.AVAILABLE and suits and is_large:
            self.coarse = coarse.make_model(self.units, self.sums)
            self.tree = bounds.make_tree(settings.n_candidates, settings.max_active)

    def update(self, params: Params) -> None:
        n_units = self.settings.n_units
        self.params = params
        source = np.require(params.weights, np.float32, ["C", "W"])
        scores.pack_weights(source, self.scale, self.units, self.sums, self.norms)
        self.largest_norm = float(self.norms[:n_units].max())
        if self.overlaps is not None:
            gram.fill_overlaps(self.units.weights, self.overlaps)
            self.largest_norm *= self.settings.max_active
        self.precision = precision(params, self.scale)
        log_odds = params.log_prior.odds
        self.odds_differ = self.settings.unit_priors or bool(np.ptp(log_odds))
        self.prior[:n_units] = log_odds
        self.prior[self.first_multi : self.empty] = self.states.sizes * log_odds[0]
        self.prior[self.empty] = 0
        if self.coarse:
            weights, level = self.units.weights[:n_units], params.noise.level * self.scale
            self.step = max(float(weights.max()) + level, 6.5 * level, 1e-12) / coarse.LEVELS
            coarse.round_weights(self.units.weights, n_units, self.step, self.coarse)
            mean = weights.mean(axis=0)
            variance = self.norms[:n_units].mean() - np.square(mean).sum()
            rounding = (2 * self.step) ** 2 * self.n_features
            self.distinct = bool(variance > max(rounding, _LEAST_SPREAD * 2 * level**2))
