"""MCA in plain float64, one state at a time, sharing no code with the package. NaN is missing."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
from scipy.special import logsumexp
from scipy.stats import binom


def mean_of(W, state):
    if not state:
        return np.zeros(W.shape[1])
    rows = W[sorted(state)]
    return rows[np.abs(rows).argmax(axis=0), np.arange(W.shape[1])]


def error_of(y, W, state):
    return np.nansum((y - mean_of(W, state)) ** 2)


def overshoot_scores(y, W, selection):
    overshoot = np.where(np.isnan(y), 0, np.maximum(0, W - np.nan_to_num(y)))
    return (overshoot if selection == "l1" else overshoot**2).sum(axis=1)


def select(y, W, n_candidates, selection, rounds=1):
    if selection != "greedy":
        return sorted(np.argsort(overshoot_scores(y, W, selection), kind="stable")[:n_candidates])
    units = range(len(W))
    taken = [min(units, key=lambda h: error_of(y, W, [h]))]
    explanation = list(taken)
    rounds = min(rounds, n_candidates - 1)
    for done in range(1, rounds + 1):
        others = [h for h in units if h not in taken]
        others.sort(key=lambda h: error_of(y, W, [*explanation, h]))
        taken += others[: 1 + math.ceil((n_candidates - 1) * done / rounds) - len(taken)]
        explanation.append(others[0])
    return sorted(taken)


def truncated_states(n_units, candidates, max_active):
    sizes = range(2, max_active + 1)
    multi = [s for k in sizes for s in itertools.combinations(map(int, candidates), k)]
    return [(), *((h,) for h in range(n_units)), *multi]


def all_states(n_units):
    bits = itertools.product((0, 1), repeat=n_units)
    return [tuple(h for h in range(n_units) if on[h]) for on in bits]


def posterior(y, W, sigma, pi, states):
    W, y = W.astype(float), y.astype(float)
    pi = np.broadcast_to(pi, len(W))
    on = np.array([[h in state for h in range(len(W))] for state in states])
    errors = np.array([error_of(y, W, state) for state in states])
    joint = np.log(np.where(on, pi, 1 - pi)).sum(axis=1) - errors / (2 * sigma**2)
    joint -= np.isfinite(y).sum() / 2 * np.log(2 * np.pi * sigma**2)
    evidence = logsumexp(joint)
    q = np.exp(joint - evidence)
    return SimpleNamespace(evidence=evidence, q=q, states=states, errors=errors, marginals=q @ on)


def count_distribution(pi):
    distribution = np.ones(1)
    for p in pi:
        distribution = np.convolve(distribution, [1 - p, p])
    return distribution


def iteration(Y, W, sigma, pi, state_sets, max_active, cut=0.0, signed=False, prune=0.0):
    """One EM iteration over the given states of each point."""
    Y, W = Y.astype(float), W.astype(float)
    (N, _), H = Y.shape, len(W)
    points = [posterior(y, W, sigma, pi, states) for y, states in zip(Y, state_sets, strict=True)]
    evidence = np.array([point.evidence for point in points])
    counts = count_distribution(np.broadcast_to(pi, H))
    n_used = max(1, N - math.floor(N * cut * counts[max_active + 1 :].sum()))
    kept = np.argsort(-evidence, kind="stable")[:n_used]

    numerators, denominators = np.zeros_like(W), np.zeros_like(W)
    for n in kept:
        for state, q in zip(points[n].states, points[n].q, strict=True):
            if not state or q < (prune if len(state) > 1 else prune / 100):
                continue
            rows = np.abs(W[list(state)])
            a = (rows / (rows**20).sum(axis=0) ** (1 / 20)) ** 19 * np.isfinite(Y[n])
            numerators[list(state)] += q * a * np.nan_to_num(Y[n])
            denominators[list(state)] += q * a
    floor = 1e-6 * np.nanmax(np.abs(Y))
    new_W = (numerators + 1e-3 * W) / (denominators + 1e-3)
    error = sum(points[n].q @ points[n].errors for n in kept)
    activity = np.mean([points[n].marginals for n in kept], axis=0)
    A = counts[: max_active + 1].sum()
    if np.ndim(pi):
        others = [count_distribution(np.delete(pi, h))[:max_active].sum() for h in range(H)]
        new_pi = activity * A / np.array(others)
    else:
        B = sum(k * binom.pmf(k, H, pi) for k in range(max_active + 1))
        new_pi = A * pi / B * activity.sum()
    return SimpleNamespace(
        W=new_W if signed else np.maximum(new_W, floor),
        sigma=max(floor, math.sqrt(error / np.isfinite(Y[kept]).sum())),
        pi=new_pi,
        free_energy=evidence.mean(),
        n_used=n_used,
        usage=np.sum([point.marginals for point in points], axis=0),
    )
