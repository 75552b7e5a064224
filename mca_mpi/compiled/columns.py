"""Products with float32 fields that are stored by column, so that the units lie across a vector.

Each lane adds its terms in order, and no product is fused, so the width changes no bit.
"""

import numpy as np
from llvmlite import ir
from numba import types

from mca_mpi.compiled.intrinsics import (
    LANES,
    Array,
    elementwise,
    intrinsic,
    is_integer,
    swap_blocks,
)
from mca_mpi.compiled.jit import unwrapped, unwrapped_kernel
from mca_mpi.compiled.quads import emit_products
from mca_mpi.compiled.vector import aligned_zeros, load, splat, store

ACROSS = 16
"""The units of a column are padded to a multiple of this."""
SQUARE, TILE = 8, 6
"""The units that are looked up at once, and the rows that are multiplied at once."""
_REGISTERS, _PANEL = ACROSS // LANES, 2 * LANES


@intrinsic(lambda table, step, *others: types.void(table, step, *others))
def _turn_square(
    builder: ir.IRBuilder,
    table: Array,
    step: ir.Value,
    first: ir.Value,
    places: Array,
    j: ir.Value,
    out: Array,
    width: ir.Value,
) -> None:
    lines = []
    for i in range(SQUARE):
        place = builder.load(builder.gep(places.data, [builder.add(j, j.type(i))]))
        start = builder.add(builder.mul(place, step), first)
        lines += table.load(builder, start, ir.VectorType(ir.FloatType(), SQUARE))
    lines = [builder.fpext(it, ir.VectorType(ir.DoubleType(), SQUARE)) for it in lines]
    for size in (4, 2, 1):
        for i in (i for i in range(SQUARE) if not i & size):
            lines[i], lines[i + size] = swap_blocks(builder, lines[i], lines[i + size], size)
    for i, line in enumerate(lines):
        out.store(
            builder, builder.add(builder.mul(builder.add(first, j.type(i)), width), j), [line]
        )


@unwrapped
def look_up(by_column: np.ndarray, first: int, places: np.ndarray, n: int, out: np.ndarray) -> None:
    """`out[h, j] = by_column[places[j], h]`, for SQUARE units from `first` on, and a padded n."""
    for j in range(0, n, SQUARE):
        _turn_square(by_column, by_column.shape[1], first, places, j, out, out.shape[1])


@unwrapped
def weighted_sums(
    by_column: np.ndarray, places: np.ndarray, factors: np.ndarray, n: int, out: np.ndarray
) -> None:
    """Over n places: Σ factors[0]·weight into `out[0]`, and Σ factors[1]·weight² into `out[1]`."""
    step, of_weights, of_squares = by_column.shape[1], factors[0], factors[1]
    for first in range(0, step, ACROSS):
        plain = squares = splat(0.0, _REGISTERS)
        for j in range(n):
            weights = load(by_column, places[j] * step + first, _REGISTERS)
            plain = plain + weights * of_weights[j]
            squares = squares + weights * of_squares[j] * weights
        store(out, first, plain)
        store(out, step + first, squares)


def as_panels(weights: np.ndarray) -> np.ndarray:
    """Fields (H, D) by column, in panels of as many units as `multiply` takes at once."""
    panels = aligned_zeros((-(-len(weights) // _PANEL), weights.shape[1], _PANEL), weights.dtype)
    for panel, first in zip(panels, range(0, len(weights), _PANEL), strict=True):
        panel[:, : len(weights) - first] = weights[first : first + _PANEL].T
    return panels


@elementwise
def _added(builder: ir.IRBuilder, sums: ir.Value, weights: ir.Value, value: ir.Value) -> ir.Value:
    if is_integer(sums):
        return emit_products(builder, sums, value, weights)
    return builder.fadd(sums, builder.fmul(weights, value))


@unwrapped
def multiply(rows: np.ndarray, n: int, panels: np.ndarray, out: np.ndarray) -> None:
    """`out` = rows·fieldsᵀ, for the first n rows. Both have room for a multiple of TILE.

    An int32 stands for four bytes: from 0 to 127 in the rows, and signed in the fields.
    """
    step = out.shape[1]
    for number in range(len(panels)):
        panel = panels[number]
        for i in range(0, n, TILE):
            a = b = c = d = e = f = splat(out.dtype.type(0), 2)
            for j in range(len(panel)):
                w = load(panel, j * _PANEL, 2)
                a, b = _added(a, w, rows[i, j]), _added(b, w, rows[np.uint64(i + 1), j])
                c, d = (
                    _added(c, w, rows[np.uint64(i + 2), j]),
                    _added(d, w, rows[np.uint64(i + 3), j]),
                )
                e, f = (
                    _added(e, w, rows[np.uint64(i + 4), j]),
                    _added(f, w, rows[np.uint64(i + 5), j]),
                )
            for k, sums in enumerate((a, b, c, d, e, f)):
                store(out, (i + k) * step + number * _PANEL, sums)


@unwrapped_kernel
def _multiply(rows: np.ndarray, n: int, panels: np.ndarray, out: np.ndarray) -> None:
    multiply(rows, n, panels, out)


def single_products(rows: np.ndarray, fields: np.ndarray) -> np.ndarray:
    """rows·fieldsᵀ, in float32 as the fields are."""
    panels = as_panels(fields)
    room = np.zeros((len(rows) + -len(rows) % TILE, rows.shape[1]), np.float32)
    room[: len(rows)] = rows
    found = aligned_zeros((len(room), len(panels) * _PANEL))
    _multiply(room, len(rows), panels, found)
    return found[: len(rows), : len(fields)]
