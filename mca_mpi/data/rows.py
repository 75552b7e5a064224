"""A rank's rows, however they are held. Learning and inference see only this."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

Index = slice | np.ndarray
_BLOCK_VALUES = 1 << 20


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
    n, width = rows.shape
    out = np.empty((max(1, _BLOCK_VALUES // width), width), np.float32)
    for start in range(0, n, len(out)):
        part = slice(start, min(start + len(out), n))
        yield part, rows.read(part, out[: part.stop - start])
