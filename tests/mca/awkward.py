"""Bars with known causes, and the flaws that instruments add to them."""

import numpy as np
from scipy.optimize import linear_sum_assignment

PAPERS = {"amplitudes": "binary", "combine": "max", "noise_model": "gaussian"}
"""The parts of the paper's model. Naming them saves the trials that would choose them."""
PLAIN = PAPERS | {"column_noise": False, "outliers": False, "thin": False}
PAPERS_FLAGS = "--amplitudes binary --combine max --noise-model gaussian"


def bars(side=6, n=1500, seed=0, spread=0.0, adds=False):
    """Which bars are in each row, the bars, and the rows without noise, of height about 1."""
    rng = np.random.default_rng(seed)
    fields = np.vstack([np.eye(side).repeat(side, axis=1), np.tile(np.eye(side), side)])
    present = rng.random((n, 2 * side)) < 1 / side
    strengths = present * rng.lognormal(0, spread, present.shape)
    return present, fields, strengths @ fields if adds else (strengths[..., None] * fields).max(1)


def noisy(ink, seed=0):
    return 10 * ink + np.random.default_rng([seed, 1]).standard_normal(ink.shape)


def spoilt(rows, seed=0):
    """With all flaws at once. Also returns each column's unit, and where the outliers are."""
    rng, (n, width) = np.random.default_rng([seed, 2]), rows.shape
    units = rng.lognormal(0, 2, width)
    is_hot, is_wild = rng.random(rows.shape) < 0.1 / width, rng.random((n, 1)) < 0.005
    is_dropped = rng.random((n, 1)) < 0.003
    rows = np.where(is_hot, rng.uniform(100, 5000, rows.shape), rows)
    rows = np.where(is_wild, rng.uniform(0, 900, rows.shape), rows)
    rows = (rows + rng.uniform(100, 1000, width)) * units * ~is_dropped
    rows[:, 7] = 65535 * ~is_dropped[:, 0]
    return rows, units, is_hot | is_wild | is_dropped


def likeness(truth, found):
    """Each true column's correlation with a found one of its own."""
    with np.errstate(all="ignore"):
        table = np.nan_to_num(np.corrcoef(truth.T, found.T)[: truth.shape[1], truth.shape[1] :])
    best = np.zeros(len(table))
    own, partners = linear_sum_assignment(table, maximize=True)
    best[own] = table[own, partners]
    return best


def partners(truth, found):
    with np.errstate(all="ignore"):
        table = np.nan_to_num(np.corrcoef(truth.T, found.T)[: truth.shape[1], truth.shape[1] :])
    return table.argmax(axis=1)
