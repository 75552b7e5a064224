"""A sheet of an .xlsx workbook, as the lines of a tab-separated table."""

import warnings
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from mca_mpi.data.files import reading, some
from mca_mpi.data.options import MatrixOptions
from mca_mpi.data.tables.cells import is_number
from mca_mpi.data.tables.read import Table, read_lines
from mca_mpi.errors import InputError


def is_workbook(path: Path) -> bool:
    """Of a zip archive."""
    with reading(path), zipfile.ZipFile(path) as archive:
        return "xl/workbook.xml" in archive.namelist()


def _text(value: object, mark: str) -> str:
    if isinstance(value, float):
        return repr(value).replace(".", mark)
    text = "" if value is None else " ".join(str(value).split())
    return '"' + text.replace('"', '""') + '"' if '"' in text else text


def cell_texts(rows: list[tuple[object, ...]]) -> list[list[str]]:
    return [["" if value is None else str(value) for value in row] for row in rows]


def read_sheets(path: Path, wanted: str | None) -> dict[str, list[tuple[object, ...]]]:
    """The rows of one sheet, or of all. A formula gives its stored value."""
    from openpyxl import load_workbook

    with (
        reading(path),
        path.open("rb") as stream,
        warnings.catch_warnings(action="ignore"),  # of styles and extensions
        closing(load_workbook(stream, read_only=True, data_only=True)) as book,
    ):
        titles = [sheet.title for sheet in book.worksheets]
        if wanted is not None and wanted not in titles:
            raise InputError(f"{path} has no sheet named {wanted!r}. It holds: {some(titles, 20)}")
        sheets = {}
        for title in [wanted] if wanted else titles:
            book[title].reset_dimensions()  # some programs state too small a size, which cuts it
            sheets[title] = list(book[title].values)
    return sheets


def read_sheet(
    path: Path, wanted: str | None, options: MatrixOptions, missing: bool | None
) -> Table:
    sheets = read_sheets(path, wanted)
    found = [
        title
        for title, rows in sheets.items()
        if any(is_number(str(value)) for row in rows for value in row)
    ]
    if len(found) > 1:
        raise InputError(
            f"{path} has numbers on several sheets: {some(found, 20)}. "
            f"Choose one, as in {path}:{found[0]}"
        )
    if not found:
        raise InputError(f"{path} holds no numbers. If it has formulas, open and save it first")
    rows = sheets[found[0]]
    typed = any(isinstance(value, float) for row in rows for value in row)
    mark, width = options.decimal or ("." if typed else None), max(map(len, rows))
    padded = ([*row, *[None] * (width - len(row))] for row in rows)
    lines = ["\t".join(_text(value, mark or ".") for value in row) + "\n" for row in padded]
    options = replace(options, delimiter="\t", decimal=mark)
    return read_lines(lines, f"{path}:{found[0]}", options, missing)
