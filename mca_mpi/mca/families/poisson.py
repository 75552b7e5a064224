"""Counts. A value's rate m is the larger of its mean and its background; its loss m − y·log m."""

import numpy as np

from mca_mpi.mca.params import Params


def expected(params: Params, means: np.ndarray) -> np.ndarray:
    assert params.background is not None
    return np.maximum(means, params.background)


def gain(params: Params, rows: np.ndarray, means: np.ndarray) -> np.ndarray:
    rates, background = expected(params, means), expected(params, np.zeros(1))
    return (rows * np.log(rates / background) - (rates - background)).sum(axis=1)


def draw(params: Params, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.poisson(means)


def log_factorials(rows: np.ndarray) -> np.ndarray:
    """Σ log y! of each row (n, D), over the values that were observed."""
    from scipy.special import gammaln

    points, places = np.nonzero(rows > 0)
    return np.bincount(points, gammaln(rows[points, places].astype(float) + 1), len(rows))
