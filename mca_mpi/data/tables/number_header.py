"""Whether a first row of numbers names the columns, as 0, 1, 2, years or wavelengths do."""

import re
from itertools import pairwise

import numpy as np

from mca_mpi.data.files import some
from mca_mpi.data.tables.cells import TableError, is_integer, is_number, is_text, numbers
from mca_mpi.data.tables.identifiers import names_rows
from mca_mpi.data.tables.records import Record, cell_at


def _counts(cells: list[str]) -> bool:
    return not all(map(is_integer, cells)) or all(b - a == 1 for a, b in pairwise(map(int, cells)))


def could_be_index(cells: list[str]) -> bool:
    whole = all(is_integer(cell) or is_text(cell) for cell in cells)
    return whole and len(set(cells)) == len(cells)


def _evenly_spaced(cells: list[str]) -> bool:
    """Roughly, as rounded wavelengths or times are."""
    try:
        steps = [b - a for a, b in pairwise(float(cell.replace(",", ".")) for cell in cells)]
    except ValueError:
        return False
    return len(steps) > 1 and all(abs(step - steps[0]) < 0.2 * abs(steps[0]) for step in steps)


def _signs(names: list[str], cells: list[str]) -> tuple[bool, bool]:
    """Whether the first row alone is in order, and whether it lies far from the rows below."""
    marks = ".," if any("." in cell for cell in (*names, *cells)) else ","
    readings = (numbers([*names, *cells], mark).reshape(-1, len(names)) for mark in marks)
    values = max(readings, key=lambda reading: np.isfinite(reading).sum())
    if not np.isfinite(values[0]).all():
        return False, False
    with np.errstate(all="ignore"):
        ordered = np.abs(np.sign(np.diff(values)).sum(axis=1)) == len(names) - 1
        low, high = np.fmin.reduce(values[1:]), np.fmax.reduce(values[1:])
        far = np.maximum(values[0] - high, low - values[0]) > 2 * (high - low)
    in_order = len(names) > 2 and ordered[0] and ordered[1:].mean() < 0.4 / (len(names) - 1)
    return bool(in_order), bool(len(values) > 4 and len(names) > 1 and far.mean() > 0.7)


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _are_rounder(names: list[str], cells: list[str]) -> bool:
    """Whether all have so few decimals that a row of these cells would not, in a thousand."""
    decimals = [len(re.split("[.,]", cell + ".")[1].rstrip("0")) for cell in (*names, *cells)]
    n_as_round = sum(count <= max(decimals[: len(names)]) for count in decimals[len(names) :])
    return ((n_as_round + 1) / (len(cells) + 1)) ** len(names) < 1e-3


def numbers_are_header(rows: list[Record], numeric: list[int], warnings: list[str]) -> bool:
    """TableError, or on weaker evidence a warning, where it could be either."""
    if len(rows) < 2:
        return False
    first, rest = rows[0], rows[1:]
    corner, below = cell_at(first, 0), [cell_at(row, 0) for row in rest]
    columns = [column for column in numeric if column or is_number(corner)]
    names = [cell_at(first, column) for column in columns]
    filled = [cell for cell in first.cells if cell]
    from_zero = len(filled) > 2 and filled == list(map(str, range(len(filled))))
    if len(filled) == len(rest[0].cells) - 1 and could_be_index(below) and all(below):
        # A heading for every column but an index.
        counts = _counts(below) and (filled == ["0", "1"] or _evenly_spaced(filled))
        if from_zero or (not corner and (counts or 0 not in numeric)):
            return True
    if not names or len(set(names)) < len(names) or not all(map(is_number, names)):
        return False
    cells = [cell_at(row, column) for row in rest for column in columns]
    even = _evenly_spaced(names) and not _evenly_spaced(cells[: len(names)])
    whole, (ordered, far) = all(map(is_integer, names)), _signs(names, cells)
    in_order = ordered and len(names) > 5  # fewer are often so by chance
    over_decimals = whole and 2 * sum(map(is_integer, cells)) < len(cells)
    headed = is_text(corner) and names_rows(corner) and corner not in below
    years = whole and 1800 < int(names[0]) < 2200
    likely = even and (from_zero or years or len(names) >= 6)
    if (likely and over_decimals) or (headed and (whole or even or in_order or far)):
        return True
    if in_order and far and not is_number(corner):
        return True
    unclear = f"line {first.line} ({some(names, 3)}) may be column names or data"
    if (likely and (years or len(names) > 3)) or (in_order and far):
        raise TableError(f"{unclear}: give --header or --no-header")
    odd_corner = not _has_digit(corner) and all(map(_has_digit, below))
    signs = headed, in_order, far, ordered and odd_corner, _are_rounder(names, cells)
    if any(signs) or (even and (whole or len(names) > 3)):
        warnings.append(f"{unclear}, and is read as data: give --header if it is not")
    return False
