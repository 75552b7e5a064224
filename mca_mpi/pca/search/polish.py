"""After EM: the best weights on a support, and single swaps of its columns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mca_mpi.pca.search.eigen import EXACT, leading
from mca_mpi.pca.search.em import Problem, run_em
from mca_mpi.pca.search.threshold import NEGLIGIBLE, TIE, first_best, largest, threshold, unit

_LEAVING, _ENTERING = 12, 24
_TRIALS = 3
_MAX_MOVES = 50
ROUGH = 1e-6
"""A residual that will do to compare supports: the variance is off by its square."""


class Candidate(NamedTuple):
    variance: float
    loading: np.ndarray


def refit(problem: Problem, loading: np.ndarray, tol: float = EXACT) -> Candidate:
    """The variance and the weights recomputed on the support of a feasible loading."""
    if problem.max_cosine is not None:
        on_support = replace(problem, allowed=loading != 0)
        better = run_em(on_support, loading[None], False, 300, 1e-11)[0]
        better = better if better.any() else loading[None]
        return Candidate(float(problem.variances(better)[0]), better[0])
    while True:
        variance, vector = leading(problem.covariance, np.flatnonzero(loading), loading, tol)
        negative = vector < -NEGLIGIBLE
        if not problem.nonneg or not negative.any():
            return Candidate(variance, vector * (np.abs(vector) > NEGLIGIBLE))
        if vector.max() <= NEGLIGIBLE:
            return Candidate(variance, np.maximum(-vector, 0))
        # The variance rises all the way to the eigenvector: go on until a weight reaches zero.
        reach = (loading[negative] / (loading - vector)[negative]).min()
        edge = loading + reach * (vector - loading)
        options = unit(np.array([edge * (edge > NEGLIGIBLE), vector * (vector > NEGLIGIBLE)]))
        loading = options[first_best(problem.variances(options))]


def _top_of_pair(a: np.ndarray | float, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The larger eigenvalue of [[a, b], [b, c]]."""
    return (a + c) / 2 + np.hypot((a - c) / 2, b)


def swaps(
    problem: Problem, variance: float, loading: np.ndarray, product: np.ndarray
) -> list[np.ndarray]:
    """The most promising loadings that trade one column for another; `product` is Cw.

    A swap is rated by the best mixture of the new column with the remaining weights as they are.
    """
    inside, outside = np.flatnonzero(loading), np.flatnonzero(problem.allowed & (loading == 0))
    if len(inside) < 2 or len(outside) == 0:
        return []
    gradient = np.maximum(product[outside], 0) if problem.nonneg else product[outside]
    entering = outside[
        largest(_top_of_pair(variance, gradient, problem.diagonal[outside]), _ENTERING)
    ]
    leaving = inside[largest(-np.abs(loading[inside]), _LEAVING)]
    cross = problem.covariance.block(np.append(leaving, entering))[: len(leaving), len(leaving) :]
    weight = loading[leaving, None]
    left = np.maximum(1 - weight**2, 1e-4)
    kept = (variance + weight**2 * (problem.diagonal[leaving, None] - 2 * variance)) / left
    link = (product[entering] - weight * cross) / np.sqrt(left)
    link = np.maximum(link, 0) if problem.nonneg else link
    rating = _top_of_pair(kept, link, problem.diagonal[entering])
    trials = []
    for flat in np.flatnonzero(largest(rating.ravel(), _TRIALS)):
        out, into = divmod(flat, len(entering))
        trial = loading.copy()
        trial[leaving[out]] = 0
        trial = unit(trial)
        angle = np.arctan2(2 * link[out, into], kept[out, 0] - problem.diagonal[entering[into]]) / 2
        trial *= max(np.cos(angle), 1e-6)
        trial[entering[into]] = np.sin(angle)
        trials.append(trial)
    return trials


def polish(problem: Problem, best: Candidate, known: dict[bytes, Candidate]) -> Candidate:
    """From a refitted loading, move to better supports until no EM step or tried swap finds one.

    The weights are `ROUGH`. `known` keeps them by support, since the paths of several calls meet.
    """
    for _ in range(_MAX_MOVES):
        variance, loading = best
        product = problem.covariance.times(loading[None])[0]
        stepped = unit(threshold(product * problem.allowed, problem.cardinality, problem.nonneg))
        trials = [stepped] if stepped.any() and ((stepped != 0) != (loading != 0)).any() else []
        for trial in trials + swaps(problem, variance, loading, product):
            if (support := (trial != 0).tobytes()) not in known:
                known[support] = refit(problem, trial, ROUGH)
            if known[support].variance > variance * (1 + TIE):
                best = known[support]
                break
        else:
            break
    return best
