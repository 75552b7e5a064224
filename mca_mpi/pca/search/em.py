"""EM for one component, run from many starts at once."""

from dataclasses import dataclass, replace

import numpy as np

from mca_mpi.parallel import spans
from mca_mpi.pca.covariance import used_columns
from mca_mpi.pca.deflation import Deflated
from mca_mpi.pca.search.angles import angled_step
from mca_mpi.pca.search.threshold import TIE, threshold, unit

CONTENDING = 0.98
"""A loading with this share of the best one's variance may yet tie with it."""
_PATIENCE = 8  # further steps, each as good as the last
_SAME_COSINE = 0.9
_CACHED_VALUES = 1 << 14  # the M-step passes over its rows a dozen times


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

    def restricted(self, index: np.ndarray) -> "Problem":
        """The problem on some of the columns, for a rising index."""
        if len(index) == len(self.allowed):
            return self
        return replace(
            self,
            covariance=self.covariance.restricted(index),
            diagonal=self.diagonal[index],
            allowed=self.allowed[index],
            others=self.others[:, index],
        )


def m_step(problem: Problem, targets: np.ndarray, current: np.ndarray, soft: bool) -> np.ndarray:
    """The constrained unit loadings (m, D) nearest to the unconstrained `targets`."""
    k, nonneg, alpha = problem.cardinality, problem.nonneg, problem.max_cosine
    targets = targets if problem.allowed.all() else targets * problem.allowed
    if alpha is None:
        result = np.empty(targets.shape)
        for part in spans(len(targets), targets.shape[1], _CACHED_VALUES):
            result[part] = unit(threshold(targets[part], k, nonneg, soft))
        return result
    pairs = zip(targets, current, strict=True)
    return unit(np.array([angled_step(*p, problem.others, alpha, k, nonneg, soft) for p in pairs]))


def _losing(
    loadings: np.ndarray, variances: np.ndarray, gains: np.ndarray, moving: np.ndarray
) -> np.ndarray:
    """Which of the moving starts have joined a better one, or rise too slowly to matter."""
    own, earlier = variances[moving, None], np.arange(len(variances)) < moving[:, None]
    better = variances > own * np.where(earlier, 1 - TIE, 1 + TIE)
    packed = loadings[:, used_columns(loadings)]
    joined = (better & (np.abs(packed @ packed.T)[moving] > _SAME_COSINE)).any(axis=1)
    return joined | (variances[moving] + _PATIENCE * gains < CONTENDING * variances.max())


def run_em(
    problem: Problem, starts: np.ndarray, soft: bool, max_iter: int, tol: float, race: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The loadings reached from `starts` (m, D), and the iterations that each took.

    `soft` is the published step, an L1 bound set by K. Otherwise the K largest entries stay as
    they are, which never lowers the variance. A start that leads nowhere ends as a zero row, as
    does one that falls behind in a `race`.
    """
    loadings = unit(starts)
    iterations, variances = np.zeros(len(starts), int), np.zeros(len(starts))
    moving = np.arange(len(starts))
    for step in range(max_iter):
        before = loadings[moving]
        # Xᵀy with y = Xw. The M-step's divisor yᵀy drops out in the normalisation.
        targets = problem.covariance.times(before)
        if race and step:  # a start itself need not meet the constraints
            gains = np.einsum("md,md->m", before, targets) - variances[moving]
            variances[moving] += gains
            if (lost := _losing(loadings, variances, gains, moving)).any():
                loadings[moving[lost]] = 0
                moving, before, targets = moving[~lost], before[~lost], targets[~lost]
        after = m_step(problem, targets, before, soft)
        loadings[moving] = after
        iterations[moving] += 1
        cosine = np.einsum("md,md->m", before, after)
        moving = moving[(cosine < 1 - max(tol, 1e-15)) & after.any(axis=1)]
        if len(moving) == 0:
            break
    return loadings, iterations


def distinct(loadings: np.ndarray) -> np.ndarray:
    """The first non-zero loading on each support."""
    first: dict[bytes, int] = {}
    for row, support in enumerate(loadings != 0):
        if support.any():
            first.setdefault(np.packbits(support).tobytes(), row)
    return loadings[list(first.values())]
