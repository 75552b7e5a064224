"""What one cell holds."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

SPREADSHEET_ERROR = r"#(?:N/A|NV|NA\b|[A-ZÄÖÜ/0¡]+[!?]|#{3,}\s*[,;\t]\s*[-\d#])"
_NOT_FINITE = re.compile(
    r"[-+]?(?:nan|inf|infinity|∞|1\.#\w+)|na|n/a|n\.a\.|<na>|null|none|missing|[-–—.?]|--|"
    r"#n/a|#nv|#na|#\S+[!?]|#{3,}",
    re.IGNORECASE,
)
_INFINITE = re.compile(r"inf|∞", re.IGNORECASE)
MISSING_HINT = ". To treat such values as unobserved, add --missing"
_TRUTH_VALUES = {"true": "1", "false": "0"}
_BLANKS = " \t\n\f\r\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
# These three have a pattern for each decimal mark.
_SEPARATOR = {".": re.compile(f"[,'’{_BLANKS}]"), ",": re.compile(f"[.'’{_BLANKS}]")}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:{separator.pattern}\d{{3}})+(?:[{mark}]\d*)?")
    for mark, separator in _SEPARATOR.items()
}
_PLAIN = {
    mark: re.compile(rf"[-+]?(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?") for mark in ".,"
}
# Generous on purpose: "5%" must stop the reader, not make its column count as text.
_NUMBER_LIKE = re.compile(
    r"[-+−(<>~$€£' ]*[.,]?\d[\d.,'’\s]*(?:(?<=[\d.,])[eEdD][-+−]?\d+)?[-%)$€£\s]*"
)
_DATE = re.compile(r"\d{1,2}\.\d{1,2}\.\d{2}(?:\d\d)?")
_INTEGER = re.compile(r"[-+]?\d{1,18}")
_UNCLEAR = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


class TableError(ValueError):
    """What is wrong, and where in the file. The reader adds the file's name."""


def is_not_finite(cell: str) -> bool:
    """Whether a cell spells out a missing or infinite value."""
    return bool(_NOT_FINITE.fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or spells out a missing value."""
    return not cell or (is_not_finite(cell) and not _INFINITE.search(cell))


def is_number(cell: str) -> bool:
    """Whether a cell is meant as a number, readable or not."""
    if _NUMBER_LIKE.fullmatch(cell):
        return not _DATE.fullmatch(cell) and not re.search(r"[.,]\s|\s\d{1,2}\b|,$", cell)
    return cell.lower() in ("true", "false")


def is_text(cell: str) -> bool:
    return bool(cell) and not is_number(cell) and not is_not_finite(cell)


def is_integer(cell: str) -> bool:
    return bool(_INTEGER.fullmatch(cell))


def _number(cell: str, mark: str) -> float:
    """A number in any of its spellings, or else NaN."""
    if not _PLAIN[mark].fullmatch(cell):
        if not cell.isascii():
            cell = re.sub(r"\d", lambda digit: str(int(digit[0])), cell).replace("−", "-")
        cell = cell.casefold().replace("d", "e")  # Fortran's exponent
        cell = _TRUTH_VALUES.get(cell, cell)
        if _GROUPED[mark].fullmatch(cell):
            cell = _SEPARATOR[mark].sub("", cell)
        if not _PLAIN[mark].fullmatch(cell):
            return np.nan
    return float(cell.replace(mark, "."))


def numbers(cells: list[str], mark: str) -> np.ndarray:
    """Trimmed cells as float64, correctly rounded. One that is no such number is not finite."""
    # With no other signs, `float` takes just what `_number` takes, and is quicker.
    if re.fullmatch(f"[-+0-9eE{mark}]*", "".join(cells)):
        with suppress(ValueError):
            return np.array([cell.replace(mark, ".") or "nan" for cell in cells], float)
    return np.array([_number(cell, mark) for cell in cells], float)


def fault(cell: str, mark: str) -> str:
    """Why `numbers` could not read a cell."""
    if not cell or is_not_finite(cell):
        return f"{cell!r} is a missing or infinite value" if cell else "the value is missing"
    if is_number(cell) and ".,".strip(mark) in cell:
        name = "point" if mark == "." else "comma"
        return f"{cell!r} is not a number with a decimal {name} (see --decimal)"
    return f"{cell[:40]!r} is {'too large' if np.isinf(numbers([cell], mark)) else 'not a number'}"


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The mark that these cells use; None if they use none. TableError if it could be either."""
    votes, unclear, small, large = {".": 0, ",": 0}, "", False, False
    for cell in filter(is_number, cells):
        marks = re.findall("[.,]", cell)
        if not marks:
            small, large = small or len(cell) <= 3, large or len(cell.lstrip("-")) > 3
        elif _UNCLEAR.fullmatch(cell):
            unclear = max(unclear, cell, key=lambda text: ("," in text, bool(text)))
        elif marks.count(marks[-1]) == 1:
            votes[marks[-1]] += 1
        else:  # 1,234,567
            votes["." if marks[-1] == "," else ","] += 1
    if any(votes.values()):
        return max(votes, key=lambda mark: votes[mark])
    if not unclear:
        return None
    mark = "," if "," in unclear else "."
    # Semicolons go with decimal commas, and so with points between thousands.
    usual = (mark == ",") == (delimiter == ";")
    if usual or large or (mark == "." and not small):
        return mark
    raise TableError(
        f"{unclear!r} may have decimals or thousands: give --decimal point or --decimal comma"
    )
