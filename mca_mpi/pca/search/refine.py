"""From the ends of EM to local optima, on a pool of the columns that might take part in them.

Near a good support lie others that differ in several columns at once, which no swap reaches. EM
finds them from further starts, and on the pool that costs no pass over the data.
"""

import numpy as np

from mca_mpi.pca.search.em import CONTENDING, Problem, distinct, run_em
from mca_mpi.pca.search.polish import ROUGH, Candidate, polish, refit
from mca_mpi.pca.search.starts import unit_vectors, worth
from mca_mpi.pca.search.threshold import first_best, largest
from mca_mpi.pca.settings import Settings

OTHER_COSINE = 0.5
"""Loadings with a lower cosine are different components, and not versions of one."""
_POLISHED = 3
_SPARE_COLUMNS, _LEAST_SPARE = 64, 8
_MAX_POOLS = 5
_CHEAP_VALUES = 1 << 13  # in the starts of one batch, which then costs hardly more than one start


def _leaders(loadings: np.ndarray, variances: np.ndarray, share: float) -> np.ndarray:
    """A mask of the best version of each of the few components with that share of the best."""
    left = np.flatnonzero(variances >= variances.max() - (1 - share) * abs(variances.max()))
    chosen = np.zeros(len(variances), bool)
    while len(left) and chosen.sum() < _POLISHED:
        best = left[first_best(variances[left])]
        chosen[best] = True
        left = left[np.abs(loadings[left] @ loadings[best]) < OTHER_COSINE]
    return chosen


def _wanted(problem: Problem, products: np.ndarray, spare: int) -> np.ndarray:
    """A mask of the K + `spare` columns that each of some loadings wants most, given its Cw."""
    sizes = worth(problem, products * problem.allowed)
    return np.any(largest(sizes, problem.cardinality + spare), axis=0)


def _optima(problem: Problem, ends: np.ndarray, settings: Settings) -> list[Candidate]:
    """From the `ends`, and from columns spread over their supports."""
    used = np.flatnonzero(ends.any(axis=0))
    spread = used[:: 1 + len(used) // max(2 * settings.restarts, _CHEAP_VALUES // ends.shape[1])]
    first = np.vstack([ends, unit_vectors(spread, len(problem.allowed))])
    reached = run_em(problem, first, False, settings.max_iter, settings.tol)[0]
    ends = distinct(reached if reached.any() else ends)
    variances = problem.variances(ends)
    chosen = largest(variances, _POLISHED) | _leaders(ends, variances, CONTENDING)
    known: dict[bytes, Candidate] = {}
    polished = [polish(problem, refit(problem, end, ROUGH), known) for end in ends[chosen]]
    return [refit(problem, it) for it in distinct(np.array([it.loading for it in polished]))]


def refine(problem: Problem, ends: np.ndarray, settings: Settings) -> list[Candidate]:
    """The best few local optima near the `ends` (m, D)."""
    if len(ends) == 0:
        return []
    products = problem.covariance.times(ends)
    variances = np.einsum("md,md->m", products, ends)
    if problem.max_cosine is not None:  # a swap or a new start would break the bound on the angles
        return [refit(problem, end) for end in ends[largest(variances, _POLISHED)]]
    leading = _leaders(ends, variances, CONTENDING**2)  # these ends are rough
    ends, products = ends[leading], products[leading]
    spare = max(_SPARE_COLUMNS, problem.cardinality // 4)
    for _ in range(_MAX_POOLS):
        pool = _wanted(problem, products, spare) | ends.any(axis=0)
        found = _optima(problem.restricted(np.flatnonzero(pool)), ends[:, pool], settings)
        variances = np.array([it.variance for it in found])
        optima = np.zeros((len(found), len(pool)))
        optima[:, pool] = [it.loading for it in found]
        if pool.all():
            break
        ends = optima[_leaders(optima, variances, CONTENDING)]
        products = problem.covariance.times(ends)
        if pool[_wanted(problem, products, _LEAST_SPARE)].all():
            break
    return list(map(Candidate, variances, optima))
