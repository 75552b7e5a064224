"""Signs that a few values or columns are not data. Each function gives a warning, or None.

No verdict depends on how the ranks share the rows.
"""

import math
from collections.abc import Sequence

import numpy as np

from mca_mpi.data.dataset import Dataset
from mca_mpi.data.files import printable, some
from mca_mpi.data.rows import agreeing, dense
from mca_mpi.parallel import Comm

_NEARLY_ALL = 0.95
_EMPTY_OCTAVES = 3
_SAMPLE_ROWS, _SAMPLE_VALUES = 500, 1 << 22


def labelled(kind: str, index: int, names: Sequence[str] | None, first: int = 0) -> str:
    """Counted from 1. `names` begin at `first`."""
    return f"{kind} {index + 1}" + (f" ({printable(names[index - first])})" if names else "")


def dominant_columns(variances: np.ndarray, names: Sequence[str] | None, remedy: str) -> str | None:
    """One column with nearly all the variance, or two or three, as a start and an end have."""
    order = np.argsort(-variances, kind="stable")
    ranked, width = variances[order], len(variances)
    for count in range(1, min(3, width // 2) + 1) if ranked[1:].any() else ():
        share = ranked[:count].sum() / ranked.sum()
        if (
            share > _NEARLY_ALL
            and ranked[count - 1] > (50 if count > 1 or width < 3 else 1) * ranked[count]
        ):
            listed = some([labelled("column", column, names) for column in sorted(order[:count])])
            return (
                f"{share:.2%} of the variance lies in {listed} (counting the data from 1), so "
                "the result shows little else. "
                "Leave out an identifier or a coordinate with --ignore-columns. "
                f"If only the units differ, {remedy}"
            )
    return None


def outlier(data: Dataset, comm: Comm) -> str | None:
    """Collective. Up to a tenth of the rows, whose peaks a wide gap parts from all the others'."""
    peaks = data.known(comm).peaks.astype(float)
    octaves = np.frexp(peaks[peaks > 0])[1] + 1074
    counts = comm.allreduce(np.bincount(octaves, minlength=2100))
    used, above = np.flatnonzero(counts), counts.sum() - np.cumsum(counts)
    gaps = used[:-1][(np.diff(used) > _EMPTY_OCTAVES) & (10 * above[used[:-1]] <= counts.sum())]
    if not len(gaps):
        return None
    mine = 0.0, ""
    row = int(peaks.argmax()) if len(peaks) else 0
    with agreeing(data.rows, comm):
        highest = dense(data.rows[row : row + 1])
    for values in highest:
        column = int(np.nan_to_num(np.abs(values)).argmax())
        value, names = values[column], data.description.feature_names
        if data.description.layout.on_off and column >= len(values) // 2:
            value, column = -float(value), column - len(values) // 2
        place = labelled("row", data.start + row, data.row_names, data.start)
        mine = peaks[row], f"{value:g} in {place}, {labelled('column', column, names)}"
    worst = max(comm.allgather(mine), key=lambda found: found[0])[1]
    usual = max(comm.allgather(peaks[peaks < math.ldexp(1, int(gaps[0]) - 1074)].max(initial=0)))
    more = f", and {above[gaps[0]] - 1:,} more row(s) hold such values" * int(above[gaps[0]] > 1)
    return (
        f"the value {worst} (counting the data from 1) is an outlier{more}: the other rows "
        f"stay within ±{usual:.3g}. Correct it, or leave out its row"
    )


def unfilled_end(data: Dataset, name: str, comm: Comm) -> str | None:
    """Collective. An array that was made at its full size, and filled only in part."""
    is_filled = data.known(comm).peaks > 0
    last = data.start + len(is_filled) - is_filled[::-1].argmax() if is_filled.any() else 0
    counts, ends = zip(*comm.allgather((int(is_filled.sum()), last)), strict=True)
    end, n_zero = int(max(ends)), data.n_total - int(max(ends))
    if not end or n_zero < 2 or ((end - sum(counts) + 1) / (end + 1)) ** n_zero > 1e-6:
        return None
    return (
        f"{name}: the last {n_zero:,} of {data.n_total:,} rows are all zero, as if they had never "
        "been written. If so, write the file again, or cut them off"
    )


def _likeness(values: np.ndarray, lag: int) -> float:
    """The correlation of centred columns that lie `lag` apart."""
    left, right = values[:, :-lag], values[:, lag:]
    return float((left * right).sum() / (np.linalg.norm(left) * np.linalg.norm(right) or np.inf))


def extra_column(data: Dataset, comm: Comm) -> tuple[int, int] | None:
    """Collective. An end column without which the rows are square pictures, and their side."""
    width = data.rows.shape[1]
    side = math.isqrt(width - 1)
    count = min(data.n_total, _SAMPLE_ROWS, _SAMPLE_VALUES // width)
    if side < 4 or side * side != width - 1 or count < 10:
        return None
    index = np.arange(count) * data.n_total // count - data.start
    with agreeing(data.rows, comm):
        mine = dense(data.rows[index[(index >= 0) & (index < data.rows.shape[0])]])
    parts = comm.allgather(mine)
    sample = np.nan_to_num(np.concatenate(parts).astype(np.float64))
    levels = 1 + np.count_nonzero(np.diff(np.sort(sample, axis=0), axis=0), axis=0)
    centred = sample - sample.mean(axis=0)
    centred /= np.abs(centred).max(axis=0, initial=1e-300)
    ties = {0: _likeness(centred[:, :2], 1), width - 1: _likeness(centred[:, -2:], 1)}
    # A pixel is like the one below it, a whole side further on. A spectrum has no such echo.
    nearer = min(_likeness(centred, lag) for lag in (side // 2, side - 1))
    are_pictures = _likeness(centred, side) > nearer + 0.1
    ends = sorted((end for end in ties if levels[end] > 1), key=lambda end: abs(ties[end]))
    whole = [end for end in ends if (sample[:, end] % 1 == 0).all()]
    labels = [end for end in whole if 2 * levels[end] < levels[1:-1].min()]
    found = labels or (whole or ends) * are_pictures
    return (found[0], side) if found else None
