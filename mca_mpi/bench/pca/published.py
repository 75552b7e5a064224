"""Sigg and Buhmann's experiments on variance, EM iterations and parts. Columns are standardised."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mca_mpi.bench.pca.experiment import Report, Subject
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm
from mca_mpi.pca.fit import fit, variance_path
from mca_mpi.pca.prepare import Prepared, from_rows
from mca_mpi.pca.search.component import pose
from mca_mpi.pca.search.em import run_em
from mca_mpi.pca.search.starts import random_starts
from mca_mpi.pca.settings import Settings
from mca_mpi.report.pca_plots import Curves, write_curves, write_parts

_TALL_SIZES = (1, 2, 5, 10, 20, 50, 100, 200)
_WIDE_SIZES = (2, 5, 10, 20, 50, 100, 200, 500, 1000)
_WIDTHS = (100, 200, 500, 1000, 2000, 5000, 10_000)
_WIDTH_SIZES = (10, 50)
_COUNTED_STARTS = 30


def _standardised(rows: np.ndarray) -> Prepared:
    return from_rows(rows, None, Settings(scale=True), Comm())


def _sizes(subject: Subject, wanted: Sequence[int] | None) -> list[int]:
    return subject.cardinalities(wanted or (_WIDE_SIZES if subject.is_wide else _TALL_SIZES))


def _published_em(data: Prepared, k: int, starts: int, seed: int) -> tuple[float, float]:
    """The published EM alone: the best variance, and the mean number of iterations."""
    problem = pose(data.source, Settings(), k, np.zeros((0, len(data.mean))))
    begin = random_starts(problem, starts, np.random.default_rng([seed, 0]))
    ends, counts = run_em(problem, begin, True, 5000, Settings.tol)
    return float(problem.variances(ends).max()), round(float(counts.mean()), 1)


def variance(subjects: Sequence[Subject], wanted: Sequence[int] | None, seed: int) -> Report:
    """The first component's variance against its cardinality."""
    variants = {
        "published": Settings(method="published", seed=seed),
        "search": Settings(seed=seed),
        "non-negative, published": Settings(nonneg=True, method="published", seed=seed),
        "non-negative, search": Settings(nonneg=True, seed=seed),
    }
    rows, panels = [], []
    for subject in subjects:
        data, sizes = _standardised(subject.rows), _sizes(subject, wanted)
        lines = {"EM weights": [_published_em(data, k, Settings.restarts, seed)[0] for k in sizes]}
        for name, settings in variants.items():
            lines[name] = variance_path(data, settings, sizes).variances.tolist()
        rows += [(subject.name, *values) for values in zip(sizes, *lines.values(), strict=True)]
        # K bounds the variance, and dividing by it shows differences that the trend would hide.
        per_column = {name: np.divide(values, sizes).tolist() for name, values in lines.items()}
        panels.append(Curves(subject.name, "cardinality K", "variance", sizes, lines))
        panels.append(Curves(subject.name, "cardinality K", "variance / K", sizes, per_column))
    header = ["data", "K", "EM weights", *variants]
    return Report(header, rows, partial(write_curves, panels=panels))


def iterations(subjects: Sequence[Subject], wanted: Sequence[int] | None, seed: int) -> Report:
    """The published EM's iterations against K, and against D on random subsets of columns."""
    rows, panels = [], []
    for subject in subjects:
        width, sizes = subject.rows.shape[1], _sizes(subject, wanted)
        data = _standardised(subject.rows)
        counts = [_published_em(data, k, _COUNTED_STARTS, seed)[1] for k in sizes]
        rows += [(subject.name, width, *point) for point in zip(sizes, counts, strict=True)]
        panels.append(Curves(subject.name, "cardinality K", "EM iterations", sizes, {"": counts}))
        widths = [d for d in _WIDTHS if d < width]
        if not subject.is_wide or not widths:
            continue
        order = np.random.default_rng(seed).permutation(width)
        lines: dict[str, list[float]] = {f"K = {k}": [] for k in _WIDTH_SIZES}
        for d in widths:
            data = _standardised(subject.rows[:, order[:d]])
            for k, line in zip(_WIDTH_SIZES, lines.values(), strict=True):
                line.append(_published_em(data, k, _COUNTED_STARTS, seed)[1])
                rows.append((subject.name, d, k, line[-1]))
        panels.append(Curves(subject.name, "columns D", "EM iterations", widths, lines))
    header = ["data", "D", "K", f"iterations, mean of {_COUNTED_STARTS} starts"]
    return Report(header, rows, partial(write_curves, panels=panels))


def parts(subjects: Sequence[Subject], wanted: Sequence[int] | None, seed: int) -> Report:
    """Five components of pictures: dense, non-negative and sparse, and quasi-orthogonal."""
    subject, k = subjects[0], (wanted or [30])[0]
    if len(subjects) > 1 or subject.layout.shape is None:
        raise InputError("parts needs one input whose rows are pictures: see --shape")
    positive = partial(Settings, 5, nonneg=True, seed=seed)
    variants = {
        "PCA": Settings(5),
        f"non-negative, K = {k}, published": positive([k], method="published"),
        f"non-negative, K = {k}, search": positive([k]),
        f"non-negative, K = {k}, joint": positive([k], joint=True),
        "non-negative, no limit on K, α = 0.5": positive(alpha=0.5),
    }
    data = _standardised(subject.rows)
    found = {name: fit(data, settings) for name, settings in variants.items()}
    rows = [
        (
            name,
            ", ".join(map(str, np.count_nonzero(result.loadings, axis=1))),
            float(np.abs(np.triu(result.loadings @ result.loadings.T, 1)).max()),
            float(result.explained_variance.sum()),
        )
        for name, result in found.items()
    ]
    groups = {name: result.loadings for name, result in found.items()}
    header = ["five components", "non-zero loadings", "largest cosine", "spanned variance"]
    return Report(header, rows, partial(write_parts, groups=groups, layout=subject.layout))
