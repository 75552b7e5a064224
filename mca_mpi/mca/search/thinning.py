"""Which units the data does not need. The same on every rank.

A unit must explain more nats than it takes to tell its field, and must not be a copy of another.
"""

import math

import numpy as np

from mca_mpi.compiled.portable import each, logs
from mca_mpi.mca.params import VACANT, Params
from mca_mpi.mca.search.engine import Engine
from mca_mpi.mca.search.proposals import LEAST_SUPPORT
from mca_mpi.mca.search.recycling import Unlike
from mca_mpi.parallel import spans

SLIGHT = 0.01
"""A unit that adds less than this share to what is explained of its rows is only a variant."""
_MOST_A_ROW = 12
_JITTER = 0.5
"""The variance of a running mean, over that of a plain mean of as many rows."""


def _curvatures(engine: Engine, params: Params, weights: np.ndarray) -> np.ndarray:
    """Of the loss at each weight, in a row that has its unit among the usual others."""
    usual = params.noise.typical_means(engine.survey.moments)
    usual = usual / math.exp(params.sizes.variance / 2)  # a row of size 1 has less than the mean
    means = np.maximum(weights, usual) if params.noise.is_positive() else usual[None]
    return params.noise.curvatures(means)


def field_costs(
    engine: Engine, params: Params, weights: np.ndarray, uses: np.ndarray
) -> np.ndarray:
    """The nats to tell each of these fields to the precision that so many rows give it.

    To that comes what its weights gain by being fitted to the noise of those rows.
    """
    joined = params.resting - params.offsets
    shown = weights if params.rule.additive or not joined.any() else np.maximum(weights - joined, 0)
    clarity = uses[:, None] * _curvatures(engine, params, weights) * np.square(shown, dtype=float)
    by_chance = clarity / (1 + clarity) if params.noise.discrete else np.minimum(2 * clarity, 1)
    return (logs(1 + clarity) + by_chance).sum(axis=1) / 2


def may_grow(params: Params) -> bool:
    """Whether the rows have few enough amplitudes that further causes could still be told apart."""
    most = min(_MOST_A_ROW, params.n_features / 4)
    return not params.prior.is_graded or params.causes_a_row < most


def of_a_variant(params: Params, worth: np.ndarray) -> np.ndarray:
    """What a second field for the same graded cause would gain, by following its small changes."""
    return SLIGHT * worth * params.prior.is_graded


def _nearest(profiles: np.ndarray, usage: np.ndarray) -> np.ndarray:
    """For each unit, the most alike among those that are used more; itself if there is none."""
    ranks, found = np.argsort(np.argsort(usage, kind="stable")), np.arange(len(usage))
    lengths = np.sqrt(np.square(profiles).sum(axis=1)) + 1
    for part in spans(len(usage), len(usage)):
        is_above = ranks > ranks[part, None]
        likeness = np.where(is_above, profiles[part] @ profiles.T / lengths, -np.inf)
        found[part] = np.where(is_above.any(axis=1), likeness.argmax(axis=1), found[part])
    return found


def _losses_if_merged(
    engine: Engine, params: Params, usage: np.ndarray, behind: np.ndarray, partners: np.ndarray
) -> np.ndarray:
    """The rows of both would fit a little worse, but need not say which of the two they have."""
    own = params.weights.astype(float)
    if not params.rule.additive and params.noise.is_positive():
        own = np.maximum(own, params.resting)
    other, few, many = own[partners], usage + 1e-9, usage[partners] + 1e-9
    curvatures = _curvatures(engine, params, (own + other) / 2)
    if params.prior.is_graded:
        along = (curvatures * own * other).sum(axis=1) / (
            (curvatures * other**2).sum(axis=1) + 1e-300
        )
        other = other * np.maximum(along, 0)[:, None]
    apart = (curvatures * np.square(own - other)).sum(axis=1)
    apart *= each(math.exp, 2 * params.prior.variances(params.n_units))
    # Each field rests on the latest rows alone, and so jitters.
    n_shown = np.minimum(curvatures * own * own * behind[:, None], 1).sum(axis=1)
    apart -= _JITTER * n_shown * (1 / (behind + 1) + 1 / (behind[partners] + 1))
    naming = few * logs(1 + many / few) + many * logs(1 + few / many)
    return apart / 2 * few * many / (few + many) - naming


def needless(
    engine: Engine, params: Params, worth: np.ndarray, usage: np.ndarray, behind: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The units that can go, and for each the one that it is a copy of, or VACANT.

    `worth` is in nats, and typical amplitudes are 1.
    `behind` is the running number of rows on which each field rests.
    """
    costs = field_costs(engine, params, params.weights, usage)
    profiles = engine.profiles(params, params.weights).astype(float)
    partners = _nearest(profiles, usage)
    variant = of_a_variant(params, worth + worth[partners])
    is_copy = partners != np.arange(len(usage))
    is_copy &= _losses_if_merged(engine, params, usage, behind, partners) < costs + variant
    found = is_copy | (usage < LEAST_SUPPORT) | params.is_unused
    # Even a unit that explains nothing is on as often as its prior says, and so seems worth this.
    by_prior = -engine.shard.n_total * each(math.log1p, -params.probabilities)
    net = worth - by_prior - costs
    net[partners[is_copy & (usage > 0)]] = np.inf  # its copy stood in for it
    unlike = Unlike(profiles, int((net < 0).sum()))
    for unit in np.argsort(net, kind="stable").tolist():
        found[unit] = found[unit] or (net[unit] < 0 and unlike.admits(unit))
    originals = np.where(is_copy, partners, np.arange(len(usage)))
    while (is_copy[originals]).any():  # each is used more than its copy, so this ends
        originals = originals[originals]
    gone = np.flatnonzero(found & ~params.is_unused)
    return gone, np.where(found[originals], VACANT, originals)[gone]
