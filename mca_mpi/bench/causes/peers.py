"""Fits by other programs, which are told the number of causes."""

import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

from mca_mpi.bench.causes import specialists
from mca_mpi.bench.causes.cases import Case

_MANY_VALUES = 2_000_000
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


class Fit(NamedTuple):
    fields: np.ndarray
    amplitudes: np.ndarray
    seconds: float
    model: str = ""


class Skipped(Exception):
    """Its text says why."""


def nmf(case: Case, n_causes: int, seed: int) -> Fit:
    """Real values with known causes lose their baseline. Others get the Kullback-Leibler loss."""
    rows, model = case.rows, NMF(n_causes, random_state=seed)
    if rows.shape[0] * rows.shape[1] <= _MANY_VALUES:
        model.set_params(max_iter=2000, tol=1e-7)
    if case.n_causes is None or sparse.issparse(rows) or not (rows % 1).any():
        model.set_params(solver="mu", beta_loss="kullback-leibler")
    else:
        rows = np.maximum(rows - np.median(rows, axis=0), 0)
    begun = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        amplitudes = model.fit_transform(rows)
    return Fit(model.components_, amplitudes, time.perf_counter() - begun, model.beta_loss)


def specialist(case: Case, python: str, restarts: int) -> Fit:
    """The case's own peer, under the interpreter `python`, on one thread."""
    command = [python, specialists.__file__, case.specialist, str(case.n_causes), str(restarts)]
    columns = case.columns or [f"gene{number}" for number in range(case.rows.shape[1])]
    with tempfile.TemporaryDirectory() as folder:
        sparse.save_npz(Path(folder, "rows.npz"), sparse.csr_matrix(case.rows))
        Path(folder, "columns.txt").write_text("\n".join(columns), "utf-8")
        env = os.environ | dict.fromkeys(_THREADS, "1")
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, errors="replace")
        if done.returncode == specialists.NOT_INSTALLED:
            raise Skipped(f"it is not installed for {python} (see --peer-python)")
        if done.returncode:
            last = done.stderr.strip().rpartition("\n")[2]
            raise Skipped(f"it failed with code {done.returncode}: {last}")
        with np.load(Path(folder, "found.npz")) as found:
            seconds = float(found["seconds"])
            return Fit(found["fields"], found["amplitudes"], seconds, f"{restarts} restarts")
