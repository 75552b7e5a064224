"""Telling from a table's first rows where its header, row names and numbers are."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from mca_mpi.data.files import some
from mca_mpi.data.options import MatrixOptions
from mca_mpi.data.tables.cells import TableError, is_not_finite, is_number, is_text
from mca_mpi.data.tables.identifiers import genome_columns, is_index, is_remark, names_rows
from mca_mpi.data.tables.number_header import could_be_index, numbers_are_header
from mca_mpi.data.tables.records import Record, cell_at, usual_width

_DASHES = re.compile(r"[-–—:]*")
_WITH_UNIT = re.compile(r"[-+−]?\d+(?:[.,]\d+\s?|\s)([^\d\s_.,]\S{0,5})")


@dataclass(frozen=True)
class Plan:
    first_line: int
    """Of the data."""
    width: int
    header: Record | None
    """With one cell a column."""
    numeric: list[int]
    blank: list[int]
    labels: list[int]
    """The columns that together name a row."""
    ignored: list[int]
    n_titles: int = 0
    warnings: list[str] = field(default_factory=list)

    def label(self, column: int) -> str:
        name = self.header.cells[column] if self.header and column < self.width else ""
        return f"column {column + 1}" + (f" ({name})" if name else "")

    def column_id(self, column: int) -> str:
        """What `--ignore-columns` calls it. A number would be taken for a heading first."""
        name = self.header.cells[column] if self.header else ""
        return name if name.isprintable() and name and "," not in name else str(column + 1)


def _holds_units(row: Record, numeric: list[int], missing: bool) -> bool:
    """Of the row below the header. Dashes beside a row's name are missing values."""
    cells = [cell_at(row, column) for column in numeric]
    if not all(is_text(cell) or _DASHES.fullmatch(cell) for cell in cells):
        return False
    if any(map(is_text, cells)):
        return True
    name = row.cells[0]
    unnamed = bool(_DASHES.fullmatch(name)) or "unit" in name.lower()
    return any(cells) and unnamed and not (missing and numeric[0] == 0)


def _find_header(
    records: list[Record],
    comments: list[Record],
    width: int,
    numeric: list[int],
    asked: bool | None,
    missing: bool,
    warnings: list[str],
) -> tuple[Record | None, int]:
    """The header, and the index of the first record of data."""

    def count(record: Record, test: Callable[[str], bool]) -> int:
        return sum(test(cell_at(record, column)) for column in numeric)

    def names_columns(record: Record) -> bool:
        shifted = len(record.cells) == width - 1
        texts = sum(map(is_text, record.cells)) if shifted else count(record, is_text)
        texts += texts and not record.cells[0] and numeric[0] == 0  # the heading of an index
        return len(record.cells) >= max(width - 1, min(width, 2)) and 2 * texts > len(numeric)

    def is_title(record: Record) -> bool:
        """Not even a damaged row of data."""
        filled = [cell for cell in record.cells if cell]
        valued = count(record, is_number) + count(record, is_not_finite)
        return not valued or (is_text(filled[0]) and len(filled) <= 2 < len(numeric))

    complete = (at for at, row in enumerate(records) if count(row, is_number) == len(numeric))
    first_complete = next(complete, len(records))
    found = [at for at in range(first_complete) if names_columns(records[at])]
    if found and asked is not False:
        # Of several, the last, unless it repeats itself or is bracketed, as a row of units is.
        def plain(at: int) -> bool:
            cells = [cell for cell in records[at].cells if cell]
            return len(set(cells)) == len(cells) and not cells[-1].startswith(
                ("(", "[", "--", ":-")
            )

        header, start = ([at for at in found if plain(at)] or found[:1])[-1], found[-1] + 1
        start += any(_holds_units(row, numeric, missing) for row in records[start : start + 1])
        levels = zip_longest(*(records[at].cells for at in found), fillvalue="")
        joined = [" ".join(filter(None, level)) for level in levels]
        if not plain(header) and len(set(joined)) == len(joined):  # as of pandas' MultiIndex
            return Record(records[found[-1]].line, joined), start
        return records[header], start
    start = next((at for at, row in enumerate(records) if not is_title(row)), 0)
    # numpy.savetxt and `biom convert` put the header in the last comment above the data.
    above = [row for row in comments if row.line < records[start].line and asked is not False][-1:]
    comment = next((row for row in above if len(row.cells) == width > 1), None)
    if comment and not all(map(is_text, comment.cells[1:])):
        if len(set(comment.cells)) == width:
            return comment, start
        comment = None
    if asked is None and numbers_are_header(records[start:], numeric, warnings):
        return records[start], start + 1
    return (records[start], start + 1) if asked and not comment else (comment, start)


def _aligned(header: Record, width: int, body: list[Record]) -> Record:
    """R's write.table gives the row names no heading."""
    cells = header.cells
    if len(cells) == width - 1 and cells[0] and could_be_index([cell_at(row, 0) for row in body]):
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
        cells = [cell for row in rows if (cell := cell_at(row, column))]
        if cells and 2 * sum(map(is_text, cells)) <= len(cells):
            columns.append(column)
    return columns


def _holds_row_names(cells: list[str], heading: str | None) -> bool:
    if 2 * sum(map(is_text, cells)) > len(cells) or heading == "":
        return True
    whole = [re.sub(r"[.,]00?$", "", cell) for cell in cells]  # pandas makes floats of them
    return bool(heading and names_rows(heading)) and could_be_index(whole)


def _has_one_unit(cells: list[str]) -> bool:
    units = {found and found[1] for found in map(_WITH_UNIT.fullmatch, cells)}
    return len(units) == 1 and None not in units


def _plan_columns(
    body: list[Record], width: int, header: Record | None, options: MatrixOptions, annotation: range
) -> Plan:
    """Which columns are numeric, blank or ignored, and which holds the row names."""
    names = header.cells if header else []
    data = [row for row in body if any(map(is_number, row.cells))] or body
    cells = [[cell_at(row, column) for row in data] for column in range(width)]
    unwanted = _asked_to_ignore(options.ignore_columns, names, width) | {*annotation}
    places = genome_columns(names) - unwanted - ({0} if any(map(is_text, cells[0])) else set())
    unwanted |= places
    remarks = (column for column, name in enumerate(names) if column and is_remark(name))
    unwanted |= {c for c in remarks if all(not cell or is_not_finite(cell) for cell in cells[c])}
    blank = [c for c in range(width) if c not in unwanted and not any(cells[c])]
    columns = [c for c in range(width) if c not in unwanted and any(cells[c])]
    labels = []
    if len(columns) > 1 and options.row_names is not False:
        first = columns[0]
        if options.row_names or _holds_row_names(cells[first], names[first] if names else None):
            labels.append(columns.pop(0))
    # One number is enough: a column is never dropped because some of its cells are mistyped.
    texts = {
        c for c in columns if any(map(is_text, cells[c])) and not any(map(is_number, cells[c]))
    }
    if names and options.row_names is None:  # row numbers that were once read as a column
        before = [c for c in columns if c < min(texts, default=0)]
        if all(is_index(names[c]) and cells[c][:2] in (["0", "1"], ["1", "2"]) for c in before):
            labels += before
    numeric = [column for column in columns if column not in {*texts, *labels}]
    if not numeric or (not names and len(texts) > len(numeric)):
        raise TableError(
            f"line {body[0].line} does not start a table of numbers "
            "(see --delimiter, --skip-rows and --ignore-columns)"
        )
    if labels and not options.row_names:
        labels += sorted(c for c in texts | places if labels[0] < c < numeric[0])
        if not any(is_text(cell) for c in labels for cell in cells[c]):  # names further right
            labels += sorted(c for c in texts - {*labels} if names and names_rows(names[c]))
    return Plan(body[0].line, width, header, numeric, blank, labels, sorted(unwanted | texts))


def make_plan(
    records: list[Record],
    comments: list[Record],
    options: MatrixOptions,
    missing: bool,
    annotation: range,
) -> Plan:
    """`records` are the first that are not blank, trimmed; `comments` lack their sign."""
    width = usual_width(record.cells for record in records)
    alike = [row for row in records if len(row.cells) == width and any(map(is_number, row.cells))]
    numeric = _numeric_columns(alike[1:] or alike, width)
    if not numeric:
        raise TableError("no row of numbers was found (see --delimiter and --skip-rows)")
    warnings: list[str] = []
    header, start = _find_header(
        records, comments, width, numeric, options.header, missing, warnings
    )
    body = records[start:]
    if not body:
        raise TableError("it has a header but no data")
    n_titles = start - (header is not None and header not in comments)
    if header in records and header != records[start - 1]:
        line = records[start - 1].line
        warnings.append(f"line {line}, below the header, has no numbers and is skipped")
    if header is not None:
        header = _aligned(header, width, body)
        width = len(header.cells)
    plan = _plan_columns(body, width, header, options, annotation)
    numeric, blank = plan.numeric, plan.blank
    for column in range(width) if not options.ignore_columns else ():
        if column not in numeric and _has_one_unit([cell_at(row, column) for row in body[:20]]):
            warnings.append(f"column {column + 1} is no data, as its numbers carry a unit")
    if missing:  # a column with no value so far is all missing, unless it only pads the table
        inner = [c for c in blank if (header.cells[c] if header else numeric[0] < c < numeric[-1])]
        numeric, blank = sorted(numeric + inner), [c for c in blank if c not in inner]
    return replace(plan, numeric=numeric, blank=blank, n_titles=n_titles, warnings=warnings)
