"""Tables of measurements as text."""

from collections.abc import Callable, Iterable


def table(lines: Iterable[Iterable[object]], decimal: Callable[[float], str]) -> str:
    """A Markdown table, aligned for a terminal, whose first line is the header."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return decimal(value)
        return f"{value:,}" if isinstance(value, int) else str(value or "").replace("|", "\\|")

    cells = [list(map(cell, line)) for line in lines]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.rjust, line, widths)) + " |" for line in cells)
