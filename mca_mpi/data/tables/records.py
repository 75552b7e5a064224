"""From lines of text to rows of cells, and finding the delimiter that does it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from mca_mpi.data.tables.cells import SPREADSHEET_ERROR, TableError, is_number, is_text, numbers

_GEO_METADATA = r'"?(?i:!(?:series|sample|platform|dataset|subset|database)_|\^[a-z]+ = )'
# "#N/A" in the first column is a missing value, and no comment.
_COMMENT = re.compile(rf'\s*(?:(?!{SPREADSHEET_ERROR})#|"# |%[ %]|// |{_GEO_METADATA})')
_LATE_COMMENT = re.compile(r'(?<=\d)\s+# [^"]*$')


class Line(NamedTuple):
    number: int
    text: str


class Record(NamedTuple):
    line: int
    cells: list[str]


def cell_at(record: Record, column: int) -> str:
    return record.cells[column] if column < len(record.cells) else ""


def is_comment(text: str) -> bool:
    return bool(_COMMENT.match(text))


def is_numbered(text: str) -> bool:
    """Whether a line like `#1,2.5` could be a row named #1, as well as one commented out."""
    return bool(re.match(r"#\d+[,;\t|].*\d", text))


def split(lines: Iterable[Line], delimiter: str, strict: bool = False) -> Iterator[Record]:
    """The records of these lines, each with the line that it starts on. Cells keep their blanks."""
    begun: list[int] = []

    def texts() -> Iterator[str]:
        for number, text in lines:
            begun.append(number)
            if "# " in text:
                text = _LATE_COMMENT.sub("", text)
            text = text.rstrip(" \n\x1a").lstrip("\ufeff")
            yield (text.replace("\t", " ").strip() if delimiter == " " else text) + "\n"

    try:
        for cells in csv.reader(texts(), delimiter=delimiter, skipinitialspace=True, strict=strict):
            yield Record(begun[0], cells)
            begun.clear()
    except csv.Error as error:
        raise TableError(f"line {begun[0]}: a quote is not closed properly ({error})") from None


def trimmed(cells: list[str]) -> list[str]:
    """Without blanks around cells, and without empty cells at the end."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def usual_width(rows: Iterable[list[str]]) -> int:
    """The most common length among rows that hold a number; 0 if none does."""
    widths = Counter(len(cells) for cells in rows if any(map(is_number, cells)))
    return max(widths, key=lambda width: (widths[width] * width, width), default=0)


def _fit(lines: list[Line], delimiter: str) -> tuple[int, int]:
    """How many characters this delimiter turns into numbers, and how many cells into text."""
    try:
        rows = [trimmed(record.cells) for record in split(lines, delimiter)]
    except TableError:
        return 0, 0
    rows = [cells for cells in rows if any(map(is_number, cells))]
    if usual_width(rows) < 2:
        return 0, 0
    cells = [cell for row in rows if len(row) > 1 for cell in row]
    meant = list(filter(is_number, cells))
    readable = np.isfinite(numbers(meant, ".")) | np.isfinite(numbers(meant, ","))
    return sum(map(len, compress(meant, readable))), sum(map(is_text, cells))


def find_delimiter(lines: list[Line]) -> str:
    """The delimiter that yields the most numbers. A space stands for any run of blanks."""
    present = [sign for sign in "\t;|, " if any(sign in line.text for line in lines)]
    fits = {sign: _fit(lines, sign) for sign in present}
    digits, texts = fits.pop(" ", (0, 0))
    best = max(fits, key=lambda sign: fits[sign][0], default=",")
    best_digits, best_texts = fits.get(best, (0, 0))
    # Blanks also occur inside names such as "Sample 1", so they must be better on both counts.
    if digits > best_digits and (texts < best_texts or not best_digits):
        return " "
    return best
