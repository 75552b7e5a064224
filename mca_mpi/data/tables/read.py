"""Reading a table in one pass."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mca_mpi.data.dataset import Notes
from mca_mpi.data.files import counted, reading, refuse_by_kind, some
from mca_mpi.data.limits import shape_text
from mca_mpi.data.options import DELIMITERS, MatrixOptions
from mca_mpi.data.tables import records
from mca_mpi.data.tables.body import Body
from mca_mpi.data.tables.cells import TableError, decimal_mark, is_missing, is_number
from mca_mpi.data.tables.identifiers import likely_identifiers, naming_columns
from mca_mpi.data.tables.plan import Plan, make_plan
from mca_mpi.data.tables.records import Line, Record, is_comment, is_numbered, split, trimmed
from mca_mpi.data.tables.totals import TOTAL, summary_rows
from mca_mpi.data.text import open_text
from mca_mpi.errors import InputError

_SAMPLE_LINES = 300
_SAMPLE_CHARACTERS = 200_000
_LEAST_SAMPLE_LINES = 8
_GCT_VERSION = re.compile(r'\s*"?#1\.[23]\W*')


class Table(NamedTuple):
    name: str
    values: np.ndarray
    """(N, D) in float64: finite, or NaN where missing values are allowed."""
    notes: Notes


class _Top(NamedTuple):
    """A table's first lines, and what a GCT file says of it above them."""

    lines: list[Line]
    annotation: range = range(0)
    """The columns that are no data."""
    shape: tuple[int, int] | None = None


def _sample(lines: Iterator[Line]) -> list[Line]:
    sample, n_lines, n_characters = [], 0, 0
    for line in lines:
        sample.append(line)
        if line.text.strip() and not is_comment(line.text):
            n_lines, n_characters = n_lines + 1, n_characters + len(line.text)
        enough = n_characters > _SAMPLE_CHARACTERS and n_lines >= _LEAST_SAMPLE_LINES
        if enough or n_lines >= _SAMPLE_LINES:
            break
    return sample


def _top(rest: Iterator[Line]) -> _Top:
    """GCT 1.2 and 1.3 say in two lines which rows and columns are annotation."""
    sample = _sample(rest)
    filled = [line for line in sample if re.search(r"\w", line.text)]
    versions = [at for at, line in enumerate(filled[:10]) if _GCT_VERSION.fullmatch(line.text)]
    lines = filled[versions[0] + 1 :] if versions else []
    sizes = re.findall(r"\w+", lines[0].text) if len(lines) > 2 else []
    if len(sizes) not in (2, 4) or not all(map(str.isdecimal, sizes)):
        return _Top(sample)
    n_rows, n_columns, beside, above = map(int, sizes if len(sizes) == 4 else [*sizes, "1", "0"])
    lines += islice(rest, above)
    return _Top([lines[1], *lines[2 + above :]], range(1, 1 + beside), (n_rows, n_columns))


def _records(lines: Iterable[Line], delimiter: str) -> list[Record]:
    found = (Record(line, trimmed(cells)) for line, cells in split(lines, delimiter))
    return [record for record in found if record.cells]


def _padded_records(lines: list[Line], delimiter: str) -> list[Record]:
    """As `_records`, but the empty cells that end a row of data count toward its length."""
    raw = dict(split(lines, delimiter))
    rows = _records(lines, delimiter)
    usual = records.usual_width(list(map(str.strip, cells)) for cells in raw.values())
    full = [row for row in rows if len(raw[row.line]) == usual]
    width = max((len(row.cells) for row in full), default=0)
    for row in full:
        if any(is_number(cell) or (cell and is_missing(cell)) for cell in row.cells):
            row.cells.extend([""] * (width - len(row.cells)))
    return rows


def _start(top: _Top, options: MatrixOptions, missing: bool | None) -> Body:
    """Settle the table's form from its first lines."""
    sample = top.lines
    plain = [line for line in sample if not is_comment(line.text)]
    # Among rows that start with a number, `#1,2.5` was commented out. Otherwise #1 is a name.
    numbered = not any(re.match(r"[-+\d.]+[,;\t|]", line.text) for line in plain)
    if numbered:
        plain = [line for line in sample if not is_comment(line.text) or is_numbered(line.text)]
    if plain and re.fullmatch(r'"?sep=."?\s*', plain[0].text):  # Excel's own hint
        plain = plain[1:]
    is_geo = any(line.text.lower().startswith("!series_") for line in sample[:1])
    if is_geo and sum(bool(line.text.strip()) for line in plain) < 2:
        raise TableError("this GEO series has no table: its data is in its supplementary files")
    if not any(line.text.strip() for line in plain):
        raise TableError("it holds no data")
    delimiter = options.delimiter or records.find_delimiter(plain)
    comments = [
        record
        for number, text in sample
        if number < plain[-1].number and is_comment(text)
        for record in _records([Line(number, text.lstrip("#% "))], delimiter)
    ]
    rows = (_padded_records if missing else _records)(plain, delimiter)
    plan = make_plan(rows, comments, options, bool(missing), top.annotation)
    cells = (
        row.cells[column]
        for row in rows
        for column in plan.numeric
        if row.line >= plan.first_line and column < len(row.cells)
    )
    mark = options.decimal or decimal_mark(cells, delimiter)
    return Body(plan, delimiter, mark, numbered and plan.labels[:1] == [0], missing)


def _column_warnings(plan: Plan, values: np.ndarray, options: MatrixOptions) -> Iterator[str]:
    headings = [plan.header.cells[column] for column in plan.numeric] if plan.header else []
    found = {plan.numeric[at]: why for at, why in likely_identifiers(values, headings).items()}
    if options.row_names is False:
        found.pop(0, None)
    if found:
        reasons = "; ".join(f"{plan.label(column)} {why}" for column, why in found.items())
        remedy = f"--ignore-columns {shlex.quote(','.join(map(plan.column_id, found)))}"
        remedy = "--row-names, or else --no-row-names" if list(found) == [0] else remedy
        kinds = "an identifier, a label or a coordinate"
        yield f"{reasons}. That is read as data: if it is {kinds}, give {remedy}"


def _table(body: Body, values: np.ndarray, path: str, options: MatrixOptions) -> Table:
    """Named, without its totals, and with an account of how it was read."""
    plan, warnings = body.plan, list(body.plan.warnings)
    headings = plan.header.cells if plan.header else []
    corner = [headings[column] if headings else "" for column in plan.labels]
    used = naming_columns(body.labels, corner) if body.labels else range(0)
    rows = [" ".join(filter(None, map(labels.__getitem__, used))) for labels in body.labels]
    columns = [headings[column] or f"column {column + 1}" for column in plan.numeric if headings]
    left_out = []
    for axis, names in enumerate(() if options.keep_totals else (rows, columns)):
        for at in reversed(found := summary_rows(values.T if axis else values, names, not axis)):
            left_out.append(names.pop(at) or "a sum without a name")
            if axis:
                del plan.numeric[at]
        values = np.delete(values, found, axis) if found else values
    signs = {sign: name for name, sign in DELIMITERS.items()}
    parts = [
        f"{counted(len(values), 'row')}, {counted(len(plan.numeric), 'column')}",
        f"{signs.get(body.delimiter, repr(body.delimiter))}-separated"
        + ", decimal commas" * (body.mark == ","),
        f"header on line {plan.header.line}" if plan.header else "no header",
    ]
    if labels := plan.labels[used.start : used.stop]:
        parts.append(f"row names from {' and '.join(map(plan.label, labels))}")
    unused = sorted({*plan.ignored, *plan.labels} - {*labels})
    if ignored := [*map(plan.label, unused), *(f"empty {plan.label(it)}" for it in plan.blank)]:
        parts.append(f"ignored {some(ignored)}")
    if left_out:
        parts.append(f"left out {some(left_out[::-1])} (--keep-totals keeps them)")
    notes = [record for record in body.pending if any(record.cells)]
    padding = Counter({"blank row": len(body.pending) - len(notes)})
    skipped = {"title row": plan.n_titles, **(body.skipped + padding), "footnote": len(notes)}
    if any(skipped.values()):
        parts.append("skipped " + ", ".join(counted(n, kind) for kind, n in skipped.items() if n))
    if lines := some(list(map(str, body.empty_lines))):
        warnings.append(f"line(s) {lines} hold no number, and are read as rows of missing values")
    if notes:
        warnings.append(f"line {notes[0].line} has no numbers, and is taken for a footnote")
    if rows and TOTAL.fullmatch(rows[-1]) and not options.keep_totals:
        warnings.append(
            f"the last row, {rows[-1]!r}, does not sum up the others, and is read as data"
        )
    about = Notes(
        row_names=tuple(rows) or None,
        feature_names=tuple(columns) or None,
        summary=" ".join("; ".join(parts).split()),
        warnings=tuple(f"{path}: {it}" for it in warnings),
        column_warnings=tuple(f"{path}: {it}" for it in _column_warnings(plan, values, options)),
        column_ids=tuple(map(plan.column_id, plan.numeric)),
    )
    return Table(path, values, about)


def read_lines(
    texts: Iterable[str], name: str, options: MatrixOptions, missing: bool | None
) -> Table:
    try:
        lines = islice(map(Line._make, enumerate(texts, 1)), options.skip_rows, None)
        top = _top(lines)
        if top.shape is not None:
            options = replace(options, header=True, row_names=True)
        body = _start(top, options, missing)
        rest = split(body.without_comments(chain(top.lines, lines)), body.delimiter, True)
        try:
            for record in rest:
                body.add(record)
        finally:  # a bad cell comes before a fault further down
            body.parse()
    except TableError as error:
        raise InputError(f"{name}: {error}") from None
    except UnicodeError as error:
        raise InputError(f"{name} is not in the encoding it was read with: {error}") from None
    if not body.values:
        raise InputError(f"{name}: it holds no data")
    values = np.frombuffer(body.values).reshape(-1, len(body.plan.numeric))
    if top.shape and top.shape != values.shape and not options.ignore_columns:
        found, stated = shape_text(values.shape), shape_text(top.shape)
        body.plan.warnings.append(f"it has {found} values, but its top says {stated}")
    return _table(body, values, name, options)


def read_table(path: Path, options: MatrixOptions, missing: bool | None) -> Table:
    """`read_lines` of a text file."""
    misnamed = False
    try:
        with reading(path), open_text(path, options.encoding) as stream:
            misnamed = path.suffix.lower() == ".xls"
            return read_lines(stream, str(path), options, missing)
    except InputError:
        if not misnamed:
            refuse_by_kind(path)
        raise
