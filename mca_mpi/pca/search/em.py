"""EM for one component, run from many starts at once."""

from dataclasses import dataclass

import numpy as np

from mca_mpi.pca.deflation import Deflated
from mca_mpi.pca.search.angles import angled_step
from mca_mpi.pca.search.threshold import threshold, unit


@dataclass(frozen=True)
class Problem:
    """Maximise wᵀCw over unit loadings w, under the constraints."""

    covariance: Deflated
    diagonal: np.ndarray
    allowed: np.ndarray
    """A mask of the columns that the loading may use."""
    cardinality: int
    nonneg: bool
    others: np.ndarray
    max_cosine: float | None
    """α, against `others`. None where it does not apply."""

    def variances(self, loadings: np.ndarray) -> np.ndarray:
        return np.einsum("md,md->m", self.covariance.times(loadings), loadings)


def m_step(problem: Problem, targets: np.ndarray, current: np.ndarray, soft: bool) -> np.ndarray:
    """The constrained unit loadings (m, D) nearest to the unconstrained `targets`."""
    targets = targets * problem.allowed
    k, nonneg, alpha = problem.cardinality, problem.nonneg, problem.max_cosine
    if alpha is None:
        return unit(threshold(targets, k, nonneg, soft))
    pairs = zip(targets, current, strict=True)
    return unit(np.array([angled_step(*p, problem.others, alpha, k, nonneg, soft) for p in pairs]))


def run_em(
    problem: Problem, starts: np.ndarray, soft: bool, max_iter: int, tol: float
) -> tuple[np.ndarray, np.ndarray]:
    """The loadings reached from `starts` (m, D), and the iterations that each took.

    `soft` is the published step, an L1 bound set by K. Otherwise the K largest entries stay as
    they are, which never lowers the variance. A start that leads nowhere ends as a zero row.
    """
    loadings = unit(starts)
    iterations = np.zeros(len(starts), int)
    moving = np.arange(len(starts))
    for _ in range(max_iter):
        before = loadings[moving]
        # Xᵀy with y = Xw. The M-step's divisor yᵀy drops out in the normalisation.
        after = m_step(problem, problem.covariance.times(before), before, soft)
        loadings[moving] = after
        iterations[moving] += 1
        cosine = np.einsum("md,md->m", before, after)
        moving = moving[(cosine < 1 - max(tol, 1e-15)) & after.any(axis=1)]
        if len(moving) == 0:
            break
    return loadings, iterations
