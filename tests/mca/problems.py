"""Small MCA problems, and the comparison of one iteration with the reference."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

from mca_mpi.mca.em import Hardware, fit
from mca_mpi.mca.inference import infer
from mca_mpi.mca.method import Wanted
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel.comm import Comm
from mca_mpi.parts.binary import Binary
from mca_mpi.parts.gaussian import Gaussian
from mca_mpi.parts.maximum import LargestMagnitude, Maximum
from mca_mpi.parts.poisson import Poisson
from mca_mpi.parts.summed import Sum
from tests.mca import families_reference, reference

SUM, POISSON = {"combine": "sum"}, {"noise_model": "poisson"}
needs_gpu = pytest.mark.skipif(not find_spec("cupy"), reason="needs CuPy and a GPU")


def params_of(weights, noise, pi, signed=False, rule=None):
    """`noise` is σ, or a background."""
    noise = Poisson(np.float32(noise)) if np.ndim(noise) else Gaussian(noise)
    rule = rule or (LargestMagnitude if signed else Maximum)
    return Params(weights, Binary(np.asarray(pi)), rule(), noise)


def problem(n=60, units=9, features=37, noise=1.5, seed=0, signed=False, sigma=4.0, active=2.5):
    """Noisy data from a random model, and parameters some way from the truth."""
    rng = np.random.default_rng(seed)
    truth = rng.gamma(1.0, 3.0, (units, features)) * (rng.random((units, features)) < 0.5)
    if signed:
        truth *= rng.choice([-1, 1], truth.shape)
    causes = rng.random((n, units)) < min(0.5, active / units)
    Y = np.array([reference.mean_of(truth, list(np.flatnonzero(on))) for on in causes])
    Y += noise * rng.standard_normal(Y.shape)
    W = truth + 0.4 * noise * rng.standard_normal(truth.shape)
    W = W if signed else np.abs(W) + 1e-3
    pi = np.asarray(min(0.5, active / units))
    return Y.astype(np.float32), params_of(W.astype(np.float32), sigma, pi, signed)


def problem_of(family, n, units=9, features=37, seed=0, missing=False, size=3.0, sigma=None):
    """The same for `SUM`, `POISSON` or both. A weight is about `size`."""
    rng, pi = np.random.default_rng(seed), np.asarray(min(0.5, 2.5 / units))
    truth = rng.gamma(1.0, size, (units, features)) * (rng.random((units, features)) < 0.5)
    if family is SUM:
        params = params_of(
            truth * rng.choice([-1, 1], truth.shape), sigma or size / 2, pi, rule=Sum
        )
    else:
        params = params_of(
            truth,
            size * rng.uniform(0.05, 0.3, features),
            pi,
            rule=Sum if "combine" in family else None,
        )
    causes = rng.random((n, units)) < pi
    means = np.array([families_reference.mean_of(params, np.flatnonzero(on)) for on in causes])
    rows = np.float32(
        rng.normal(means, params.noise.sigma) if family is SUM else rng.poisson(means)
    )
    near = params.weights * rng.uniform(0.9, 1.1, truth.shape)
    return with_holes(rows, 0.25 * missing), replace(params, weights=np.float32(near))


def with_holes(rows, share=0.25):
    return np.where(np.random.default_rng(0).random(rows.shape) < share, np.float32("nan"), rows)


def by_search(**options):
    return Settings.chosen({"method": "search", "row_sizes": False, **options}, {})


def listed(found, n):
    possible = found.states[n][np.isfinite(found.log_probabilities[n])]
    return [tuple(int(h) for h in state if h >= 0) for state in possible]


def bits(state):
    """All of a fit that must not depend on ranks, threads or stops."""
    params, history = state.params, [(step.free_energy, step.n_used) for step in state.history]
    return [np.asarray(it).tobytes() for it in (*params.stored().values(), state.usage)], history


def checked_candidates(Y, params, settings):
    """The reference's candidates; or the kernels', where they are as good to within rounding."""
    missing = bool(np.isnan(Y).any())
    found = infer(Y, params, settings, Wanted(candidates=True), missing=missing).candidates
    W = params.weights.astype(float)
    for y, ours in zip(Y.astype(float), found, strict=True):
        best = reference.select(
            y, W, settings.n_candidates, settings.selection, settings.greedy_rounds
        )
        if list(ours) != best:
            assert settings.selection != "greedy"
            scores = reference.overshoot_scores(y, W, settings.selection)
            assert len(set(ours)) == len(best)
            assert scores[ours].max() <= scores[best].max() + 1e-6 * (
                np.nansum(y**2) + (W**2 + W).sum(1).max()
            )
    return found


def assert_iteration_matches(Y, params, settings, state_sets=None, device="cpu"):
    settings = replace(settings, n_iterations=1, weight_noise=0.0)
    if state_sets is None:
        state_sets = [
            reference.truncated_states(settings.n_units, candidates, settings.max_active)
            for candidates in checked_candidates(Y, params, settings)
        ]
    expected = reference.iteration(
        *(Y, params.weights, params.noise.sigma, params.prior.pi, state_sets, settings.max_active),
        cut=float(settings.cut != "none"),
        signed=settings.signed,
        prune=settings.prune,
    )
    shard = Shard.of(Y, Comm(), missing=bool(np.isnan(Y).any()))
    state = fit(shard, settings, Comm(), start=params, hardware=Hardware(device=device))
    assert state.history[0].n_used == expected.n_used
    for name, found in {
        "W": state.params.weights,
        "sigma": state.params.noise.sigma,
        "pi": state.params.prior.pi,
        "free_energy": state.history[0].free_energy,
        "usage": state.usage,
    }.items():
        wanted = getattr(expected, name)
        assert np.shape(found) == np.shape(wanted), name
        assert np.abs(found - wanted).max() <= 1e-4 * np.abs(wanted).max(), name
    return state
