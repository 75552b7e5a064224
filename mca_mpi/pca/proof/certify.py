"""Lower the upper bound and raise the solution until they meet, over all ranks and threads."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mca_mpi.parallel import together
from mca_mpi.parallel.threads import share_out
from mca_mpi.parallel.workers import Workers
from mca_mpi.pca.proof.root import Root, root
from mca_mpi.pca.proof.tree import CLOSED, EXCEEDED, Tree, advance, new_tree
from mca_mpi.pca.search.component import Component, pose
from mca_mpi.pca.search.polish import Candidate, polish, refit
from mca_mpi.pca.search.starts import unit_vectors
from mca_mpi.pca.search.threshold import first_best, tidy, unit
from mca_mpi.pca.settings import Settings
from mca_mpi.pca.team import Source

TOLERANCE = 1e-9
"""A smaller gap counts as none."""
_WORK = 1 << 22  # between two looks at the clock
_MEETING_SECONDS = 0.1


class Outcome(NamedTuple):
    closed: bool
    better: np.ndarray | None
    """A loading above the level, on the root's columns."""


@dataclass
class _Walker:
    """One thread's share of the tree."""

    tree: Tree
    number: int
    closed: bool = False
    better: np.ndarray | None = None

    @property
    def position(self) -> int:
        return int(self.tree.place[1])


def _weights(block: np.ndarray, support: np.ndarray, nonneg: bool) -> np.ndarray:
    """The leading eigenvector on a support, without its negative part if that is not allowed.

    The best non-negative loading is the leading eigenvector on its own support, which the tree
    does reach: without negative links, that support's eigenvalue is no smaller.
    """
    vector = np.linalg.eigh(block[np.ix_(support, support)])[1][:, -1]
    vector = -vector if vector.sum() < 0 else vector
    return unit(np.maximum(vector, 0)) if nonneg else vector


def explore(
    block: np.ndarray, k: int, nonneg: bool, level: float, seconds: float, workers: Workers
) -> Outcome:
    """Collective. Prove that no loading exceeds `level`, or find one that does, or time out.

    That loading is the one which a single thread would have met first.
    """
    comm, threads, deadline = workers.comm, workers.threads, time.monotonic() + seconds
    with together(comm):
        factors = 1 / np.sqrt(level - block.diagonal())
        links = (np.maximum(block, 0) if nonneg else block) * np.outer(factors, factors)
        np.fill_diagonal(links, 0)
        walkers = [_Walker(new_tree(links, k), comm.rank * threads + n) for n in range(threads)]
    ranks_threads = comm.allgather(threads)
    first = sum(ranks_threads[: comm.rank]) - comm.rank * threads
    earliest, better = math.inf, None

    def is_busy(walker: _Walker) -> bool:
        return not walker.closed and walker.better is None and walker.position < earliest

    def walk(_: int, part: slice) -> None:
        walker = walkers[part.start]
        while is_busy(walker):
            state = advance(walker.tree, first + walker.number, sum(ranks_threads), _WORK)
            walker.closed = state == CLOSED
            if state == EXCEEDED:
                support, loading = walker.tree.support(), np.zeros(len(block))
                loading[support] = weights = _weights(block, support, nonneg)
                if weights @ block[np.ix_(support, support)] @ weights > level:
                    walker.better = loading
            if time.monotonic() > meeting:
                break

    while True:
        meeting = min(deadline, time.monotonic() + _MEETING_SECONDS)
        with together(comm):
            share_out(range(threads), threads, 1, walk)
        mine = [(it.position, it.better) for it in walkers if it.better is not None]
        if found := [pair for part in comm.allgather(mine) for pair in part]:
            earliest, better = min(found, key=lambda pair: pair[0])
        if not comm.any(any(map(is_busy, walkers))):
            return Outcome(better is None, better)
        if comm.any(time.monotonic() > deadline):
            return Outcome(False, better)


def certify(
    source: Source,
    settings: Settings,
    cardinality: int,
    earlier: np.ndarray,
    found: Component,
    workers: Workers,
) -> Component:
    """Collective. The component, or a better one, with its gap after `settings.certify` seconds."""
    advance(new_tree(np.zeros((1, 1)), 1), 0, 1, 1)  # compiling does not count as time
    deadline, width = time.monotonic() + (settings.certify or 0), len(found.loading)

    def improved(loading: np.ndarray) -> Candidate:
        problem = pose(source, settings, cardinality, earlier)
        return refit(problem, polish(problem, refit(problem, loading), {}).loading)

    def begin() -> tuple[Candidate, Root]:
        problem = pose(source, settings, cardinality, earlier)
        best = Candidate(float(problem.variances(found.loading[None])[0]), found.loading)
        heaviest = np.array([first_best(problem.diagonal * problem.allowed)])
        if problem.diagonal[heaviest] > best.variance * (1 + TOLERANCE / 2):
            best = improved(unit_vectors(heaviest, width)[0])
        return best, root(problem, best.variance * (1 + TOLERANCE), deadline)

    best, (bound, floor, columns, block) = source.team.lead(begin)
    too_hard = 0.0
    while bound > (least := max(floor, best.variance * (1 + TOLERANCE))):
        if (left := workers.comm.broadcast(deadline - time.monotonic())) <= 0:
            break
        # A higher level is proved much sooner. If the lowest takes too long, bisect.
        level, share = (least, 2) if too_hard < least else ((too_hard + bound) / 2, 3)
        closed, better = explore(block, cardinality, settings.nonneg, level, left / share, workers)
        if better is not None:
            loading = np.zeros(width)
            loading[columns] = better
            best, too_hard = source.team.lead(partial(improved, loading)), 0.0
        elif closed:
            bound = level
        else:
            too_hard = level
    gap = 0.0 if bound <= best.variance * (1 + TOLERANCE) else bound / best.variance - 1
    if np.array_equal(best.loading, found.loading):
        return replace(found, gap=gap)
    return replace(found, loading=tidy(best.loading), gap=gap, optima=(*found.optima, best))
