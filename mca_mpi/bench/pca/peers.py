"""The first component beside nsprcomp's and scikit-learn's, on the same data and one thread."""

import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import SparsePCA

from mca_mpi.bench.pca.experiment import Report, Subject, timed
from mca_mpi.estimators.pca import EMPCA
from mca_mpi.pca.search.threshold import largest

_TALL_SIZES, _WIDE_SIZES = (5, 20, 100), (10, 200, 1000)
_R_SECONDS = 3600
# Arguments: file, rows, K, non-negative, seed, repeats. R times the fit alone.
_R_PROGRAM = """
a <- commandArgs(TRUE)
x <- matrix(readBin(a[1], "double", file.size(a[1]) / 8), as.integer(a[2]))
invisible(loadNamespace("nsprcomp"))
for (run in seq_len(as.integer(a[6]))) {
  set.seed(as.integer(a[5]) + run)
  seconds <- system.time(found <- nsprcomp::nsprcomp(
    x, ncomp = 1, k = as.integer(a[3]), nneg = as.logical(a[4]), nrestart = 10, scale. = TRUE
  ))[["elapsed"]]
  w <- found$rotation[, 1]
  cat(seconds, sprintf("%.12g", var(scale(x) %*% w) / sum(w^2)), sum(w != 0), "\\n")
}
"""


class Outcome(NamedTuple):
    seconds: float
    variance: float
    cardinality: int


class PeerUnavailableError(RuntimeError):
    pass


def nsprcomp(rows: np.ndarray, k: int, nonneg: bool, seed: int, repeats: int) -> Outcome:
    """Medians over seeds, from the authors' R package."""
    if shutil.which("Rscript") is None:
        raise PeerUnavailableError("Rscript is not installed")
    with tempfile.TemporaryDirectory() as folder:
        data, program = Path(folder, "rows"), Path(folder, "fit.R")
        rows.T.astype(np.float64).tofile(data)
        program.write_text(_R_PROGRAM)
        arguments = (program, data, len(rows), k, str(nonneg).upper(), seed % 2**30, repeats)
        try:
            done = subprocess.run(
                ["Rscript", *map(str, arguments)],
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_R_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise PeerUnavailableError(f"it took more than {_R_SECONDS} s") from None
    if done.returncode:
        raise PeerUnavailableError(" ".join(done.stderr.split())[:200])
    seconds, variance, used = np.median(np.loadtxt(done.stdout.splitlines(), ndmin=2), axis=0)
    return Outcome(float(seconds), float(variance), int(used))


def matching_penalty(rows: np.ndarray, k: int) -> float:
    """The L1 penalty at which SparsePCA keeps k columns, or as few more as it can.

    With one component its lasso is a soft threshold, so the bisection can follow the same
    iteration in a small fraction of SparsePCA's time.
    """
    left, singular, _ = np.linalg.svd(rows, full_matrices=False)
    defaults, energy = SparsePCA(), singular @ singular

    def kept(penalty: float) -> int:
        atom, cost = left[:, 0] * singular[0], np.inf
        for _ in range(defaults.max_iter):
            product = atom @ rows
            used = np.flatnonzero(np.abs(product) > penalty)
            if len(used) == 0:
                break
            code = (product[used] - penalty * np.sign(product[used])) / (atom @ atom)
            scores = rows[:, used] @ code
            atom = scores / max(code @ code, np.linalg.norm(scores))
            error = energy - 2 * atom @ scores + (atom @ atom) * (code @ code)
            before, cost = cost, error / 2 + penalty * np.abs(code).sum()
            if before - cost < defaults.tol * cost:
                break
        return len(used)

    low, high, tried = 0.0, float(np.linalg.norm(rows, axis=0).max()), {0.0: rows.shape[1]}
    for _ in range(30):
        middle = (low + high) / 2
        tried[middle] = count = kept(middle)
        if count == k:
            break
        low, high = (middle, high) if count > k else (low, middle)
    return min((count, penalty) for penalty, count in tried.items() if count >= k)[1]


def sparse_pca(rows: np.ndarray, k: int, seed: int) -> tuple[Outcome, int]:
    """One fit of standardised rows, cut to its k largest loadings; and how many it had.

    The weights are recomputed on those columns, which is in its favour.
    """
    model = SparsePCA(1, alpha=matching_penalty(rows, k), random_state=seed % 2**32)
    seconds, _ = timed(lambda _: model.fit(rows), 1)
    sizes = np.abs(model.components_[0])
    chosen = rows[:, largest(sizes, k) & (sizes > 0)]
    variance = np.linalg.norm(chosen, 2) ** 2 / (len(rows) - 1) if chosen.size else 0.0
    return Outcome(seconds, float(variance), chosen.shape[1]), int(np.count_nonzero(sizes))


def _ours(rows: np.ndarray, k: int, nonneg: bool, seed: int, repeats: int) -> Outcome:
    seconds, models = timed(
        lambda run: EMPCA(1, k, nonneg, scale=True, random_state=seed + run).fit(rows), repeats
    )
    variance = statistics.median(float(model.explained_variance_[0]) for model in models)
    return Outcome(seconds, variance, int(np.count_nonzero(models[0].components_)))


def peers(
    subjects: Sequence[Subject], wanted: Sequence[int] | None, seed: int, repeats: int
) -> Report:
    table: list[tuple[object, ...]] = []
    notes = set()
    for subject in subjects:
        for k in subject.cardinalities(wanted or (_WIDE_SIZES if subject.is_wide else _TALL_SIZES)):
            for nonneg in (False, True):
                ours = _ours(subject.rows, k, nonneg, seed, repeats)
                found = {"mca-mpi": ours}
                try:
                    found["nsprcomp"] = nsprcomp(subject.rows, k, nonneg, seed, repeats)
                except PeerUnavailableError as error:
                    notes.add(f"nsprcomp was left out: {error}")
                if not nonneg:  # SparsePCA has no sign constraint
                    outcome, had = sparse_pca(subject.standardised(), k, seed)
                    found["SparsePCA" + f", cut from {had:,}" * (had > k)] = outcome
                case = (subject.name, k, "non-negative" if nonneg else "any")
                table += [
                    (*case, name, used, variance, seconds, round(seconds / ours.seconds, 1))
                    for name, (seconds, variance, used) in found.items()
                ]
    header = ["data", "K", "signs", "method", "non-zero", "variance", "seconds", "time / ours"]
    return Report(header, table, notes=sorted(notes))
