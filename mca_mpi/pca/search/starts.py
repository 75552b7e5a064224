"""Where EM starts. This matters more than anything that follows.

The best starts are columns of C whose K largest entries are large. To score all D of them takes D²
entries, so on wide data they are first scored among a few others each: see `shortlist`.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mca_mpi.parallel import spans
from mca_mpi.pca.search.eigen import EXACT, generic, lanczos
from mca_mpi.pca.search.em import Problem
from mca_mpi.pca.search.threshold import TIE, first_best, largest
from mca_mpi.pca.team import Source, Team

_BLOCK_VALUES, _LEAST_BLOCK = 1 << 20, 96
_SMALL_COST, _SCREENING_COST = 1 << 30, 1 << 34  # multiplications for one component
_LEAST_SAMPLE = 512
# A sample that holds this many of a support's K columns on average misses them all less than once
# in 400 times.
_EXPECTED_HITS = 6
_NEIGHBOURS = 16


class Scored(NamedTuple):
    columns: np.ndarray
    scores: np.ndarray


class Shortlist(NamedTuple):
    columns: np.ndarray
    met: int
    """How many of a support's columns took part."""
    n_cells: int

    def suffices(self, problem: Problem, loading: np.ndarray, variance: float) -> bool:
        """Whether a support with more variance than the best one found would have stood out.

        It would if its part in one group had the variance of several columns. To have several
        columns there is enough if several of the found support's were picked.
        """
        k = min(problem.cardinality, int(problem.allowed.sum()))
        heaviest = np.partition(problem.diagonal[problem.allowed], -k)[-k:].mean()
        correlation = np.clip((variance / heaviest - 1) / max(k - 1, 1), 0, 1)
        # The chance that two columns share a cell is about that in cross-polytope hashing.
        together = self.met * self.n_cells ** ((correlation - 1) / (correlation + 1))
        recurs = np.count_nonzero(loading[self.columns]) >= _EXPECTED_HITS
        return bool(together * (1 if recurs else correlation) >= _EXPECTED_HITS)


def random_starts(problem: Problem, count: int, rng: np.random.Generator) -> np.ndarray:
    starts = rng.standard_normal((count, len(problem.allowed))) * problem.allowed
    return np.abs(starts) if problem.nonneg else starts


def dense_component(problem: Problem, tol: float = EXACT) -> np.ndarray:
    """The leading eigenvector on all allowed columns."""
    covariance, allowed = problem.covariance, problem.allowed
    start = covariance.project(generic(len(allowed), len(problem.others))) * allowed
    # Projecting before and after the product keeps variances far below those already removed.
    return lanczos(lambda vector: covariance.times(vector[None])[0] * allowed, start, tol)[1]


def worth(problem: Problem, entries: np.ndarray) -> np.ndarray:
    """What entries of C are worth to a loading. They are overwritten."""
    return np.maximum(entries, 0, out=entries) if problem.nonneg else np.abs(entries, out=entries)


def _column_sizes(problem: Problem, index: np.ndarray) -> np.ndarray:
    sizes = worth(problem, problem.covariance.columns(index))
    sizes[:, np.flatnonzero(~problem.allowed)] = 0
    return sizes


def _top_squares(sizes: np.ndarray, k: int) -> np.ndarray:
    """The squared norm of the k largest in each row, which is reordered."""
    cut = max(0, sizes.shape[1] - k)
    # Such floats order like their bits, and integers are partitioned sooner.
    sizes.view(np.int64).partition(cut, axis=1)
    return np.einsum("md,md->m", sizes[:, cut:], sizes[:, cut:])


def column_scores(problem: Problem, index: np.ndarray) -> np.ndarray:
    """For each column of C, the squared norm of its K largest entries over its own variance.

    This is a lower bound on the variance after one step from that column.
    """
    return (
        _top_squares(_column_sizes(problem, index), problem.cardinality) / problem.diagonal[index]
    )


def columns_at_once(width: int) -> int:
    """Few enough that D² values are never held, and enough to be worth a pass over the data."""
    return max(_LEAST_BLOCK, min(_BLOCK_VALUES // width, width // 8))


def _in_blocks(problem: Problem, index: np.ndarray, first: int = 0, stride: int = 1) -> np.ndarray:
    step, scores = columns_at_once(len(problem.allowed)), np.zeros(len(index))
    for start in range(first * step, len(index), stride * step):
        scores[start : start + step] = column_scores(problem, index[start : start + step])
    return scores


def _share_of_scores(team: Team, problem: Problem, index: np.ndarray) -> np.ndarray:
    problem = replace(problem, covariance=replace(problem.covariance, base=team.local))
    return _in_blocks(problem, index, team.comm.rank, team.comm.size)


def scored(source: Source, problem: Problem, index: np.ndarray) -> Scored:
    if not source.replicated or len(index) < _LEAST_SAMPLE:
        return Scored(index, _in_blocks(problem, index))
    without_data = replace(problem.covariance, base=None)  # type: ignore[arg-type]
    light = replace(problem, covariance=without_data)
    return Scored(index, source.team.total(_share_of_scores, light, index))


def _usable(source: Source, problem: Problem) -> np.ndarray:
    return problem.allowed & (problem.diagonal > 1e-12 * source.diagonal)


def sample(
    source: Source, problem: Problem, reached: float, rng: np.random.Generator
) -> np.ndarray:
    """Enough columns to hit any support above the variance `reached`, if they can be afforded."""
    index = np.flatnonzero(_usable(source, problem))
    if problem.cardinality == 1 and problem.max_cosine is None:
        return index[largest(problem.diagonal[index], _LEAST_BLOCK)]
    wanted = max(_LEAST_SAMPLE, _EXPECTED_HITS * len(index) // problem.cardinality)
    size = max(32, min(wanted, _SCREENING_COST // source.column_cost))
    if len(index) * source.column_cost <= _SMALL_COST:
        return index
    # A squared weight is at most its column's variance over the component's. So a better component
    # has more than half of its squared weights on these columns.
    needed = index[2 * problem.cardinality * problem.diagonal[index] >= reached]
    if 0 < len(needed) <= size:
        return needed
    if size >= len(index):
        return index
    heavy = index[largest(problem.diagonal[index], size // 8)]
    return np.union1d(heavy, rng.choice(index, size, replace=False))


def _unlike(problem: Problem, found: Scored, count: int) -> np.ndarray:
    """The `count` best columns, where one that resembles a better one counts for less.

    The best by score alone are mostly of one support, and would all lead to it.
    """
    best = np.flatnonzero(largest(found.scores, 32 * count))
    best = best[np.unique(found.columns[best], return_index=True)[1]]
    part, scores = problem.restricted(found.columns[best]), found.scores[best]
    merit, chosen = scores.copy(), []
    for _ in range(min(count, len(best))):
        chosen.append(last := first_best(merit))
        sizes = worth(part, part.covariance.columns(np.array([last]))[0])
        shared = sizes**2 / (part.diagonal * part.diagonal[last])
        np.minimum(merit, scores * (1 - shared**2 / 2), out=merit)
        merit[last] = -1
    return found.columns[best[chosen]]


def _within(problem: Problem, group: np.ndarray, k: int) -> np.ndarray:
    """The scores of some columns, as if there were no others."""
    sizes = worth(problem, problem.covariance.block(group))
    return _top_squares(sizes, k) / problem.diagonal[group]


def _cells(
    problem: Problem, index: np.ndarray, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """The columns, grouped by their nearest pivot; and the third that are farthest from it."""
    pivots = rng.choice(len(index), math.isqrt(len(index)), replace=False)
    part = problem.restricted(index)
    nearest, likeness = np.zeros(len(index), int), np.zeros(len(index))
    for some in spans(len(pivots), 1, columns_at_once(len(index))):
        sizes = worth(part, part.covariance.columns(pivots[some]))
        for number, row in enumerate(sizes, some.start):
            row *= part.diagonal[pivots[number]] ** -0.5
            nearest[row > likeness] = number
            np.maximum(likeness, row * (1 + TIE), out=likeness)
    # A large cell is cut by the distance from its pivot, in which neighbours agree.
    cosines = np.round(likeness / np.sqrt(part.diagonal), 4)
    cells = np.split(index[np.lexsort((cosines, nearest))], np.cumsum(np.bincount(nearest))[:-1])
    cut = [cell[some] for cell in cells for some in spans(len(cell), 1, 3 * len(pivots))]
    return cut, index[largest(-cosines, 1 + len(index) // 3)]


def shortlist(
    source: Source, problem: Problem, count: int, rng: np.random.Generator
) -> Shortlist | None:
    """Promising columns, each scored only within a group. None if that is not worth while.

    For a large K the one group is a random sample, which holds some of any support. For a small K
    every column joins the nearest of √D pivots, so that those of a tight support stay together.
    """
    index, k = np.flatnonzero(_usable(source, problem)), problem.cardinality
    if len(index) * source.column_cost <= _SMALL_COST or k < _EXPECTED_HITS:
        return None
    n_pivots = math.isqrt(len(index))
    size = min(len(index), max(_LEAST_SAMPLE, 2 * _EXPECTED_HITS * len(index) // k))
    if min(size**2 // len(index), 3 * n_pivots) * source.column_cost > _SCREENING_COST:
        return None
    if size**2 <= 3 * n_pivots * len(index):
        groups, n_cells = [np.sort(rng.choice(index, size, replace=False))], 1
        met = scored_on = k * size // len(index)
    else:
        (groups, far), n_cells = _cells(problem, index, rng), 2 * n_pivots  # for both signs
        groups += _cells(problem, far, rng)[0]  # far from every pivot, neighbours part most easily
        met, scored_on = k, min((k + 1) // 2, _NEIGHBOURS)  # a cell holds only part of a support
        count *= 3  # a small K has many more local optima
    scores = np.concatenate([_within(problem, group, scored_on) for group in groups])
    return Shortlist(_unlike(problem, Scored(np.concatenate(groups), scores), count), met, n_cells)


def with_neighbours(source: Source, problem: Problem, found: Scored, count: int) -> Scored:
    """The best columns of a sample point to their neighbours, which may be better still."""
    usable = _usable(source, problem)
    usable[found.columns] = False
    if not usable.any() or len(found.columns) == 0:
        return found
    sizes = _column_sizes(problem, _unlike(problem, found, count))
    near = largest(sizes, min(problem.cardinality, _NEIGHBOURS)).any(axis=0)
    more = scored(source, problem, np.flatnonzero(near & usable))
    return Scored(*map(np.concatenate, zip(found, more, strict=True)))


def column_starts(problem: Problem, found: Scored, count: int) -> np.ndarray:
    """Unit vectors on the best of the columns, and on the best that are unlike each other."""
    index, scores = found
    chosen = np.union1d(index[largest(scores, count)], _unlike(problem, found, count))
    if problem.max_cosine is not None:
        # A column that the other components hardly use is feasible by itself.
        free = np.abs(problem.others[:, index]).max(axis=0) <= problem.max_cosine
        chosen = np.union1d(chosen, index[free][largest(scores[free], 2)])
    return unit_vectors(chosen, len(problem.allowed))


def unit_vectors(index: np.ndarray, width: int) -> np.ndarray:
    vectors = np.zeros((len(index), width))
    vectors[np.arange(len(index)), index] = 1
    return vectors
