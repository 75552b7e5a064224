"""Graded models, and their exact posteriors by sums over a grid, with NumPy and SciPy alone."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special, stats

from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings

NOISES = "gaussian", "poisson", "negative-binomial"
MODELS = {
    f"{rule}, {noise}": {"combine": rule, "noise_model": noise}
    for rule, noise in product(("max", "sum"), NOISES)
}
MODELS |= {f"{rule}, signed": {"combine": rule, "signed": True} for rule in ("max", "sum")}
EVERY = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def graded(model, **options):
    return Settings.chosen({"amplitudes": "graded", **model, **options}, {})


def truth_of(model, units, features, seed=0, pi=0.25, height=1.0):
    """Each field has some columns that few others share."""
    rng, settings = np.random.default_rng(seed), graded(model)
    shown = (rng.random((units, features)) < 0.15) | (
        np.arange(features) % (2 * units) == np.arange(units)[:, None]
    )
    weights, is_signed = height * shown * rng.uniform(4, 10, shown.shape), settings.signed
    values = {"pi": pi, "slab_mean": rng.normal(0, 0.2, units), "negative_share": 0.5 * is_signed}
    values |= {"slab_variance": rng.uniform(0.15, 0.35, units), "size_spread": 0.5}
    values |= {"sigma": 1, "noise_levels": rng.uniform(0.5, 1.5, features), "dispersion": 0.05}
    values |= {"baseline": rng.uniform(20, 60, features), "background": 1e-3}
    if settings.noise.is_positive():
        weights = 4 * weights + 0.3
    signs = rng.choice([1, -1 if is_signed else 1], shown.shape)
    return Params.restored(values | {"W": weights * signs}, settings)


class Exact(NamedTuple):
    evidence: np.ndarray
    presence: np.ndarray
    amplitudes: np.ndarray
    errors: np.ndarray


def _log_likelihoods(rows, params, causes):
    """(rows, causes)."""
    terms, noise = causes[:, :, None] * params.weights.astype(float), params.noise
    if params.rule.additive:
        means = terms.sum(axis=1)
    else:
        means = np.take_along_axis(terms, np.abs(terms).argmax(axis=1)[:, None], axis=1)[:, 0]
    if noise.name == "gaussian":
        density = stats.norm(means + noise.baseline, noise.noise_levels).logpdf
    else:
        means = (np.add if params.rule.additive else np.maximum)(means, noise.background)
        shape = 1 / getattr(noise, "dispersion", np.nan)
        law = (
            stats.poisson(means)
            if np.isnan(shape)
            else stats.nbinom(shape, shape / (shape + means))
        )
        density = law.logpmf
    return np.array([np.where(y == y, density(np.nan_to_num(y)), 0).sum(axis=1) for y in rows])


def exact_posterior(rows, params, n_steps=61):
    prior, (logs, step) = params.prior, np.linspace(-2.7, 2.7, n_steps, retstep=True)
    choices = (0, 1, -1) if prior.negative_share.any() else (0, 1)
    causes, log_weights = [], []
    for signs in map(np.array, product(choices, repeat=params.n_units)):
        on = np.flatnonzero(signs)
        grid = np.array(list(product(logs, repeat=len(on))))
        of_signs = np.where(signs < 0, prior.negative_share, 1 - prior.negative_share)
        of_state = np.log(np.where(signs, prior.pi * of_signs, 1 - prior.pi)).sum()
        causes.append(np.zeros((len(grid), params.n_units)))
        causes[-1][:, on] = signs[on] * np.exp(grid + prior.slab_mean[on])
        covariance = np.diag(prior.slab_variance[on]) + params.sizes.variance
        density = stats.multivariate_normal(cov=covariance).logpdf(grid) if len(on) else np.zeros(1)
        log_weights.append(of_state + density + len(on) * np.log(step))
    causes = np.vstack(causes)
    joints = _log_likelihoods(rows, params, causes) + np.concatenate(log_weights)
    q = special.softmax(joints, axis=1)
    errors = np.sqrt(np.maximum(q @ causes**2 - (q @ causes) ** 2, 0))
    return Exact(special.logsumexp(joints, axis=1), q @ (causes != 0), q @ causes, errors)
