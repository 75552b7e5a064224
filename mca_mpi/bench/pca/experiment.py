"""What the PCA experiments take and give."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mca_mpi.bench import markdown
from mca_mpi.data.dataset import Layout

T = TypeVar("T")


@dataclass(frozen=True)
class Subject:
    """A whole data set, on one rank."""

    name: str
    rows: np.ndarray
    layout: Layout = field(default_factory=Layout)
    labels: np.ndarray | None = None

    @property
    def is_wide(self) -> bool:
        return self.rows.shape[1] > len(self.rows)

    def standardised(self) -> np.ndarray:
        deviation = self.rows.std(axis=0, ddof=1)
        return (self.rows - self.rows.mean(axis=0)) / np.where(deviation > 0, deviation, 1)

    def cardinalities(self, wanted: Sequence[int]) -> list[int]:
        return sorted({min(k, self.rows.shape[1]) for k in wanted})


@dataclass(frozen=True)
class Report:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    draw: Callable[[Path], None] | None = None
    notes: Sequence[str] = ()

    def markdown(self) -> str:
        lines = [self.header, *self.rows]
        table = markdown.table(lines, lambda value: f"{value:,.4f}".rstrip("0").rstrip("."))
        return "\n\n".join([table, *self.notes])


def timed(work: Callable[[int], T], repeats: int) -> tuple[float, list[T]]:
    """The median wall time of `work(repeat)`, and its results."""
    seconds, results = [], []
    for repeat in range(repeats):
        begun = time.perf_counter()
        results.append(work(repeat))
        seconds.append(time.perf_counter() - begun)
    return statistics.median(seconds), results
