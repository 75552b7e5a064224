"""Telling from a table's first rows where its header, row names and numbers are."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from mca_mpi.data.files import some
from mca_mpi.data.options import MatrixOptions
from mca_mpi.data.tables.cells import is_integer, is_missing, is_number, is_text
from mca_mpi.data.tables.records import Record, usual_width

_INDEX_NAME = re.compile(
    r"|#|unnamed: 0|\.\.\.1|index|idx|row|row\.?names?|no\.?|nr\.?|id|\w+[ _.]id|sample|subject",
    re.IGNORECASE,
)


class TableError(ValueError):
    """What is wrong, and where in the file. The reader adds the file's name."""


@dataclass(frozen=True)
class Plan:
    first_line: int
    """Of the data."""
    width: int
    header: Record | None
    """With one cell a column."""
    numeric: list[int]
    blank: list[int]
    row_names: int | None
    ignored: list[int]
    n_titles: int
    warnings: list[str]

    def label(self, column: int) -> str:
        name = self.header.cells[column] if self.header and column < self.width else ""
        return f"column {column + 1}" + (f" ({name})" if name else "")


def _at(record: Record, column: int) -> str:
    return record.cells[column] if column < len(record.cells) else ""


def _steps(cells: list[str]) -> set[int]:
    """The differences between neighbours, if all are integers."""
    if not all(map(is_integer, cells)):
        return set()
    return {after - before for before, after in pairwise(map(int, cells))}


def _could_be_index(cells: list[str]) -> bool:
    whole = all(is_integer(cell) or is_text(cell) for cell in cells)
    return whole and len(set(cells)) == len(cells)


def _evenly_spaced(cells: list[str]) -> bool:
    """Roughly, as rounded wavelengths or times are."""
    try:
        steps = [b - a for a, b in pairwise(float(cell.replace(",", ".")) for cell in cells)]
    except ValueError:
        return False
    return len(steps) > 1 and all(abs(step - steps[0]) < 0.2 * abs(steps[0]) for step in steps)


def _numbers_are_header(rows: list[Record], numeric: list[int], warnings: list[str]) -> bool:
    """Whether a first row of numbers names the columns, as pandas' 0, 1, 2 or years do."""
    if len(rows) < 2:
        return False
    first, rest = rows[0], rows[1:]
    corner, below = _at(first, 0), [_at(row, 0) for row in rest]
    names = [_at(first, column) for column in numeric if column or is_number(corner)]
    filled = [cell for cell in first.cells if cell]
    from_zero = len(filled) > 2 and filled == list(map(str, range(len(filled))))
    if len(filled) == len(rest[0].cells) - 1 and _could_be_index(below) and all(below):
        # A heading for every column but an index.
        counts = _steps(below) <= {1} and (filled == ["0", "1"] or _evenly_spaced(filled))
        if from_zero or (not corner and (counts or 0 not in numeric)):
            return True
    if not _evenly_spaced(names) or _evenly_spaced([_at(rest[0], column) for column in numeric]):
        return False
    whole = all(map(is_integer, names))
    years = whole and 1800 < int(names[0]) < 2200
    cells = [_at(row, column) for row in rest for column in numeric]
    likely = from_zero or years or len(names) >= 6
    if likely and whole and 2 * sum(map(is_integer, cells)) < len(cells):
        return True
    doubt = f"line {first.line} ({some(names, 3)}) may be column names or data"
    if likely and (years or len(names) > 3):
        raise TableError(f"{doubt}: give --header or --no-header")
    if whole or len(names) > 3:
        warnings.append(f"{doubt}, and is read as data: give --header if it is not")
    return False


def _find_header(
    records: list[Record], width: int, numeric: list[int], asked: bool | None, warnings: list[str]
) -> tuple[Record | None, int]:
    """The header, and the index of the first record of data."""

    def count(record: Record, test: Callable[[str], bool]) -> int:
        return sum(test(_at(record, column)) for column in numeric)

    def names_columns(record: Record) -> bool:
        shifted = len(record.cells) == width - 1
        texts = sum(map(is_text, record.cells)) if shifted else count(record, is_text)
        return len(record.cells) >= max(width - 1, min(width, 2)) and 2 * texts > len(numeric)

    def is_title(record: Record) -> bool:
        """Not even a damaged row of data."""
        filled = [cell for cell in record.cells if cell]
        valued = count(record, is_number) + count(record, is_missing)
        return not valued or (is_text(filled[0]) and len(filled) <= 2 < len(numeric))

    complete = (at for at, row in enumerate(records) if count(row, is_number) == len(numeric))
    first_complete = next(complete, len(records))
    found = [at for at in range(first_complete) if names_columns(records[at])]
    if found and asked is not False:
        # Of several, the last, unless it repeats itself or is bracketed, as a row of units is.
        def plain(at: int) -> bool:
            cells = [cell for cell in records[at].cells if cell]
            return len(set(cells)) == len(cells) and not cells[-1].startswith(("(", "["))

        header, start = ([at for at in found if plain(at)] or found[:1])[-1], found[-1] + 1
        for units in records[start : start + 1]:
            dashes = count(units, lambda cell: cell in ("", "-"))
            start += dashes < len(numeric) == dashes + count(units, is_text)
        return records[header], start
    start = next((at for at, row in enumerate(records) if not is_title(row)), 0)
    if asked or (asked is None and _numbers_are_header(records[start:], numeric, warnings)):
        return records[start], start + 1
    return None, start


def _aligned(header: Record, width: int, body: list[Record]) -> Record:
    """R's write.table gives the row names no heading."""
    cells = header.cells
    if len(cells) == width - 1 and cells[0] and _could_be_index([_at(row, 0) for row in body]):
        cells = ["", *cells]
    elif len(cells) < width:
        raise TableError(
            f"line {header.line} names {len(cells)} columns, but line {body[0].line} has {width}: "
            "mend the header, or leave it out with --skip-rows"
        )
    return Record(header.line, cells)


def _asked_to_ignore(asked: tuple[str, ...], names: list[str], width: int) -> set[int]:
    columns = set()
    for item in asked:
        for name in [item] if item in names else map(str.strip, item.split(",")):
            if name and name in names:
                columns |= {column for column in range(len(names)) if names[column] == name}
            elif name.isdecimal() and 1 <= int(name) <= width:
                columns.add(int(name) - 1)
            else:
                known = f": {some(names, 10)}" if names else ", without names"
                raise TableError(f"--ignore-columns {name!r} is none of its {width} columns{known}")
    return columns


def _numeric_columns(rows: list[Record], width: int) -> list[int]:
    """Those in which numbers and missing values are not outnumbered by text."""
    columns = []
    for column in range(width):
        cells = [cell for row in rows if (cell := _at(row, column))]
        if cells and 2 * sum(map(is_text, cells)) <= len(cells):
            columns.append(column)
    return columns


def _commented_header(comments: list[Record], width: int, first_line: int) -> Record | None:
    """A header in the last comment above the data, as numpy.savetxt writes it."""
    for comment in [row for row in comments if row.line < first_line][-1:]:
        if len(comment.cells) == width > 1 and all(map(is_text, comment.cells[1:])):
            return comment
    return None


def _holds_row_names(cells: list[str], heading: str | None) -> bool:
    if 2 * sum(map(is_text, cells)) > len(cells) or heading == "":
        return True
    return bool(heading and _INDEX_NAME.fullmatch(heading)) and _could_be_index(cells)


def _roles(
    body: list[Record], width: int, names: list[str], options: MatrixOptions, warnings: list[str]
) -> tuple[list[int], list[int], int | None, list[int]]:
    """The numeric columns, the blank ones, that of the row names, and the ignored ones."""
    data = [row for row in body if any(map(is_number, row.cells))] or body
    cells = [[_at(row, column) for row in data] for column in range(width)]
    unwanted = _asked_to_ignore(options.ignore_columns, names, width)
    blank = [c for c in range(width) if c not in unwanted and not any(cells[c])]
    columns = [c for c in range(width) if c not in unwanted and any(cells[c])]
    row_names = None
    if len(columns) > 1 and options.row_names is not False:
        first = columns[0]
        if options.row_names or _holds_row_names(cells[first], names[first] if names else None):
            row_names = columns.pop(0)
        elif len(data) > 9 and _steps(cells[first]) == {1}:
            warnings.append(
                f"column {first + 1} counts the rows, and is read as data: "
                "give --row-names if it is not"
            )
    # One number is enough: a column is never dropped because some of its cells are mistyped.
    texts = {
        c for c in columns if any(map(is_text, cells[c])) and not any(map(is_number, cells[c]))
    }
    numeric = [column for column in columns if column not in texts]
    if not numeric or (not names and len(texts) > len(numeric)):
        raise TableError(
            f"line {body[0].line} does not start a table of numbers "
            "(see --delimiter, --skip-rows and --ignore-columns)"
        )
    return numeric, blank, row_names, sorted(unwanted | texts)


def make_plan(
    records: list[Record], comments: list[Record], options: MatrixOptions, missing: bool = False
) -> Plan:
    """`records` are the first that are not blank, trimmed; `comments` lack their sign."""
    width = usual_width(record.cells for record in records)
    alike = [row for row in records if len(row.cells) == width and any(map(is_number, row.cells))]
    numeric = _numeric_columns(alike[1:] or alike, width)
    if not numeric:
        raise TableError("no row of numbers was found (see --delimiter and --skip-rows)")
    warnings: list[str] = []
    header, start = _find_header(records, width, numeric, options.header, warnings)
    body = records[start:]
    if not body:
        raise TableError("it has a header but no data")
    n_titles = start - (header is not None)
    if header is None and options.header is not False:
        header = _commented_header(comments, width, body[0].line)
    elif header is not None and header != records[start - 1]:
        line = records[start - 1].line
        warnings.append(f"line {line}, below the header, has no numbers and is skipped")
    if header is not None:
        header = _aligned(header, width, body)
        width = len(header.cells)
    names = header.cells if header else []
    numeric, blank, row_names, ignored = _roles(body, width, names, options, warnings)
    if missing:  # a column with no value so far is one of holes, unless it only pads the table
        inner = [c for c in blank if (names[c] if names else numeric[0] < c < numeric[-1])]
        numeric, blank = sorted(numeric + inner), [c for c in blank if c not in inner]
    return Plan(body[0].line, width, header, numeric, blank, row_names, ignored, n_titles, warnings)
