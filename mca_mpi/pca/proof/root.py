"""Bounds that need no branching, and the few columns that they leave for the tree."""

import math
import time
from typing import NamedTuple

import numpy as np

from mca_mpi.parallel import spans
from mca_mpi.pca.search.eigen import generic, lanczos
from mca_mpi.pca.search.em import Problem
from mca_mpi.pca.search.starts import columns_at_once, worth
from mca_mpi.pca.search.threshold import largest

TREE_VALUES = 1 << 24
"""For a thread: K matrices of the columns that are left."""


class Root(NamedTuple):
    bound: float
    """On the variance of any loading."""
    floor: float
    """On the variance of a loading that uses a column beside those left."""
    columns: np.ndarray
    block: np.ndarray
    """The covariance of those `columns`."""


class RowSums(NamedTuple):
    """Of the K − 1 largest in each row of the links, which `tree` defines."""

    squares: np.ndarray
    magnitudes: np.ndarray
    smallest: np.ndarray


def _top_sum(values: np.ndarray, count: int) -> float:
    return float(np.sort(values)[len(values) - count :].sum())


def _eigenvalue(problem: Problem) -> float:
    """The largest on all allowed columns, raised by the residual of its vector."""

    def product(vector: np.ndarray) -> np.ndarray:
        return problem.covariance.times(vector[None])[0] * problem.allowed

    start = generic(len(problem.allowed), len(problem.others)) * problem.allowed
    value, vector = lanczos(product, start, 1e-11)
    return value + float(np.linalg.norm(product(vector) - value * vector))


def _row_sums(
    problem: Problem, index: np.ndarray, level: float, count: int, deadline: float
) -> RowSums:
    """A row that there is no time to read keeps the bounds of Cauchy and Schwarz."""
    diagonal = np.maximum(problem.diagonal[index], 0)
    factors = (level - diagonal) ** -0.5
    reach = np.sqrt(diagonal) * factors
    squares, magnitudes = reach**2 * _top_sum(reach**2, count), reach * _top_sum(reach, count)
    smallest = np.zeros(len(index))
    order = np.argsort(-diagonal, kind="stable")
    for part in spans(len(index), 1, columns_at_once(len(problem.allowed))):
        rows = order[part]
        links = worth(problem, problem.covariance.columns(index[rows]).take(index, axis=1))
        links *= factors
        links[np.arange(len(rows)), rows] = 0
        links.partition(len(index) - count, axis=1)
        top = links[:, -count:] * factors[rows, None]
        squares[rows], magnitudes[rows] = (top**2).sum(axis=1), top.sum(axis=1)
        smallest[rows] = top[:, 0]
        if time.monotonic() > deadline:
            break
    return RowSums(squares, magnitudes, smallest)


def _with_each_column(sums: RowSums, k: int) -> np.ndarray:
    """A bound on the eigenvalue of the links of any support that has the column."""
    squares, magnitudes, smallest = sums
    of_any = min(magnitudes.max(), math.sqrt(_top_sum(squares, k) * (k - 1) / k))
    among_others = max(0, _top_sum(squares - smallest**2, k - 1))
    of_others = min((magnitudes - smallest).max(), math.sqrt(among_others * (k - 2) / (k - 1)))
    # The column's own links border the block of the other K − 1.
    bordered = of_others / 2 + np.sqrt(of_others**2 / 4 + squares)
    return np.minimum(bordered, of_any)


def root(problem: Problem, level: float, deadline: float) -> Root:
    """Rule out what cannot exceed `level`, which is above the variance of any one column."""
    index = np.flatnonzero(problem.allowed)
    diagonal, k = problem.diagonal[index], min(problem.cardinality, len(index))
    bound = _top_sum(diagonal, k)
    if bound > level:
        bound = min(bound, _eigenvalue(problem))
    if bound <= level:
        return Root(level, level, index[:0], np.zeros((0, 0)))

    def variance(eigenvalue: float) -> float:
        """The most that a support can have whose links have this eigenvalue."""
        return level + max(0, eigenvalue - 1) * (level - diagonal.min())

    sums = _row_sums(problem, index, level, k - 1, deadline)
    with_column = _with_each_column(sums, k)
    left = (with_column >= 1) & largest(sums.squares, math.isqrt(TREE_VALUES // k))
    return Root(
        bound=min(bound, variance(with_column.max())),
        floor=variance(with_column[~left].max(initial=0)),
        columns=index[left],
        block=problem.covariance.block(index[left]),
    )
