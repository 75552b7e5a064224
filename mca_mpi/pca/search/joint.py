"""All L components at once: EM on |X - YW|², from the solution by deflation.

The E-step is Y = XWᵀ(WWᵀ)⁻¹. Each M-step lowers the error under the same constraints as
deflation, so the variance of the spanned subspace only rises.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from mca_mpi.pca.deflation import added_variance
from mca_mpi.pca.search.angles import angled_step
from mca_mpi.pca.search.component import pose
from mca_mpi.pca.search.polish import refit
from mca_mpi.pca.search.threshold import NEGLIGIBLE, TIE, largest, threshold, tidy, unit
from mca_mpi.pca.settings import Settings
from mca_mpi.pca.team import Source

_MAX_ITERATIONS = 50
_OPEN_SLOTS = 256


def assign_columns(gain: np.ndarray, held: np.ndarray, limits: list[int]) -> np.ndarray:
    """A mask (L, D) that gives each column to at most one component, for the most total `gain`.

    Exact for small supports. In large ones only the most contested places are reassigned.
    """
    count, width = gain.shape
    opened = max(8, _OPEN_SLOTS // count)
    # A slight preference for lower columns and earlier components settles ties.
    order = np.outer(np.linspace(2, 1, count), np.linspace(2, 1, width))
    gain = gain * (1 + 10 * TIE * order)
    chosen = held.copy()
    for row in range(count):
        inside = np.flatnonzero(held[row])
        rival = np.delete(gain[:, inside], row, axis=0).max(axis=0)
        chosen[row, inside[largest(rival - gain[row, inside], opened)]] = False
    slots = np.repeat(np.arange(count), np.minimum(limits - chosen.sum(axis=1), 2 * opened))
    free = np.flatnonzero(~held.any(axis=0))
    wanted = free[largest(gain[:, free], 2 * opened).any(axis=0)]
    pool = np.union1d(wanted, np.flatnonzero((held & ~chosen).any(axis=0)))
    slot, column = linear_sum_assignment(gain[slots[:, None], pool], maximize=True)
    chosen[slots[slot], pool[column]] = True
    return chosen & (gain > 0)


def _disjoint_step(source: Source, settings: Settings, loadings: np.ndarray) -> np.ndarray:
    """A column has one loading at most, so the M-step is an assignment problem."""
    product = source.covariance.times(loadings)
    variance = np.einsum("ld,ld->l", product, loadings)
    product = np.maximum(product, 0) if settings.nonneg else product
    product *= np.abs(product) > NEGLIGIBLE * np.abs(product).max(axis=1, keepdims=True)
    limits = settings.cardinalities(loadings.shape[1])
    return unit(product * assign_columns(product**2 / variance[:, None], loadings != 0, limits))


def _overlapping_step(source: Source, settings: Settings, loadings: np.ndarray) -> np.ndarray:
    """One sweep of least squares for each loading in turn, the others held fixed."""
    duals = np.linalg.solve(loadings @ loadings.T, loadings)
    cross = source.covariance.times(duals)  # YᵀX
    gram = cross @ duals.T  # YᵀY
    loadings = loadings.copy()
    for row, k in enumerate(settings.cardinalities(loadings.shape[1])):
        if gram[row, row] <= 0:
            continue
        target = loadings[row] + (cross[row] - gram[row] @ loadings) / gram[row, row]
        if settings.max_cosine is None:
            better = threshold(target, k, settings.nonneg)
        else:
            others = unit(np.delete(loadings, row, axis=0))
            alpha = settings.max_cosine
            better = angled_step(target, loadings[row], others, alpha, k, settings.nonneg)
        if better.any():
            loadings[row] = better
    return unit(loadings)


def _spanned(source: Source, loadings: np.ndarray) -> float:
    """The variance of the spanned subspace; zero if the loadings have become dependent."""
    if np.linalg.eigvalsh(loadings @ loadings.T)[0] < 1e-6:
        return 0.0
    return float(added_variance(source.covariance, loadings).sum())


def optimise_jointly(source: Source, settings: Settings, loadings: np.ndarray) -> np.ndarray:
    """Loadings (L, D) that span at least the variance of the given ones."""
    if len(loadings) == 1 or not (variance := _spanned(source, loadings)):
        return loadings
    start = loadings
    for _ in range(min(settings.max_iter, _MAX_ITERATIONS)):
        steps = [] if settings.disjoint_supports else [_overlapping_step]
        if np.count_nonzero(loadings, axis=0).max() == 1:
            steps.append(_disjoint_step)  # hands a column over, which no single loading can do
        for step in steps:
            proposal = step(source, settings, loadings)
            reached = _spanned(source, proposal)
            if reached > variance * (1 + max(TIE, settings.tol)):
                loadings, variance = proposal, reached
                break
        else:
            break
    if loadings is start:
        return start
    if settings.disjoint_supports:
        problem = pose(source, settings, loadings.shape[1], loadings[:0])
        loadings = np.array([refit(problem, loading).loading for loading in loadings])
    return np.array([tidy(loading) for loading in loadings])
