"""Where EM starts. This matters more than anything that follows."""

from dataclasses import replace

import numpy as np

from mca_mpi.pca.search.eigen import generic, lanczos
from mca_mpi.pca.search.em import Problem
from mca_mpi.pca.search.threshold import largest, threshold
from mca_mpi.pca.team import Source, Team

_BLOCK_VALUES = 1 << 20
_SCREENING_COST = 1 << 34  # multiplications for one component
_ALWAYS_SCREENED = 512
# Any of the K columns of a good support leads to it. A sample that holds this many of them on
# average misses them all less than once in 400 times.
_EXPECTED_HITS = 6


def random_starts(problem: Problem, count: int, rng: np.random.Generator) -> np.ndarray:
    starts = rng.standard_normal((count, len(problem.allowed))) * problem.allowed
    return np.abs(starts) if problem.nonneg else starts


def column_scores(problem: Problem, index: np.ndarray) -> np.ndarray:
    """For each column of C, the squared norm of its K largest entries over its own variance.

    This is a lower bound on the variance after one step from that column.
    """
    columns = problem.covariance.columns(index)
    if not problem.allowed.all():
        columns *= problem.allowed
    if not problem.nonneg:
        np.abs(columns, out=columns)
    cut = max(0, columns.shape[1] - problem.cardinality)
    columns.partition(cut, axis=1)
    top = np.maximum(columns[:, cut:], 0)
    return np.einsum("md,md->m", top, top) / problem.diagonal[index]


def _in_blocks(problem: Problem, index: np.ndarray, first: int = 0, stride: int = 1) -> np.ndarray:
    width = len(problem.allowed)
    step = max(1, min(_BLOCK_VALUES // width, max(width // 8, 16)))
    scores = np.zeros(len(index))
    for start in range(first * step, len(index), stride * step):
        scores[start : start + step] = column_scores(problem, index[start : start + step])
    return scores


def _share_of_scores(team: Team, problem: Problem, index: np.ndarray) -> np.ndarray:
    problem = replace(problem, covariance=replace(problem.covariance, base=team.local))
    return _in_blocks(problem, index, team.comm.rank, team.comm.size)


def _scores(source: Source, problem: Problem, index: np.ndarray) -> np.ndarray:
    if not source.replicated:
        return _in_blocks(problem, index)
    without_data = replace(problem.covariance, base=None)  # type: ignore[arg-type]
    return source.team.total(_share_of_scores, replace(problem, covariance=without_data), index)


def column_starts(
    source: Source, problem: Problem, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Unit vectors on the `count` most promising columns."""
    index = np.flatnonzero(problem.allowed & (problem.diagonal > 1e-12 * source.diagonal))
    wanted = max(_ALWAYS_SCREENED, _EXPECTED_HITS * len(index) // problem.cardinality)
    size = max(count, 32, min(wanted, _SCREENING_COST // source.column_cost))
    if size < len(index):
        heavy = index[largest(problem.diagonal[index], size // 8)]
        index = np.union1d(heavy, rng.choice(index, size, replace=False))
        scores = _scores(source, problem, index)
        # The best columns of the sample point to their neighbours, which may be better still.
        best = problem.covariance.columns(index[largest(scores, count)]) * problem.allowed
        near = threshold(best, min(problem.cardinality, 16), problem.nonneg).any(axis=0)
        extra = np.setdiff1d(np.flatnonzero(near & (problem.diagonal > 0)), index)
        scores = np.append(scores, _scores(source, problem, extra))
        index = np.append(index, extra)
    else:
        scores = _scores(source, problem, index)
    chosen = index[largest(scores, count)]
    if problem.max_cosine is not None:
        # A column that the other components hardly use is feasible by itself.
        free = np.abs(problem.others[:, index]).max(axis=0) <= problem.max_cosine
        chosen = np.union1d(chosen, index[free][largest(scores[free], 2)])
    starts = np.zeros((len(chosen), len(problem.allowed)))
    starts[np.arange(len(chosen)), chosen] = 1
    return starts


def dense_component(problem: Problem) -> np.ndarray:
    """The leading eigenvector on all allowed columns."""
    covariance, allowed = problem.covariance, problem.allowed
    start = covariance.project(generic(len(allowed), len(problem.others))) * allowed
    # Projecting before and after the product keeps variances far below those already removed.
    return lanczos(lambda vector: covariance.times(vector[None])[0] * allowed, start)[1]
