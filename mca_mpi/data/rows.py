"""A rank's rows, however they are held. Learning and inference see only this."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mca_mpi.parallel import spans

Index = slice | np.ndarray


class Rows(Protocol):
    @property
    def shape(self) -> tuple[int, ...]:
        """(n, D); n may be 0."""

    def read(self, index: Index, out: np.ndarray) -> np.ndarray:
        """The rows at `index` as float32, not to be changed: `out`, filled, or a view of them.

        `out` has their shape. Several threads may call this at once.
        """


@dataclass(frozen=True)
class InMemory:
    values: np.ndarray
    """float32 (n, D)."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def read(self, index: Index, out: np.ndarray) -> np.ndarray:
        if isinstance(index, slice):
            return self.values[index]
        out[:] = self.values[index]
        return out


def blocks(rows: Rows) -> Iterator[tuple[slice, np.ndarray]]:
    """All rows, a few at a time. A block is valid until the next is asked for."""
    out = None
    for part in spans(rows.shape[0], rows.shape[1], 1 << 20):
        out = np.empty((part.stop, rows.shape[1]), np.float32) if out is None else out
        yield part, rows.read(part, out[: part.stop - part.start])
