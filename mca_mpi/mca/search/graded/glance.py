"""A glance at how like each of many fields some residuals are: their products, in bytes."""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.columns import TILE, as_panels, multiply
from mca_mpi.compiled.jit import unwrapped
from mca_mpi.compiled.lines import INTS, fill, greatest, load, magnitude, maximum
from mca_mpi.compiled.vector import aligned_zeros

AT_ONCE = 2 * TILE
"""Rows."""
MOST_VALUES = 1 << 17
"""Of a row. The products of more could overflow."""
_MIDDLE = 64


class Glance(NamedTuple):
    """The arrays from `rows` on are one thread's."""

    panels: np.ndarray
    steps: np.ndarray
    totals: np.ndarray
    """Of each field: what 1 stands for in its bytes, and their sum."""
    rows: np.ndarray
    """uint8, about the middle."""
    row_steps: np.ndarray
    products: np.ndarray

    @classmethod
    def of(cls, fields: np.ndarray, n_threads: int) -> list["Glance"]:
        """For float32 fields that are padded to whole lines."""
        steps = np.maximum(fields.max(axis=1, initial=1e-20), -fields.min(axis=1, initial=0)) / 127
        rounded = np.rint(fields / steps[:, None]).astype(np.int8)
        panels, width = as_panels(rounded.view(np.int32)), fields.shape[1]
        shared = panels, steps, rounded.sum(axis=1, dtype=np.int32)
        n_padded = len(panels) * panels.shape[2]
        own = ((AT_ONCE, width), "u1"), (AT_ONCE, "f4"), ((AT_ONCE, n_padded), "i4")
        return [cls(*shared, *(aligned_zeros(*it) for it in own)) for _ in range(n_threads)]


@unwrapped
def put(it: Glance, n: int, residuals: np.ndarray) -> None:
    tops, out = fill(1e-20), it.rows[n]
    for d in range(0, len(out), INTS):
        tops = maximum(magnitude(load(residuals, d)), tops)
    factor = np.float32(_MIDDLE - 1) / greatest(tops)
    for d in range(len(out)):
        value = residuals[d] * factor + np.float32(_MIDDLE + 0.5)
        out[d] = np.int32(value if value > 0 else np.float32(0))  # a row may have NaN
    it.row_steps[n] = 1 / factor


@unwrapped
def take(it: Glance, count: int) -> None:
    """Once so many rows have been `put`."""
    multiply(it.rows.view(np.int32), count, it.panels, it.products)


@unwrapped
def read(it: Glance, n: int, out: np.ndarray) -> None:
    products, steps, totals, step = it.products[n], it.steps, it.totals, it.row_steps[n]
    for h in range(len(steps)):
        out[h] = np.float32(np.int32(products[h] - _MIDDLE * totals[h])) * steps[h] * step
