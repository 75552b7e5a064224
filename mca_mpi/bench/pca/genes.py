"""Unsupervised gene selection, scored by how well k-means then recovers the known classes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.stats import entropy
from sklearn.cluster import KMeans
from sklearn.metrics import pair_confusion_matrix

from mca_mpi.bench.pca.experiment import Report, Subject
from mca_mpi.errors import InputError
from mca_mpi.estimators.pca import EMPCA
from mca_mpi.parallel import spans
from mca_mpi.report.pca_plots import Curves, write_curves

_SIZES = (10, 20, 50, 100, 200, 500, 1000)
_KMEANS_RESTARTS = 100


def jaccard(labels: np.ndarray, clusters: np.ndarray) -> float:
    """Pairs that are together in both partitions, over those together in either."""
    pairs = pair_confusion_matrix(labels, clusters)
    return float(pairs[1, 1] / max(1, pairs.sum() - pairs[0, 0]))


def _entropy(grams: np.ndarray) -> np.ndarray:
    spectrum = np.maximum(np.linalg.eigvalsh(grams), 0)
    return entropy(spectrum, base=grams.shape[-1], axis=-1)


def entropy_contributions(rows: np.ndarray) -> np.ndarray:
    """For each column, the SVD entropy of the data less that without the column.

    This is the CE score of Varshavsky et al. (2006). Leaving a column out changes the N × N Gram
    matrix by rank one.
    """
    gram = rows @ rows.T
    blocks = (rows.T[part] for part in spans(rows.shape[1], gram.size, 1 << 20))
    without = [_entropy(gram - block[:, :, None] * block[:, None, :]) for block in blocks]
    return _entropy(gram) - np.concatenate(without)


def _score(rows: np.ndarray, labels: np.ndarray, seed: int) -> float:
    if rows.shape[1] > len(rows):
        rows = np.linalg.qr(rows.T).R.T  # the same distances, in N dimensions
    kmeans = KMeans(len(set(labels)), n_init=_KMEANS_RESTARTS, random_state=seed % 2**32)
    return round(jaccard(labels, kmeans.fit_predict(rows)), 3)


def genes(subjects: Sequence[Subject], wanted: Sequence[int] | None, seed: int) -> Report:
    subject = subjects[0]
    if len(subjects) > 1 or subject.labels is None:
        raise InputError("genes needs one input, and its classes: see --labels")
    score = partial(_score, labels=subject.labels, seed=seed)
    sizes, table, panels = subject.cardinalities(wanted or _SIZES), [], []
    centred = subject.rows - subject.rows.mean(axis=0)
    for title, rows in (("standardised", subject.standardised()), ("centred", centred)):
        lines = {}
        for name, nonneg in (("sparse PCA", False), ("non-negative sparse PCA", True)):
            path = EMPCA(nonneg=nonneg, random_state=seed).variance_path(rows, sizes)
            lines[name] = [score(rows[:, loading != 0]) for loading in path.loadings.toarray()]
        ranking = np.argsort(-entropy_contributions(rows), kind="stable")
        lines["SVD entropy"] = [score(rows[:, ranking[:k]]) for k in sizes]
        lines["all genes"] = [score(rows)] * len(sizes)
        table += [(title, *values) for values in zip(sizes, *lines.values(), strict=True)]
        panels.append(Curves(f"{subject.name}, {title}", "genes", "Jaccard index", sizes, lines))
    return Report(["columns", "genes", *lines], table, partial(write_curves, panels=panels))
