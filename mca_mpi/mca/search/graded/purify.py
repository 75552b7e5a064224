"""Take out of each field what it carries of units that are on with it anyway.

Such a shear leaves the rows' means as they are, since the other units' amplitudes make up for it.
So EM never makes it. The evidence prefers the purer field, which takes fewer nats to tell.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from mca_mpi.compiled.matrices import products
from mca_mpi.compiled.portable import logs
from mca_mpi.mca.search.graded.sample import Sample

_SHARES = np.array([0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8])
"""Of a field's total, that one companion may take."""
_MOST_COMPANIONS, _MOST_COLUMNS = 4, 1024
_OFTEN = 0.3  # of a unit's rows, in which a companion is on
_SWITCHING_ON = 2.0  # nats, about what a row pays for a further cause
_CLEARLY = 3  # standard errors
_TIED = 0.25
"""How far the middle third of the ratios of two amplitudes may spread, over their median."""
_LASTING = 0.2
"""Of the loss from raising a weight to 0, the part that the other fields cannot learn away."""


def costs(weights: np.ndarray, information: np.ndarray) -> np.ndarray:
    """The nats that it takes to tell each field, to the precision that its rows give it."""
    return logs(1 + information * weights * weights).sum(axis=-1) / 2


def _costs_if_clipped(weights: np.ndarray, information: np.ndarray) -> np.ndarray:
    clipping = (information * np.square(np.minimum(weights, 0))).sum(axis=-1) / 2
    return costs(np.maximum(weights, 0), information) + _LASTING * clipping


def completed(weights: np.ndarray, sample: Sample) -> np.ndarray:
    """Of fields of either sign. Two that are often on in one ratio are parts of one cause.

    Their sum replaces one of them. So a + b − c, b + c − a and c + a − b become a, b and c.
    """
    is_on, sums, shares = (sample.causes != 0).astype(float), [], []
    both = is_on.T @ is_on  # whole numbers, and so exact
    each = both.diagonal()
    excess = np.triu(both - np.outer(each, each) / len(is_on), 1)
    is_often = excess > np.maximum(
        _CLEARLY * np.sqrt(both), _OFTEN * np.minimum.outer(each, each) / 2
    )
    for pair in np.argwhere(is_often):
        own, theirs = sample.causes[is_on[:, pair].all(axis=1)][:, pair].T
        low, ratio, high = np.quantile(theirs / own, [1 / 3, 1 / 2, 2 / 3])
        if high - low < _TIED * abs(ratio):
            whole = weights[pair[0]] + ratio * weights[pair[1]]
            sums.append({pair[0]: whole, pair[1]: whole / ratio})
            shares.append(np.bincount(pair, len(own) / each[pair], len(weights)))
    found = weights.copy()
    table = np.reshape(shares, (len(sums), len(weights)))
    for number, unit in zip(*linear_sum_assignment(table, maximize=True), strict=True):
        found[unit] = sums[number].get(unit, found[unit])
    return found


def purified(weights: np.ndarray, sample: Sample) -> np.ndarray:
    """Of non-negative fields that are summed."""
    weights, information = weights.astype(float), sample.information()
    shares = weights / weights.sum(axis=1, keepdims=True)
    columns = np.argsort(-shares.max(axis=0), kind="stable")[:_MOST_COLUMNS]
    some, found = weights[:, columns], weights.copy()
    sharpness = products(sample.curvatures[:, columns], some * some)  # of each row's amplitudes
    for unit, amplitudes in enumerate(sample.causes.T):
        if not (users := amplitudes > 0).any():
            continue
        is_off, own = sample.causes[users] == 0, information[unit, columns]
        at_stake = np.square(amplitudes[users, None]) * sharpness[users] * is_off / 2
        companions = np.setdiff1d(np.flatnonzero(is_off.mean(axis=0) < 1 - _OFTEN), unit)
        for _ in range(_MOST_COMPANIONS if len(companions) else 0):
            field = found[unit, columns]
            taken = np.outer(np.maximum(field, 0).sum() / some[companions].sum(axis=1), _SHARES)
            sheared = field - taken[..., None] * some[companions, None]
            of_rows = np.square(taken)[..., None] * at_stake.T[companions, None]
            gains = _costs_if_clipped(field, own) - _costs_if_clipped(sheared, own)
            gains -= np.minimum(of_rows, _SWITCHING_ON).sum(axis=-1)
            if not gains.max() > 1:
                break
            other, step = np.unravel_index(gains.argmax(), gains.shape)
            found[unit] -= taken[other, step] * weights[companions[other]]
        # From within its standard error of 0, a weight can grow again.
        least = np.minimum(0.3 / np.sqrt(information[unit] + 1e-300), weights[unit])
        found[unit] = np.maximum(found[unit], least)
    return found.astype(np.float32)
