"""Gaussian noise of one width σ. A state's loss is its squared error."""

import math
from typing import Any

import numpy as np

from mca_mpi.mca.params import Params


def precision(params: Params, scale: float) -> float:
    return 0.5 / (params.sigma * scale) ** 2


def log_normaliser(params: Params, n_observed: Any) -> Any:
    return n_observed * (math.log(params.sigma) + math.log(math.tau) / 2)


def expected(params: Params, means: np.ndarray) -> np.ndarray:
    return means


def gain(params: Params, rows: np.ndarray, means: np.ndarray) -> np.ndarray:
    return (means * (2 * rows - means)).sum(axis=1) / (2 * params.sigma**2)


def level(mean_loss: float) -> float:
    """Eq. 11."""
    return math.sqrt(mean_loss)


def draw(params: Params, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return means + params.sigma * rng.standard_normal(means.shape, np.float32)
