"""Fitted components as tables and sentences. The fields of a row name a table's columns."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from mca_mpi.data.files import counted
from mca_mpi.pca.model import STABLE, Components
from mca_mpi.pca.search.refine import OTHER_COSINE


class ComponentRow(NamedTuple):
    """The fields that may be None are so in every row, or in none."""

    component: str
    cardinality: int
    explained_variance: float
    ratio: float
    cumulative_ratio: float
    zou_variance: float
    stability: float | None
    verdict: str | None
    upper_bound: float | None
    gap: float | None


class FeatureRow(NamedTuple):
    component: str
    rank: int
    feature: str | int
    weight: float
    frequency: float | None


class Tie(NamedTuple):
    """A different component that could nearly take the place of one."""

    component: str
    ratio: float
    """Of the variances."""
    rival: str
    """Its title, if it is among the components."""
    shared: int
    features: str

    def __str__(self) -> str:
        return (
            f"{self.component} is nearly tied with {self.rival or 'a component that is left out'}, "
            f"which would explain {self.ratio:.2%} as much, and shares "
            f"{counted(self.shared, 'feature')} with it"
        )


def title(unit: int) -> str:
    return f"PC{unit + 1}"


def gap_text(gap: float) -> str:
    """Only a gap that is closed reads as 0."""
    return "0" if gap == 0 else f"{gap:.2%}" if gap >= 1e-4 else "<0.01%"


def filled(rows: Sequence[ComponentRow | FeatureRow]) -> tuple[list[str], list[list[object]]]:
    """The header and the cells of the columns that hold something."""
    kept = [cell is not None for cell in rows[0]]
    return list(compress(rows[0]._fields, kept)), [list(compress(row, kept)) for row in rows]


def component_rows(found: Components) -> list[ComponentRow]:
    count, stability = len(found.loadings), found.stability
    columns = (
        np.count_nonzero(found.loadings, axis=1),
        found.explained_variance,
        found.variance_ratio,
        np.cumsum(found.variance_ratio),
        found.zou_variance,
        stability,
        None if stability is None else np.where(stability >= STABLE, "stable", "unstable"),
        found.upper_bound,
        found.gap,
    )
    cells = ([None] * count if column is None else column.tolist() for column in columns)
    return list(map(ComponentRow, map(title, range(count)), *cells))


def strongest(loading: np.ndarray, most: int | None = None) -> np.ndarray:
    """The columns of the non-zeros, the largest magnitude first."""
    used = np.flatnonzero(loading)
    return used[np.argsort(-np.round(np.abs(loading[used]), 10), kind="stable")][:most]


def feature_rows(
    found: Components, names: Sequence[str | int], unit: int, most: int | None = None
) -> Iterator[FeatureRow]:
    loading, frequency = found.loadings[unit], found.selection_frequency
    for rank, column in enumerate(strongest(loading, most).tolist(), 1):
        share = None if frequency is None else float(frequency[unit, column])
        yield FeatureRow(title(unit), rank, names[column], float(loading[column]), share)


def ties(found: Components, names: Sequence[str | int]) -> Iterator[Tie]:
    if found.rivals is None or found.rival_ratio is None:
        return
    for unit in np.flatnonzero(found.rival_ratio).tolist():
        rival = found.rivals[unit]
        cosines = np.abs(found.loadings @ rival)
        yield Tie(
            component=title(unit),
            ratio=float(found.rival_ratio[unit]),
            rival=title(int(cosines.argmax())) if cosines.max() >= OTHER_COSINE else "",
            shared=int(np.count_nonzero(rival * found.loadings[unit])),
            features=", ".join(str(names[column]) for column in strongest(rival).tolist()),
        )
