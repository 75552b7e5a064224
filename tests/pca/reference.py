"""Plain, slow references, and data with planted structure."""

from itertools import combinations

import numpy as np


def planted(n, d, seed=0, factors=3):
    """Overlapping groups of correlated columns, of unequal scale and with offsets."""
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(factors, d)) * (rng.random((factors, d)) < 0.4)
    rows = rng.normal(size=(n, factors)) @ mixing + 0.5 * rng.normal(size=(n, d))
    return rows * rng.uniform(0.5, 2, d) + rng.normal(size=d)


def optimum(covariance, k, nonneg=False):
    """The best variance with at most k columns, by enumeration."""
    best = 0.0
    for size in range(1, k + 1) if nonneg else [k]:
        supports = np.array(list(combinations(range(len(covariance)), size)))
        values, vectors = np.linalg.eigh(covariance[supports[:, :, None], supports[:, None, :]])
        top = vectors[:, :, -1]
        usable = ((top >= 0).all(axis=1) | (top <= 0).all(axis=1)) | (not nonneg)
        best = max(best, values[usable, -1].max(initial=0))
    return best


def spanned(covariance, loadings):
    projector = np.linalg.pinv(loadings) @ loadings
    return np.trace(projector @ covariance)


def spiked(n, d, groups, seed=0):
    """Noise of deviation 1. Successive groups of columns, by size, share a cause of some size."""
    rng = np.random.default_rng(seed)
    rows, start = rng.normal(size=(n, d)), 0
    for size, strength in groups.items():
        rows[:, start : start + size] += strength * rng.normal(size=(n, 1))
        start += size
    return rows
