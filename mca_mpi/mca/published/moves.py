"""Which units refinement frees, and where it puts them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mca_mpi.mca.method import Wanted
from mca_mpi.mca.params import DEAD_USAGE, Params
from mca_mpi.mca.published.cpu.engine import CpuEngine
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard, largest_magnitude

_SPLIT_SHARE = 0.15
"""A unit that overshoots a point by this share of its error stands for more than one cause."""


def least_needed(weights: np.ndarray, usage: np.ndarray, rng: np.random.Generator) -> Iterator[int]:
    """Units, roughly from the least needed on: dead ones, then near-duplicates and faint ones.

    The cost of losing a unit is the squared error added by pooling its points with another unit's,
    or by leaving them unexplained. It is blurred at random, so that a new trial frees other units.
    """
    # Small integers multiply and add exactly, so that the order does not depend on the BLAS.
    coarse = np.round(weights.astype(float) * (4096 / (largest_magnitude(weights) or 1)))
    products = coarse @ coarse.T
    norms = products.diagonal()
    pooled = np.outer(usage, usage) / np.maximum(usage[:, None] + usage, 1e-9)
    costs = pooled * (norms[:, None] + norms - 2 * products)
    costs[:, usage < DEAD_USAGE] = np.inf
    np.fill_diagonal(costs, usage * norms)
    blurred = costs.min(axis=1) * np.exp(0.3 * rng.standard_normal(len(usage)))
    partners = set()
    for unit in np.argsort(np.where(usage < DEAD_USAGE, -1, blurred), kind="stable").tolist():
        if unit not in partners:
            partners.add(int(costs[unit].argmin()))
            yield unit


def propose(
    params: Params,
    usage: np.ndarray,
    points: np.ndarray,
    n_moves: int,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Params, int]:
    """Move up to `n_moves` unneeded units to what badly explained `points` lack.

    Where a unit overshoots the point, it is split in two along the residual. Otherwise the freed
    unit becomes the part of the point that nothing explains.
    """
    shard = Shard.alone(points, params, missing=bool(np.isnan(points).any()))
    found = CpuEngine(shard, settings, 1).evaluate(params, Wanted(marginals=True, means=True))
    points = np.where(np.isnan(points), found.means, points).astype(float)
    old, weights, chances = params.weights, params.weights.copy(), params.probabilities.copy()
    rule, unneeded = params.rule, least_needed(old, usage, rng)
    touched: set[int] = set()
    count = 0
    # A point with few causes shows the missing one most clearly.
    for n in np.argsort(np.rint(found.marginals.sum(axis=1)), kind="stable"):
        y, mean, active = points[n], found.means[n], np.flatnonzero(found.marginals[n] > 0.5)
        residual, too_low = y - mean, np.abs(y) > np.abs(mean)
        sizes = np.abs(old[active])
        governs = (sizes >= sizes.max(axis=0, initial=0)) | rule.additive
        overshoots = (governs * ~too_low * residual**2).sum(axis=1)
        splits = overshoots.max(initial=0) > _SPLIT_SHARE * (residual**2).sum()
        parent = int(active[overshoots.argmax()]) if splits else -1
        if parent in touched:
            continue
        unit = next((unit for unit in unneeded if unit not in {*touched, parent}), None)
        if unit is None or count == n_moves:
            break
        if splits:
            step = 0.5 * residual * (governs[overshoots.argmax()] | too_low)
            weights[unit], weights[parent] = old[parent] + step, old[parent] - step
            chances[unit] = chances[parent] = chances[parent] / 2
            touched.add(parent)
        else:
            weights[unit] = rule.lacking(y, mean) * (np.abs(residual) > params.noise.level)
            chances[unit] = chances.mean()
        touched.add(unit)
        count += 1
    prior = params.prior.with_probabilities(chances, True) if settings.unit_priors else params.prior
    return replace(params, weights=weights).with_parts(prior, params.noise, settings.freeze), count
