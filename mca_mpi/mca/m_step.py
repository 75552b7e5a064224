"""The start and the parameter updates. Serial mathematics, the same on every rank."""

import math

import numpy as np

from mca_mpi.mca import prior
from mca_mpi.mca.kernels import update
from mca_mpi.mca.packed import unit_scale
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.statistics import Statistics
from mca_mpi.mca.streams import Stream, generator

_START_NOISE = 0.005
_SIGNED_START_NOISE = 0.25


def weight_floor(settings: Settings, shard: Shard) -> float:
    return -math.inf if settings.signed else shard.floor


def _bounded_pi(pi: np.ndarray | float, settings: Settings) -> np.ndarray:
    """π inside (0, 1), in the shape that the settings ask for."""
    if settings.unit_priors:
        pi = np.broadcast_to(pi, settings.n_units)
    return np.asarray(np.clip(pi if settings.unit_priors else np.mean(pi), *prior.PI_RANGE))


def bounded(params: Params, settings: Settings, shard: Shard) -> Params:
    """The parameters, moved into their allowed ranges."""
    weights = np.maximum(params.weights, weight_floor(settings, shard)).astype(np.float32, "C")
    return Params(weights, max(params.sigma, shard.floor), _bounded_pi(params.pi, settings))


def initial_params(mean: np.ndarray, variance: float, settings: Settings, shard: Shard) -> Params:
    """Every unit starts near the data's mean (D,)."""
    # The mean of signed data is often 0, and a fraction of it would not tell the units apart.
    signed_spread = _SIGNED_START_NOISE * math.sqrt(variance)
    spread = signed_spread if settings.signed else _START_NOISE * np.abs(mean)
    normals = generator(settings.seed, Stream.START).standard_normal((settings.n_units, len(mean)))
    pi = np.asarray(min(2 / settings.n_units, 0.5))
    return bounded(Params(mean + spread * normals, math.sqrt(variance), pi), settings, shard)


def m_step(old: Params, stats: Statistics, settings: Settings, shard: Shard) -> Params:
    """Eqs. 9, 11 and 13, from statistics summed over all ranks."""
    weights, sigma, pi = old.weights, old.sigma, old.pi
    if "W" not in settings.freeze:
        weights = np.empty_like(old.weights)
        update.update_weights(
            *(old.weights.ravel(), stats.numerators.ravel(), stats.denominators.ravel()),
            *(1 / unit_scale(shard.largest), weight_floor(settings, shard), weights.ravel()),
        )
    if "sigma" not in settings.freeze and stats.n_observed:
        sigma = max(math.sqrt(max(stats.error, 0.0) / stats.n_observed), shard.floor)
    if "pi" not in settings.freeze:
        factors = prior.truncation_factors(old.unit_pi, settings.max_active)
        pi = _bounded_pi(stats.activity / stats.n_kept * factors, settings)
    return Params(weights, sigma, pi)


def with_noise(
    params: Params, level: float, iteration: int, settings: Settings, shard: Shard
) -> Params:
    """W plus Gaussian noise of `level` times its mean magnitude."""
    if level == 0 or "W" in settings.freeze:
        return params
    rng = generator(settings.seed, Stream.WEIGHT_NOISE, iteration)
    weights = params.weights.copy()
    normals = rng.standard_normal(weights.shape, np.float32)
    update.add_noise(weights, normals, level, weight_floor(settings, shard))
    return Params(weights, params.sigma, params.pi)
