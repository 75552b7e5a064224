"""What joint optimisation costs, and how time and memory grow with the rows."""

import tracemalloc
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from mca_mpi.bench.pca.experiment import Report, Subject, timed
from mca_mpi.estimators.pca import EMPCA

_DENSE_WIDTH, _SPARSE_WIDTH, _GROUP = 100, 2000, 10


def joint(
    subjects: Sequence[Subject], wanted: Sequence[int] | None, seed: int, repeats: int
) -> Report:
    """Five components by deflation, and jointly. The joint time includes its start by deflation."""

    def measure(rows: np.ndarray, k: int, nonneg: bool, jointly: bool) -> tuple[float, float]:
        model = EMPCA(5, k, nonneg, scale=True, random_state=seed, joint=jointly)
        seconds, _ = timed(lambda _: model.fit(rows), repeats)
        return float(model.explained_variance_.sum()), seconds

    table = []
    for subject in subjects:
        for k in subject.cardinalities(wanted or [200 if subject.is_wide else 30]):
            for nonneg in (True, False):
                first, second = (measure(subject.rows, k, nonneg, both) for both in (False, True))
                case = (subject.name, k, "non-negative" if nonneg else "any")
                table.append((*case, *first, *second, round(second[1] / first[1], 2)))
    header = ["data", "K", "signs", "deflation: variance", "seconds"]
    return Report([*header, "joint: variance", "seconds", "time ratio"], table)


def _dense_rows(count: int, rng: np.random.Generator) -> np.ndarray:
    """Noise, plus a common cause in the first few columns."""
    rows = rng.standard_normal((count, _DENSE_WIDTH))
    rows[:, :_GROUP] += rng.standard_normal((count, 1))
    return rows


def _sparse_rows(count: int, rng: np.random.Generator) -> sparse.csr_array:
    """Five counts a row, of which every tenth row has all in the first few columns."""
    columns = rng.integers(0, _SPARSE_WIDTH, (count, 5), dtype=np.int32)
    columns[::10] %= _GROUP
    starts = np.arange(0, columns.size + 1, 5, dtype=np.int32)
    rows = sparse.csr_array(
        (np.ones(columns.size), columns.ravel(), starts), (count, _SPARSE_WIDTH)
    )
    rows.sum_duplicates()
    return rows


def _cost(rows: np.ndarray | sparse.csr_array, seed: int, repeats: int) -> tuple[float, float]:
    """Seconds, and the peak megabytes that a fit allocates."""
    model = EMPCA(1, _GROUP, nonneg=True, random_state=seed)
    seconds, _ = timed(lambda _: model.fit(rows), repeats)
    tracemalloc.start()
    try:
        model.fit(rows)
        return seconds, tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def growth(counts: Sequence[int], seed: int, repeats: int) -> Report:
    table = []
    for name, make in (("dense", _dense_rows), ("sparse", _sparse_rows)):
        for count in counts:
            rows = make(count, np.random.default_rng(seed))
            arrays = (
                [rows] if isinstance(rows, np.ndarray) else [rows.data, rows.indices, rows.indptr]
            )
            held = round(sum(array.nbytes for array in arrays) / 1e6, 1)
            seconds, peak = _cost(rows, seed, repeats)
            table.append((name, *rows.shape, seconds, held, round(peak, 1)))
    return Report(["input", "N", "D", "seconds", "input MB", "peak further MB"], table)
