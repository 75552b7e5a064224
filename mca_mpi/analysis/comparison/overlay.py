"""The user's in-vivo shapes: a table of nx/ny points, or of bins and their counts."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mca_mpi.data.files import printable
from mca_mpi.data.matrices.matrix import open_matrix
from mca_mpi.data.options import DataOptions
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm

_POINTS = ("nx", "ny")
_BINS = ("nx_lo", "nx_hi", "ny_lo", "ny_hi", "count")
_WANTED = f"it needs the columns {', '.join(_POINTS)} for points, or {', '.join(_BINS)} for bins"
# No field has this many cycles: such a value is in other units, or was misread.
_LARGEST = 50
_SUMMARY_ROW = re.compile(r"\W*((grand |sub)?totals?|sum|mean|average|median|sd|std|sem)\W*", re.I)
# The table reader points to flags that `report` does not have.
_HINT = re.compile(r" \([^()]*--[a-z][^()]*\)")


@dataclass(frozen=True)
class Overlay:
    name: str
    places: np.ndarray
    """(n, 2): nx and ny of points. Or (n, 4): the low and high nx, then ny, of bins."""
    counts: np.ndarray | None = None
    """(n,), for bins."""
    warnings: tuple[str, ...] = ()

    @property
    def reach(self) -> float:
        """The largest nx or ny that is drawn."""
        return float((self.places if self.counts is None else self.places[self.counts > 0]).max())

    @property
    def description(self) -> str:
        if self.counts is None:
            return f"{len(self.places)} points from {self.name}"
        total = f"{self.counts.sum():g} counts in {len(self.counts)} bins"
        return f"{total} from {self.name}, darker for more"


def _key(name: str) -> str:
    """A column's name, whatever its case, its punctuation and any remark in brackets."""
    key = re.sub(r"[\W_]", "", re.sub(r"[(\[].*", "", name)).lower()
    return re.sub(r"(high|max)$", "hi", re.sub(r"(low|min)$", "lo", key)).removesuffix("s")


def _columns(path: Path, names: tuple[str, ...] | None, count: int) -> list[int]:
    if names is None:
        if count != 2:
            raise InputError(f"--overlay {path} has {count} unnamed columns: {_WANTED}")
        return [0, 1]
    keys = [_key(name) for name in names]
    for wanted in (_BINS, _POINTS):
        if all(keys.count(_key(name)) == 1 for name in wanted):
            return [keys.index(_key(name)) for name in wanted]
    found = printable(", ".join(names[:12]))
    raise InputError(f"--overlay {path} has the columns {found}: {_WANTED}, each once")


def read_overlay(path: Path) -> Overlay:
    """Read a text table, or a matrix file of two columns. Other columns are ignored."""
    try:
        with open_matrix(path, None, DataOptions(keep_totals=True), Comm()) as matrix:
            table = np.empty((matrix.shape[0], matrix.n_columns))
            if not table.size:
                raise InputError(f"{path} holds no rows")
            matrix.fill(range(len(table)), table)
    except InputError as error:
        raise InputError(f"--overlay: {_HINT.sub('', str(error))}") from error
    values = table[:, _columns(path, matrix.feature_names, table.shape[1])]
    warnings = [_HINT.sub("", text) for text in matrix.warnings]
    summaries = [i for i, row in enumerate(matrix.row_names or ()) if _SUMMARY_ROW.fullmatch(row)]
    if summaries:
        values = np.delete(values, summaries, axis=0)
        warnings.append(f"--overlay {path}: left out {len(summaries)} row(s) of totals or averages")
        if not len(values):
            raise InputError(f"--overlay {path} holds only totals or averages")
    places, counts = (values, None) if values.shape[1] == 2 else (values[:, :4], values[:, 4])
    faults = {
        "a negative value": (values < 0).any(axis=1),
        f"an nx or ny above {_LARGEST}; the unit is wavelengths": (places > _LARGEST).any(axis=1),
    }
    if counts is not None:
        empty = places[:, 1::2] <= places[:, ::2]
        faults["a bin whose upper edge is not above its lower"] = empty.any(axis=1)
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"--overlay {path}: data row {rows.argmax() + 1} has {fault}")
    if counts is not None and not counts.any():
        raise InputError(f"--overlay {path}: every count is 0")
    return Overlay(printable(path.name), places, counts, tuple(warnings))
