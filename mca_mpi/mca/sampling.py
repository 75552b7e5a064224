"""Drawing points from a model."""

import numpy as np

from mca_mpi.mca.params import Params
from mca_mpi.mca.streams import Stream, generator

_BLOCK = 256


def combine(weights: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """The noise-free points (n, D) of causes (n, H), each 0, 1 or a factor in between.

    Each value is the s_h·W_hd of largest magnitude, which for W >= 0 is the maximum.
    """
    points = np.zeros((len(causes), weights.shape[1]), np.result_type(weights, causes))
    for unit in np.flatnonzero(causes.any(axis=0)):
        rows = np.flatnonzero(causes[:, unit])
        weight = causes[rows, unit, None] * weights[unit]
        points[rows] = np.where(np.abs(weight) > np.abs(points[rows]), weight, points[rows])
    return points


def sample(
    params: Params, indices: range, seed: int, *, noise: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Points (n, D) and their causes (n, H). Each depends only on the seed and its index."""
    n_units, n_features = params.weights.shape
    points = np.empty((len(indices), n_features), np.float32)
    causes = np.empty((len(indices), n_units), bool)
    for first in range(indices.start // _BLOCK * _BLOCK, indices.stop, _BLOCK):
        rng = generator(seed, Stream.SAMPLES, first // _BLOCK)
        on = rng.random((_BLOCK, n_units)) < params.pi
        block = combine(params.weights, on)
        if noise:
            block += params.sigma * rng.standard_normal(block.shape, np.float32)
        begin, end = max(first, indices.start), min(first + _BLOCK, indices.stop)
        target = slice(begin - indices.start, end - indices.start)
        source = slice(begin - first, end - first)
        points[target], causes[target] = block[source], on[source]
    return points, causes
