"""A model's data points, in the groups that their labels make."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mca_mpi.analysis.comparison.recovery import dead_units
from mca_mpi.report.causes.drawing import as_numbers
from mca_mpi.store.causes import cause_names
from mca_mpi.store.model import Model
from mca_mpi.store.points import FIT, Points

Table = tuple[list[str], list[list[Any]]]
_MOST_GROUPS, _RANGES, _WORST, _NEIGHBOURS = 30, 8, 10, 30


def _natural(name: str) -> list[tuple[int, str]]:
    """So that day 10 follows day 9."""
    return [(len(part) * part.isdigit(), part) for part in re.split(r"(\d+)", name)]


def _text(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 1e3 <= value < 1e12 else f"{value:.4g}"


def groups_of(labels: np.ndarray) -> dict[str, np.ndarray]:
    """The rows of each label. Of too many, numbers are cut into ranges, and rare texts joined."""
    names, which, counts = np.unique(labels, return_inverse=True, return_counts=True)
    numbers = as_numbers(names[names != ""].tolist())
    if len(names) > _MOST_GROUPS and numbers is not None:
        values = np.where(labels == "", "nan", labels).astype(float)
        edges = np.unique(np.nanquantile(values, np.arange(1, _RANGES) / _RANGES))
        ranges = np.where(np.isnan(values), -1, np.digitize(values, edges))
        parts = [np.flatnonzero(ranges == at) for at in np.unique(ranges[ranges >= 0])]
        found = {f"{values[it].min():.6g} to {values[it].max():.6g}": it for it in parts}
        return found | ({"no label": np.flatnonzero(ranges < 0)} if "" in names else {})
    kept = np.argsort(-counts, stable=True)[: _MOST_GROUPS - (len(names) > _MOST_GROUPS)].tolist()
    kept.sort(key=lambda at: _natural(names[at]) if numbers is None else float(names[at] or "inf"))
    found = {str(names[at]) or "no label": np.flatnonzero(which == at) for at in kept}
    rest = np.flatnonzero(~np.isin(which, kept))
    return found | ({f"{len(names) - len(kept):,} others": rest} if len(rest) else {})


@dataclass(frozen=True)
class Cloud:
    model: Model
    points: Points
    titles: Sequence[str]
    """Of the causes, in figures."""
    labels: np.ndarray | None = None

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """Without labels, one that has no name."""
        everything = {"": np.arange(len(self.points.codes))}
        return everything if self.labels is None else groups_of(self.labels)

    @cached_property
    def units(self) -> list[int]:
        """Those in use, the most used first."""
        unused = dead_units(self.model)
        order = np.argsort(-self.model.state.usage, stable=True).tolist()
        return [unit for unit in order if not unused[unit]]

    @property
    def has_shares(self) -> bool:
        """Whether the amplitudes are parts of the row's counts."""
        params = self.model.params
        return params.prior.is_graded and params.rule.additive and params.noise.is_positive()

    @property
    def measure(self) -> str:
        return "amplitude" if self.model.params.prior.is_graded else "probability"

    @property
    def shown_measure(self) -> str:
        return "share of the counts" if self.has_shares else self.measure

    def shown(self, rows: np.ndarray) -> np.ndarray:
        """(n, H): their shares if they have any, since sizes would hide all else."""
        codes = self.points.codes[rows]
        return (
            codes / np.maximum(codes.sum(axis=1, keepdims=True), 1e-30)
            if self.has_shares
            else codes
        )

    @cached_property
    def group_means(self) -> np.ndarray:
        return np.array([self.shown(it).mean(axis=0, dtype=float) for it in self.groups.values()])

    def group_table(self) -> Table:
        pairs = zip(self.groups.items(), self.group_means.tolist(), strict=True)
        rows = [[name, len(members), *means] for (name, members), means in pairs]
        return ["label", "points", *cause_names(self.model)], rows

    def fit_table(self, rows: Any = slice(None)) -> Table:
        columns = {"point": np.array(self.points.titles, object)}
        columns |= {} if self.labels is None else {"label": self.labels}
        columns |= {name: getattr(self.points, name) for name in FIT}
        cells = zip(*(it[rows].tolist() for it in columns.values()), strict=True)
        return list(columns), list(map(list, cells))

    @cached_property
    def worst(self) -> np.ndarray:
        """Beside points of their own size: the deviance of sparse counts rises with their total."""
        sizes, deviances = self.points.size, self.points.deviance
        count = np.clip(len(sizes) // _NEIGHBOURS, 1, 200)
        parts = np.array_split(np.argsort(sizes, stable=True), count)
        middles = np.array([(np.median(sizes[it]), np.median(deviances[it])) for it in parts])
        usual = np.maximum(np.interp(sizes, middles[:, 0], middles[:, 1]), 1e-12)
        return np.argsort(-deviances / usual, stable=True)[:_WORST]

    def worst_table(self) -> Table:
        """For the page."""
        header, rows = self.fit_table(self.worst)
        return header[1:], [list(map(_text, row)) for row in rows]
