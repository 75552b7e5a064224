"""The sum and Poisson noise in plain float64, sharing no code with the package. NaN is missing."""

from types import SimpleNamespace

import numpy as np
from scipy.special import logsumexp
from scipy.stats import norm, poisson


def mean_of(params, state):
    """By the rule's title, over the background if there is one."""
    rows = params.weights[list(state)].astype(float)
    terms = np.vstack([getattr(params.noise, "background", 0 * params.weights[0]), rows])
    if params.rule.title == "sum":
        return terms.sum(axis=0)
    return np.take_along_axis(terms, np.abs(terms).argmax(axis=0)[None], axis=0)[0]


def posterior(y, params, states):
    y, pi = y.astype(float), np.broadcast_to(params.prior.pi, len(params.weights))
    on = np.array([[h in state for h in range(len(pi))] for state in states])
    means = np.array([mean_of(params, state) for state in states])
    counts = hasattr(params.noise, "background")
    densities = poisson.logpmf(y, means) if counts else norm.logpdf(y, means, params.noise.sigma)
    joint = np.log(np.where(on, pi, 1 - pi)).sum(axis=1) + densities[:, y == y].sum(axis=1)
    evidence = logsumexp(joint)
    q = np.exp(joint - evidence)
    return SimpleNamespace(evidence=evidence, q=q, on=on, means=means, marginals=q @ on)


def summed_step(Y, params, state_sets):
    """W and σ after one EM step. A missing value is expected at its state's mean."""
    W = params.weights.astype(float)
    left, right, error = 1e-3 * np.eye(len(W)), 1e-3 * W, 0
    for y, states in zip(Y, state_sets, strict=True):
        point = posterior(y, params, states)
        weighted = point.on.T * point.q
        left += weighted @ point.on
        right += weighted @ np.where(y == y, y, point.means)
        error += point.q @ np.nansum((y - point.means) ** 2, axis=1)
    return np.linalg.solve(left, right), np.sqrt(error / np.isfinite(Y).sum())


def greedy(y, params, count, rounds):
    def error(state):
        return np.nansum((y - mean_of(params, state)) ** 2)

    units = range(len(params.weights))
    taken = [min(units, key=lambda h: error([h]))]
    explanation = list(taken)
    for done in range(1, rounds + 1):
        others = sorted({*units} - {*taken}, key=lambda h: error([*explanation, h]))
        taken += others[: 1 - (1 - count) * done // rounds - len(taken)]
        explanation.append(others[0])
    return sorted(taken)
