"""The rows of a table whose form is settled, from cells to values."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np

from mca_mpi.data.files import counted
from mca_mpi.data.tables.cells import (
    MISSING_HINT,
    TableError,
    decimal_mark,
    fault,
    is_missing,
    is_number,
    is_text,
    numbers,
)
from mca_mpi.data.tables.plan import Plan
from mca_mpi.data.tables.records import Line, Record, cell_at, is_comment, is_numbered, trimmed

_BATCH_CELLS = 1 << 16


class Body:
    """Collects the rows of data."""

    def __init__(
        self, plan: Plan, delimiter: str, mark: str | None, numbered: bool, missing: bool | None
    ) -> None:
        self.plan, self.delimiter, self.mark, self.numbered = plan, delimiter, mark, numbered
        self.missing, self.values = missing, array("d")
        self.labels: list[tuple[str, ...]] = []
        self.pending: list[Record] = []
        """Since the last row of data: footnotes and padding, unless more data follows. Then they
        are faults, or rows whose values are all missing."""
        self.empty_lines: list[int] = []
        """Of the rows of data whose values are all missing."""
        self.skipped: Counter[str] = Counter()
        self._cells: list[str] = []
        self._lines: list[int] = []
        self._header = plan.header and list(filter(None, plan.header.cells))

    def without_comments(self, lines: Iterable[Line]) -> Iterator[Line]:
        for line in lines:
            if is_comment(line.text) and not (self.numbered and is_numbered(line.text)):
                self.skipped["comment"] += (
                    not self.plan.header or line.number != self.plan.header.line
                )
            elif line.number >= self.plan.first_line:
                yield line

    def add(self, record: Record) -> None:
        record = Record(record.line, list(map(str.strip, record.cells)))
        if not self._passed_over(record):
            for row in (*self.pending, record):
                self._take(row)
            self.pending.clear()
        if len(self._cells) >= _BATCH_CELLS:
            self.parse()

    def _passed_over(self, record: Record) -> bool:
        filled = list(filter(None, record.cells))
        may_be_data = self.missing and not self.plan.labels
        if not filled and may_be_data and len(record.cells) > self.plan.numeric[-1]:
            self.pending.append(record)
        elif not filled:
            self.skipped["blank row"] += 1
        elif filled == self._header and is_text(filled[-1]):
            self.skipped["repeated header"] += 1
        elif (self.values or self._cells) and len(self.plan.numeric) > 1 and self._is_note(filled):
            self.pending.append(record)
        else:
            return False
        return True

    def _is_note(self, filled: list[str]) -> bool:
        words = self.delimiter == " " and not any(map(is_number, filled))
        return (len(filled) == 1 or (words and is_text(filled[-1]))) and is_text(filled[0])

    def _take(self, record: Record) -> None:
        plan, cells = self.plan, record.cells
        if any(cells[plan.width :]) or len(cells) <= plan.numeric[-1]:
            raise TableError(
                f"line {record.line} has {counted(len(trimmed(cells)), 'cell')}, where the other "
                f"rows have {plan.width}"
            )
        for column in plan.blank:
            if column < len(cells) and cells[column]:
                raise TableError(
                    f"line {record.line}, {plan.label(column)}: the rows above have no value here"
                )
        self._cells += map(cells.__getitem__, plan.numeric)
        self._lines.append(record.line)
        if plan.labels:
            self.labels.append(tuple(cell_at(record, column) for column in plan.labels))

    def parse(self) -> None:
        """Turn the cells that have come since the last call into values."""
        cells = self._cells
        if self.missing:
            absent = set(filter(is_missing, set(cells)))
            cells = ["" if cell in absent else cell for cell in cells]
        if self.mark is None and re.search("[.,]", "".join(cells)):  # the first one decides
            at = next(at for at, cell in enumerate(cells) if "." in cell or "," in cell)
            try:
                self.mark = decimal_mark([cells[at]], self.delimiter)
            except TableError as error:
                raise self._bad_cell(at, str(error)) from None
        values = numbers(cells, self.mark or ".")
        for at in np.flatnonzero(~np.isfinite(values)).tolist():
            if cells[at] or not self.missing:
                hint = MISSING_HINT * (self.missing is False and is_missing(cells[at]))
                raise self._bad_cell(at, fault(cells[at], self.mark or ".") + hint)
        if self.missing:
            empty = np.isnan(values).reshape(-1, len(self.plan.numeric)).all(axis=1)
            self.empty_lines += compress(self._lines, empty)
        self.values.frombytes(values.tobytes())
        self._cells, self._lines = [], []

    def _bad_cell(self, at: int, problem: str) -> TableError:
        plan, (row, column) = self.plan, divmod(at, len(self.plan.numeric))
        flags = ["--header"] * (self._lines[row] == plan.first_line and not plan.header)
        flags += ["--row-names"] * (is_text(self._cells[at]) and not plan.numeric[column])
        flags += ["--ignore-columns"] * is_text(self._cells[at])
        place = f"line {self._lines[row]}, {plan.label(plan.numeric[column])}"
        return TableError(f"{place}: {problem}" + f" (see {', '.join(flags)})" * bool(flags))
