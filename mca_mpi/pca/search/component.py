"""One component, given the earlier ones: starts, EM, and the polish."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from mca_mpi.errors import InputError
from mca_mpi.pca.deflation import Deflated
from mca_mpi.pca.search import starts
from mca_mpi.pca.search.em import Problem, distinct, m_step, run_em
from mca_mpi.pca.search.polish import Candidate, refit
from mca_mpi.pca.search.refine import OTHER_COSINE, refine
from mca_mpi.pca.search.threshold import TIE, first_best, tidy
from mca_mpi.pca.settings import Settings
from mca_mpi.pca.team import Source

# The search needs its starts only sorted into basins; the polish converges.
_ROUGH_TOL, _RACE_TOL = 1e-3, 3e-2
_ROUGH_RESIDUAL = 1e-2
_NEARLY_TIED = 0.99


@dataclass(frozen=True)
class Component:
    loading: np.ndarray
    iterations: int
    """Of EM, for the slowest start."""
    optima: tuple[Candidate, ...] = ()
    """The local optima that the search has found, the best included."""
    gap: float = np.inf
    """By what share of its variance another loading may be better."""

    def rival(self) -> tuple[float, np.ndarray]:
        """A different component that nearly ties, and its variance over this one's; or zeros."""
        top = max((it.variance for it in self.optima), default=0.0)
        others = [it for it in self.optima if abs(it.loading @ self.loading) < OTHER_COSINE]
        variances = np.array([it.variance for it in others])
        if not others or variances.max() < _NEARLY_TIED * top:
            return 0.0, np.zeros_like(self.loading)
        variance, loading = others[first_best(variances)]
        return min(variance / top, 1.0), tidy(loading)


def free_columns(source: Source, settings: Settings, others: np.ndarray) -> np.ndarray:
    """A mask of those that a component may use, given the `others` (l, D)."""
    return (source.diagonal > 0) & ~(settings.disjoint_supports & others.any(axis=0))


def pose(source: Source, settings: Settings, cardinality: int, others: np.ndarray) -> Problem:
    """The problem of one component, given the `others` (l, D)."""
    allowed = free_columns(source, settings, others)
    # On columns that no other component uses, deflation changes nothing.
    covariance = Deflated.of(
        source.covariance, others[:0] if settings.disjoint_supports else others
    )
    diagonal = covariance.diagonal(source.diagonal)
    max_cosine = settings.max_cosine if len(others) else None
    return Problem(covariance, diagonal, allowed, cardinality, settings.nonneg, others, max_cosine)


def _best(found: list[Candidate], iterations: np.ndarray) -> Component | None:
    """Of the loadings with the highest variance, the one on the lowest columns."""
    top = max((variance for variance, _ in found), default=0.0)
    tied = [loading for variance, loading in found if variance >= top - TIE * abs(top)]
    best = min(tied, key=lambda loading: np.flatnonzero(loading).tolist(), default=None)
    return None if best is None else Component(best, int(iterations.max()), tuple(found))


def _published(problem: Problem, settings: Settings, rng: np.random.Generator) -> Component | None:
    random = starts.random_starts(problem, settings.restarts, rng)
    ends, iterations = run_em(problem, random, True, settings.max_iter, settings.tol)
    # The same K columns, unshrunk: a tie at the threshold has shrunk some of them to zero.
    ends = m_step(problem, problem.covariance.times(ends), ends, soft=False)
    return _best([refit(problem, end) for end in distinct(ends)], iterations)


def _thorough_starts(
    source: Source, problem: Problem, settings: Settings, reached: float, rng: np.random.Generator
) -> np.ndarray:
    """From a sample of columns, from the dense component, and from the published iteration."""
    count, tol = settings.restarts, max(settings.tol, _ROUGH_TOL)
    random = starts.random_starts(problem, count, rng)
    dense = starts.dense_component(problem, _ROUGH_RESIDUAL)
    found = starts.scored(source, problem, starts.sample(source, problem, reached, rng))
    found = starts.with_neighbours(source, problem, found, count)
    groups = [
        starts.column_starts(problem, found, count),
        np.maximum([dense, -dense], 0) if problem.nonneg else dense[None],
        run_em(problem, random, True, settings.max_iter, tol)[0],
    ]
    return np.vstack(groups)


def _searched(
    source: Source,
    problem: Problem,
    settings: Settings,
    rng: np.random.Generator,
    hint: np.ndarray | None,
) -> Component | None:
    """From a shortlist of columns, if what that leads to shows that it can be trusted."""
    count, max_iter, is_free = settings.restarts, settings.max_iter, problem.max_cosine is None
    tol = max(settings.tol, _ROUGH_TOL) if is_free else settings.tol
    ends = np.zeros((0, len(problem.allowed))) if hint is None else hint[None]
    reached = float(problem.diagonal[problem.allowed].max()) if is_free else 0.0
    if is_free and (listed := starts.shortlist(source, problem, count, rng)):
        first = np.vstack([starts.unit_vectors(listed.columns, len(problem.allowed)), ends])
        ends, iterations = run_em(problem, first, False, max_iter, max(tol, _RACE_TOL), race=True)
        found = refine(problem, distinct(ends), settings)
        ends = np.vstack([ends[:0], *(it.loading for it in found)])
        if best := _best(found, iterations):
            top = max(it.variance for it in found)
            if listed.suffices(problem, best.loading, top):
                return best
            reached = max(reached, top)
    first = np.vstack([_thorough_starts(source, problem, settings, reached, rng), ends])
    ends, iterations = run_em(problem, first, False, max_iter, tol, race=is_free)
    return _best(refine(problem, distinct(ends), settings), iterations)


def _adds_variance(source: Source, problem: Problem, loading: np.ndarray) -> bool:
    """Whether the loading's new direction holds more variance than rounding alone would give."""
    new = problem.covariance.project(loading)
    of_deflation = 1e-22 if len(problem.others) else 0.0
    noise = 1e-14 * (np.abs(new) @ np.sqrt(source.diagonal)) ** 2 + of_deflation
    return bool(new @ new > 1e-10 and problem.variances(loading[None])[0] > noise)


def next_component(
    source: Source,
    settings: Settings,
    cardinality: int,
    earlier: np.ndarray,
    hint: np.ndarray | None = None,
) -> Component:
    """The best component found after `earlier` (l, D). The search also starts from `hint`."""
    problem = pose(source, settings, cardinality, earlier)
    done = len(earlier)
    if settings.disjoint_supports and not problem.allowed.any():
        raise InputError(
            f"disjoint supports ran out of columns: {done} component(s) use all "
            f"{np.count_nonzero(source.diagonal)} that vary. Lower the cardinality or the number "
            "of components, or let supports overlap with alpha"
        )
    rng = np.random.default_rng([settings.seed, done])
    found: Component | None
    if not settings.nonneg and cardinality >= np.count_nonzero(problem.allowed):
        # Plain PCA: EM is then the power method, and Lanczos reaches its limit far sooner.
        found = Component(problem.covariance.project(starts.dense_component(problem)), 1)
    elif settings.method == "published":
        found = _published(problem, settings, rng)
    else:
        found = _searched(source, problem, settings, rng, hint)
    if found is None and problem.max_cosine is not None:
        raise InputError(
            f"found no component {done + 1} within alpha = {problem.max_cosine} of the earlier "
            "ones: raise alpha, or ask for fewer components"
        )
    if found is None or not _adds_variance(source, problem, found.loading):
        raise InputError(
            f"{settings.n_components} components are more than the rank of the data: no variance "
            f"is left after {done}"
        )
    return replace(found, loading=tidy(found.loading))


def along_path(
    source: Source, settings: Settings, sizes: Iterable[int], earlier: np.ndarray
) -> Iterator[np.ndarray]:
    """The next loading at rising `sizes`. Each is a start for the next, so no variance is lost."""
    loading = None
    for k in sizes:
        loading = next_component(source, settings, k, earlier, loading).loading
        yield loading
