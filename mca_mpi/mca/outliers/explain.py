"""Inference in which a value may be an outlier, or a whole row.

A value is one if it loses more than its column's limit about the mean that the rest of its row
gives. The worst go first, since they may have misled the search about the others. Graded causes can
also mimic one, by huge amplitudes that cancel elsewhere. There the evidence decides.
"""

import math
from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np

from mca_mpi.compiled.portable import each
from mca_mpi.data.rows import InMemory, Rows
from mca_mpi.mca.method import Posterior, Wanted
from mca_mpi.mca.outliers.deviances import deviances
from mca_mpi.mca.outliers.marks import WHOLE
from mca_mpi.mca.params import Params
from mca_mpi.parallel import spans

Solve = Callable[[np.ndarray, Wanted], Posterior]
"""The posterior of rows in which NaN is missing, with no outliers."""
_ROUNDS = 8
_ABSURD = 4  # standard deviations of a log amplitude
_WORST = 1 / 4  # of a row's largest deviance: half of its largest residual


def with_states(wanted: Wanted, params: Params) -> Wanted:
    """With what tells a row's best state."""
    is_graded = params.prior.is_graded
    more = {"marginals": True, "amplitudes": True} if is_graded else {}
    return wanted._replace(n_states=max(wanted.n_states, 1), **more)


def _best_state(found: Posterior, params: Params) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's units, their amplitudes, and which of those are absurdly large."""
    units, typical = found.states[:, 0], params.prior.amplitudes(params.n_units)
    if not params.prior.is_graded:
        return units, typical[units], np.zeros(units.shape, bool)
    means, chances = (np.take_along_axis(it, units, 1) for it in (found.codes, found.marginals))
    amplitudes, widths = means / np.maximum(chances, 1e-30), params.prior.variances(params.n_units)
    most = typical * each(math.exp, _ABSURD * np.sqrt(widths + params.sizes.variance))
    return units, amplitudes, (units >= 0) & (np.abs(amplitudes) > most[units])


def _excesses(
    rows: Rows, found: Posterior, params: Params, is_wary: bool = False
) -> tuple[np.ndarray, ...]:
    """The rows and columns of the values that are beyond their limits, and how many times.

    If `is_wary`, absurd amplitudes explain nothing.
    """
    limits, (units, amplitudes, is_absurd) = params.outlier_limits, _best_state(found, params)
    assert limits is not None
    amplitudes = np.where(is_absurd & is_wary, 0, amplitudes)
    parts = [
        np.array([it.rows + it.part.start, it.columns, it.nats / limits[it.columns]])
        for it in deviances(rows, range(len(rows)), units, amplitudes, params, limits)
    ]
    *places, times = np.hstack([np.zeros((3, 0)), *parts])
    return *np.array(places, int)[:, times > 0], times[times > 0]


def _taken(whole: Posterior, index: np.ndarray) -> Posterior:
    return Posterior(*(getattr(whole, it.name)[index] for it in fields(whole)[:-1]))


def _put(whole: Posterior, index: np.ndarray, some: Posterior) -> None:
    for name in {it.name for it in fields(whole)} - {"outliers"}:
        getattr(whole, name)[index] = getattr(some, name)


def _explained(
    rows: np.ndarray,
    first: Posterior,
    params: Params,
    solve: Callable[[np.ndarray], Posterior],
    is_wary: bool,
) -> tuple[Posterior, np.ndarray]:
    """From the posterior with no outliers. Also returns the mask of them."""
    found, is_out, times = first, np.zeros(rows.shape, bool), np.zeros(rows.shape)

    def take(wanted: np.ndarray) -> None:
        changed = np.flatnonzero((wanted != is_out).any(axis=1))
        is_out[:] = wanted
        _put(found, changed, solve(np.where(is_out[changed], np.float32("nan"), rows[changed])))

    for left in range(_ROUNDS, -1, -1):
        at, columns, beyond = _excesses(InMemory(rows), found, params, is_wary and left > 0)
        times[:], times[at, columns] = 0, beyond
        if not (left and (new := times * ~is_out).any()):
            break
        take(is_out | (new > _WORST * new.max(axis=1, keepdims=True)))
    is_seen, counts = rows == rows, (times > 0).sum(axis=1)
    is_wild = (counts > 3) & (3 * counts > is_seen.sum(axis=1))
    take((times > 0) | (is_wild[:, None] & is_seen))
    # An outlier has the probability of a value at its limit, and beyond that a heavy tail.
    perfect = params.noise.evaluate(rows, rows)
    lost = params.outlier_limits + np.log(np.maximum(times, 1)) + perfect.losses + perfect.constants
    found.evidence[:] -= (lost * is_out).sum(axis=1)
    marks = np.vstack(
        [
            np.argwhere(is_out & ~is_wild[:, None]),
            np.column_stack([np.flatnonzero(is_wild), np.full(is_wild.sum(), WHOLE)]),
        ]
    )
    return found, marks


def explained(
    rows: Rows, found: Posterior, params: Params, wanted: Wanted, solve: Solve
) -> Posterior:
    """`found` is the rows' posterior `with_states`, with no outliers. It is used up."""
    is_absurd, full = _best_state(found, params)[2].sum(axis=1), with_states(wanted, params)
    doubtful = np.union1d(_excesses(rows, found, params)[0], np.flatnonzero(is_absurd))
    marks, solved = [found.outliers], lambda some: solve(some, full)
    for part in spans(len(doubtful), params.n_features):
        index = doubtful[part]
        values, twice = rows[index], np.flatnonzero(is_absurd[index])
        some, own = _explained(values, _taken(found, index), params, solved, False)
        if len(twice):
            wary, its = _explained(values[twice], _taken(found, index[twice]), params, solved, True)
            better = np.flatnonzero(wary.evidence > some.evidence[twice])
            _put(some, twice[better], _taken(wary, better))
            its = its[np.isin(its[:, 0], better)]
            its[:, 0] = twice[its[:, 0]]
            own = np.vstack([own[~np.isin(own[:, 0], twice[better])], its])
        _put(found, index, some)
        marks.append(np.column_stack([index[own[:, 0]], own[:, 1]])[np.lexsort(own.T[::-1])])
    unwanted = {"marginals": not wanted.marginals}
    unwanted |= dict.fromkeys(("amplitudes", "standard_errors"), not wanted.amplitudes)
    unwanted |= dict.fromkeys(("states", "log_probabilities"), not wanted.n_states)
    empty = {name: getattr(found, name)[:, :0] for name, is_so in unwanted.items() if is_so}
    return replace(found, **empty, outliers=np.vstack(marks))
