"""Inference in which a value may be an outlier, or a whole row.

A value is one if it loses more than its column's limit about the mean that the rest of its row
gives. The worst go first, since they may have misled the search about the others.
"""

from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np

from mca_mpi.data.rows import InMemory, Rows
from mca_mpi.mca.method import Posterior, Wanted
from mca_mpi.mca.outliers.deviances import deviances
from mca_mpi.mca.outliers.marks import WHOLE
from mca_mpi.mca.params import Params
from mca_mpi.parallel import spans

Solve = Callable[[np.ndarray, Wanted], Posterior]
"""The posterior of rows in which NaN is missing, with no outliers."""
_ROUNDS = 8
_WORST = 1 / 4  # of a row's largest deviance: half of its largest residual


def with_states(wanted: Wanted, params: Params) -> Wanted:
    """With what tells a row's best state."""
    is_graded = params.prior.is_graded
    more = {"marginals": True, "amplitudes": True} if is_graded else {}
    return wanted._replace(n_states=max(wanted.n_states, 1), **more)


def _excesses(rows: Rows, found: Posterior, params: Params) -> tuple[np.ndarray, ...]:
    """The rows and columns of the values that are beyond their limits, and how many times."""
    limits, units = params.outlier_limits, found.states[:, 0]
    assert limits is not None
    if params.prior.is_graded:
        means, chances = (np.take_along_axis(it, units, 1) for it in (found.codes, found.marginals))
        amplitudes = means / np.maximum(chances, 1e-30)
    else:
        amplitudes = params.prior.amplitudes(params.n_units)[units]
    parts = [
        np.array([it.rows + it.part.start, it.columns, it.nats / limits[it.columns]])
        for it in deviances(rows, range(len(rows)), units, amplitudes, params, limits)
    ]
    *places, times = np.hstack([np.zeros((3, 0)), *parts])
    return *np.array(places, int)[:, times > 0], times[times > 0]


def _put(whole: Posterior, index: np.ndarray, some: Posterior) -> None:
    for name in {it.name for it in fields(whole)} - {"outliers"}:
        getattr(whole, name)[index] = getattr(some, name)


def _explained(
    rows: np.ndarray, first: Posterior, params: Params, solve: Callable[[np.ndarray], Posterior]
) -> tuple[Posterior, np.ndarray]:
    """From the posterior with no outliers. Also returns the mask of them."""
    found, is_out, times = first, np.zeros(rows.shape, bool), np.zeros(rows.shape)

    def take(wanted: np.ndarray) -> None:
        changed = np.flatnonzero((wanted != is_out).any(axis=1))
        is_out[:] = wanted
        _put(found, changed, solve(np.where(is_out[changed], np.float32("nan"), rows[changed])))

    for left in range(_ROUNDS, -1, -1):
        at, columns, beyond = _excesses(InMemory(rows), found, params)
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
    return found, marks[np.lexsort(marks.T[::-1])]


def explained(
    rows: Rows, found: Posterior, params: Params, wanted: Wanted, solve: Solve
) -> Posterior:
    """`found` is the rows' posterior `with_states`, with no outliers. It is used up."""
    doubtful, marks = np.unique(_excesses(rows, found, params)[0]), [found.outliers]
    full = with_states(wanted, params)
    for part in spans(len(doubtful), params.n_features):
        index = doubtful[part]
        first = Posterior(*(getattr(found, it.name)[index] for it in fields(found)[:-1]))
        some, own = _explained(rows[index], first, params, lambda it: solve(it, full))
        _put(found, index, some)
        marks.append(np.column_stack([index[own[:, 0]], own[:, 1]]))
    unwanted = {"marginals": not wanted.marginals}
    unwanted |= dict.fromkeys(("amplitudes", "standard_errors"), not wanted.amplitudes)
    unwanted |= dict.fromkeys(("states", "log_probabilities"), not wanted.n_states)
    empty = {name: getattr(found, name)[:, :0] for name, is_so in unwanted.items() if is_so}
    return replace(found, **empty, outliers=np.vstack(marks))
