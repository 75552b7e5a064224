"""What one cell holds."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress

SPREADSHEET_ERROR = r"#(?:N/A|NV|NA\b|[A-ZÄÖÜ/0¡]+[!?]|#{3,}\s*[,;\t]\s*[-\d#])"
_MISSING = re.compile(
    r"[-+]?(?:nan|inf|infinity|∞|1\.#\w+)|na|n/a|n\.a\.|<na>|null|none|missing|[-–—.?]|--|"
    r"#n/a|#nv|#na|#\S+[!?]|#{3,}",
    re.IGNORECASE,
)
_TRUTHS = {"true": 1.0, "false": 0.0}
# Generous on purpose: "5%" must stop the reader, not make its column count as text.
_NUMBER_LIKE = re.compile(
    r"[-+−(<>~$€£' ]*[.,]?\d[\d.,'’\s]*(?:(?<=[\d.,])[eEdD][-+−]?\d+)?[-%)$€£\s]*"
)
_DATE = re.compile(r"\d{1,2}\.\d{1,2}\.\d{2}(?:\d\d)?")
_INTEGER = re.compile(r"[-+]?\d{1,18}")
_UNCLEAR = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}'’\s]\d{{3}})+(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    """Whether a cell spells out a missing or infinite value."""
    return bool(_MISSING.fullmatch(cell))


def is_number(cell: str) -> bool:
    """Whether a cell is meant as a number, readable or not."""
    if _NUMBER_LIKE.fullmatch(cell):
        return not _DATE.fullmatch(cell) and not re.search(r"[.,]\s|\s\d{1,2}\b|,$", cell)
    return cell.lower() in _TRUTHS


def is_text(cell: str) -> bool:
    return bool(cell) and not is_number(cell) and not is_missing(cell)


def is_integer(cell: str) -> bool:
    return bool(_INTEGER.fullmatch(cell))


def parse(cell: str, mark: str) -> float:
    """A finite number with this decimal mark, or a ValueError that says what the cell is."""
    text = cell.strip().replace("−", "-")
    if not text:
        raise ValueError("the value is missing")
    if is_missing(text):
        raise ValueError(f"{cell!r} is a missing or infinite value")
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^-\d{mark}]", "", text)
    if is_number(text) and ("," if mark == "." else ".") in text:
        name = "point" if mark == "." else "comma"
        raise ValueError(f"{cell!r} is not a number with a decimal {name} (see --decimal)")
    try:
        value = float(re.sub("[dD]", "e", text).replace(",", ".").replace("_", "?"))
    except ValueError:
        raise ValueError(f"{cell[:40]!r} is not a number") from None
    if not math.isfinite(value):
        raise ValueError(f"{cell!r} is too large")
    return value


def is_readable(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    for mark in ".," if is_number(cell) else "":
        with suppress(ValueError):
            return math.isfinite(parse(cell, mark))
    return False


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The mark that these cells use; None if they use none. ValueError if it could be either."""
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
    raise ValueError(
        f"{unclear!r} may have decimals or thousands: give --decimal point or --decimal comma"
    )
