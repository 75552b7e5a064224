"""Components one after another: starts, EM, the weights on the support, deflation."""

from dataclasses import dataclass

import numpy as np

from mca_mpi.errors import InputError
from mca_mpi.pca.deflation import Deflated
from mca_mpi.pca.search.em import Problem, m_step, run_em
from mca_mpi.pca.search.polish import Candidate, polish, refit
from mca_mpi.pca.search.starts import column_starts, dense_component, random_starts
from mca_mpi.pca.search.threshold import TIE, largest, tidy
from mca_mpi.pca.settings import Settings
from mca_mpi.pca.team import Source

_POLISHED = 3
# The search needs its starts only sorted into basins; the polish converges.
_ROUGH_TOL = 1e-3


@dataclass(frozen=True)
class Component:
    loading: np.ndarray
    iterations: int
    """Of EM, for the slowest start."""


def pose(source: Source, settings: Settings, cardinality: int, others: np.ndarray) -> Problem:
    """The problem of one component, given the `others` (l, D)."""
    allowed = source.diagonal > 0
    if settings.disjoint_supports:
        allowed &= ~others.any(axis=0)
    # On columns that no other component uses, deflation changes nothing.
    covariance = Deflated.of(
        source.covariance, others[:0] if settings.disjoint_supports else others
    )
    diagonal = covariance.diagonal(source.diagonal)
    max_cosine = settings.max_cosine if len(others) else None
    return Problem(covariance, diagonal, allowed, cardinality, settings.nonneg, others, max_cosine)


def _distinct(loadings: np.ndarray) -> np.ndarray:
    """The first non-zero loading on each support."""
    first: dict[bytes, int] = {}
    for row, support in enumerate(loadings != 0):
        if support.any():
            first.setdefault(np.packbits(support).tobytes(), row)
    return loadings[list(first.values())]


def _best(found: list[Candidate], iterations: np.ndarray) -> Component | None:
    """Of the loadings with the highest variance, the one on the lowest columns."""
    top = max((variance for variance, _ in found), default=0.0)
    tied = [loading for variance, loading in found if variance >= top - TIE * abs(top)]
    best = min(tied, key=lambda loading: np.flatnonzero(loading).tolist(), default=None)
    return None if best is None else Component(best, int(iterations.max()))


def _published(problem: Problem, settings: Settings, rng: np.random.Generator) -> Component | None:
    starts = random_starts(problem, settings.restarts, rng)
    ends, iterations = run_em(problem, starts, True, settings.max_iter, settings.tol)
    # The same K columns, unshrunk: a tie at the threshold has shrunk some of them to zero.
    ends = m_step(problem, problem.covariance.times(ends), ends, soft=False)
    return _best([refit(problem, end) for end in _distinct(ends)], iterations)


def _searched(
    source: Source,
    problem: Problem,
    settings: Settings,
    rng: np.random.Generator,
    hint: np.ndarray | None,
) -> Component | None:
    tol = settings.tol if problem.max_cosine is not None else max(settings.tol, _ROUGH_TOL)
    random = random_starts(problem, settings.restarts, rng)
    dense = dense_component(problem)
    groups = [
        column_starts(source, problem, settings.restarts, rng),
        np.maximum([dense, -dense], 0) if problem.nonneg else dense[None],
        run_em(problem, random, True, settings.max_iter, max(settings.tol, _ROUGH_TOL))[0],
    ]
    starts = np.vstack(groups if hint is None else [*groups, hint])
    ends, iterations = run_em(problem, starts, False, settings.max_iter, tol)
    ends = _distinct(ends)
    if len(ends):
        ends = ends[largest(problem.variances(ends), _POLISHED)]
    return _best([polish(problem, refit(problem, end)) for end in ends], iterations)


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
    if not settings.nonneg and all(
        k >= np.count_nonzero(problem.allowed) for k in settings.cardinalities(len(problem.allowed))
    ):
        # Plain PCA: EM is then the power method, and Lanczos reaches its limit far sooner.
        found = Component(problem.covariance.project(dense_component(problem)), 1)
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
    return Component(tidy(found.loading), found.iterations)


def by_deflation(source: Source, settings: Settings) -> tuple[np.ndarray, int]:
    """All loadings (L, D), and the most EM iterations that any start took."""
    width = len(source.diagonal)
    if settings.n_components > width:
        raise InputError(
            f"{settings.n_components} components are more than the rank of the data can be, "
            f"with n_features={width} columns"
        )
    loadings, iterations = np.zeros((0, width)), 0
    for cardinality in settings.cardinalities(width):
        found = next_component(source, settings, cardinality, loadings)
        loadings = np.vstack([loadings, found.loading])
        iterations = max(iterations, found.iterations)
    return loadings, iterations
