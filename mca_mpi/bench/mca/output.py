"""Benchmark tables as text and as plots."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from mca_mpi.bench import markdown
from mca_mpi.bench.mca.workload import Row
from mca_mpi.store.files import replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TITLES = {
    "stages": "An iteration on a trained model, on one core or GPU",
    "start": "The start of a run",
    "prosper": "Beside ProSper, on one core",
    "scaling": "Scaling",
    "growth": "Growth with the sizes",
    "size": "Growth with N",
    "projection": "A projection from a cost model, not a measurement",
    "race": "Held-out fit against the time spent learning, on one core",
    "sooner": "The time to the best R² of each peer",
    "absent": "Peers that could not be imported",
}


def _decimal(value: float) -> str:
    return f"{value:,.{1 if abs(value) >= 100 else 2 if abs(value) >= 1 else 3}f}"


def as_text(name: str, table: list[Row]) -> str:
    if not table:
        return f"\n{TITLES[name]}: nothing to measure with one rank on one core"
    lines = [list(table[0]), *(list(row.values()) for row in table)]
    return f"\n{TITLES[name]}\n{markdown.table(lines, _decimal)}"


def _stages(figure: Figure, table: list[Row]) -> None:
    axes, (label, *selections) = figure.subplots(), table[0]
    names = [row[label] for row in table]
    left = [0.0] * len(selections)
    for row in table[: names.index("whole iteration")]:
        widths = [row[selection] for selection in selections]
        axes.barh(selections, widths, left=left, label=row[label])
        left = [a + b for a, b in zip(left, widths, strict=True)]
    product = table[names.index("matrix product")][selections[0]]
    axes.axvline(product, color="black", linestyle="--", label="matrix product")
    axes.set(xlabel=label, ylabel="E-step")
    figure.legend(loc="outside right center")


def _line(axes: Axes, rows: list[Row], x: str, y: str, **style: Any) -> None:
    axes.plot([row[x] for row in rows], [row[y] for row in rows], marker="o", **style)
    axes.set(xlabel=x, ylabel=y)


def _scaling(figure: Figure, table: list[Row]) -> None:
    cores = sorted({1, *(row["cores"] for row in table)})
    for axes, mode in zip(figure.subplots(1, 2, sharey=True), ("strong", "weak"), strict=True):
        axes.plot(cores, cores, "k:", label="ideal")
        for kind in sorted({row["over"] for row in table}):
            rows = [row for row in table if (row["scaling"], row["over"]) == (mode, kind)]
            _line(axes, [{"cores": 1, "speed-up": 1}, *rows], "cores", "speed-up", label=kind)
        axes.set(title=mode, xticks=cores)
        axes.legend()


def _growth(figure: Figure, table: list[Row]) -> None:
    names = list(dict.fromkeys(row["varied"] for row in table))
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        _line(axes, [row for row in table if row["varied"] == name], name, "µs a point")
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])


def _size(figure: Figure, table: list[Row]) -> None:
    columns = ("µs a point", "peak of other arrays, MB")
    for axes, column in zip(figure.subplots(1, 2), columns, strict=True):
        _line(axes, table, "N", column)
        axes.set_ylim(0, 1.2 * max(row[column] for row in table))


def _projection(figure: Figure, table: list[Row]) -> None:
    axes = figure.subplots()
    for case in dict.fromkeys((row["method"], row["of"]) for row in table):
        rows = [row for row in table if (row["method"], row["of"]) == case]
        _line(axes, rows, "ranks", "projected speed-up", label=", ".join(case))
    _line(axes, rows, "ranks", "ranks", color="black", linestyle=":", label="ideal")
    axes.set(xscale="log", yscale="log", ylabel="speed-up")
    axes.legend()


def _race(figure: Figure, table: list[Row]) -> None:
    from matplotlib.ticker import LogLocator, NullLocator

    for axes, column in zip(figure.subplots(1, 2), ("evidence", "R²"), strict=True):
        for i, name in enumerate(dict.fromkeys(row["learner"] for row in table)):
            rows = [row for row in table if row["learner"] == name and row[column] is not None]
            _line(axes, rows, "seconds", column, label=name, color=f"C{i}")
        axes.set(xscale="log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")


def plot(name: str, table: list[Row], folder: Path) -> None:
    """Write NAME.png, if the table is one that has a plot."""
    from matplotlib.figure import Figure

    drawers = (_stages, _scaling, _growth, _size, _projection, _race)
    draw = {drawer.__name__[1:]: drawer for drawer in drawers}.get(name)
    if draw and table:
        figure = Figure(figsize=(10, 3.6), layout="constrained")
        figure.suptitle(TITLES[name])
        draw(figure, table)
        with replacing(folder / f"{name}.png") as partial:
            figure.savefig(partial, dpi=120)
