"""CSV and TSV files that keep numbers exact and text as text."""

import csv
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from pathlib import Path

from mca_mpi.store.files import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def _cell(value: object) -> object:
    if type(value) is float or value is None:
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    text = str(value)
    # Quotes alone do not stop a spreadsheet from evaluating a cell; a leading apostrophe does.
    if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r")):
        return "'" + text
    return text


def write_csv(path: Path, header: Sequence[object], rows: Iterable[Iterable[object]]) -> None:
    """Write a UTF-8 table whole or not at all, taking `rows` one at a time."""
    sign, others = ("\t", ";,\r") if Path(path).suffix.lower() == ".tsv" else (",", ";\t\r")
    with (
        replacing(Path(path)) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        # Text is quoted only where needed, which includes signs that other locales split at.
        plain = csv.writer(stream, delimiter=sign, lineterminator="\n")
        quoted = csv.writer(
            stream, delimiter=sign, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC
        )
        for part in ([header], rows):
            for row in part:
                cells = [_cell(value) for value in row]
                text = "".join(cell for cell in cells if isinstance(cell, str))
                (quoted if any(other in text for other in others) else plain).writerow(cells)
