"""Selection scores and single-unit errors: the passes over all H units."""

from functools import cache

import numpy as np

from mca_mpi.compiled.arithmetic import (
    at_least,
    fma,
    lowest_bit,
    magnitude,
    smaller,
    total,
)
from mca_mpi.compiled.jit import Function, kernel, variant
from mca_mpi.compiled.vector import SLAB, WIDE, load, opaque, prefetch, splat, store
from mca_mpi.mca.published.cpu.arrays import (
    PIXEL_BLOCK,
    UNIT_BLOCK,
    UNIT_REGISTERS,
    Nonzeros,
    Units,
)
from mca_mpi.mca.published.cpu.rules import join

u64 = np.uint64  # an unsigned index spares Numba's test for a negative one
_LEAST = 1e-36


@kernel
def load_points(
    rows: np.ndarray, split: bool, scale: float, y: np.ndarray, norms: np.ndarray
) -> None:
    """Copy `rows` (n, D) or their ON and OFF halves, times `scale`, to y; and find ‖y‖²."""
    (n, n_values), factor, zero = rows.shape, np.float32(scale), np.float32(0)
    for t in range(n):
        source, row, off = rows[t], y[t], y[t, n_values:]
        if split:
            for d in range(n_values):
                value = source[d] * factor
                row[d], off[d] = value if value > 0 else zero, -value if value < 0 else zero
        else:
            for d in range(n_values):
                row[d] = source[d] * factor
        squares = splat(0.0, WIDE)
        for d in range(0, len(row), SLAB):
            if d < n_values:
                prefetch(source, 2 * n_values + d, WIDE)
            squares = fma(load(row, d, WIDE), load(row, d, WIDE), squares)
        norms[t] = total(squares)


@kernel
def list_nonzeros(y: np.ndarray, n_features: int, which: np.ndarray, nonzeros: Nonzeros) -> None:
    """A block takes the same pixels of both halves of a row. After the ON/OFF split every point's
    part of its list is then equally long, and the processor predicts its end."""
    (places, values, ends), width, half = nonzeros, y.shape[1], -(-n_features // 2)
    for t in range(len(which)):
        row = y[which[t]]
        for block in range(len(ends)):
            count = u64(ends[block, t - 1] if t else 0)
            for shift in (0, half):
                first = shift + block * (PIXEL_BLOCK // 2)
                last = min(first + PIXEL_BLOCK // 2, shift + half, n_features)
                for d in range(first, last, SLAB):
                    begin = min(d, width - SLAB)
                    found = at_least(magnitude(load(row, begin, WIDE)), splat(_LEAST, WIDE))
                    found = (found >> (d - begin)) & ~(-2 << (min(last - d, SLAB) - 1))
                    while found:
                        pixel = u64(d + lowest_bit(found))
                        places[block, count] = pixel * u64(UNIT_BLOCK)
                        values[block, count] = row[pixel]
                        count += u64(1)
                        found &= found - 1
            ends[block, t] = count


@kernel
def start_errors(
    of_points: np.ndarray, of_units: np.ndarray, which: np.ndarray, errors: np.ndarray
) -> None:
    """‖y‖² + ‖W‖², from these squared norms."""
    for t in which:
        for h in range(0, len(of_units), SLAB):
            store(errors, t * errors.shape[1] + h, load(of_units, h, WIDE) + of_points[t])


@cache
def overlaps(selection: str) -> Function:
    """The kernel that subtracts what the non-zero pixels explain from each unit's totals.

    `errors[which]` loses 2·Σ W·y. With m = min(W, y), `scores`, which has a row for each of
    `which`, loses Σ m for `l1`, whose score is Σ W less that; and Σ (y − m)² for `l2`, whose score
    is the error less that.
    """
    l1, l2 = selection == "l1", selection == "l2"

    def overlaps(
        panels: np.ndarray,
        nonzeros: Nonzeros,
        which: np.ndarray,
        errors: np.ndarray,
        scores: np.ndarray,
    ) -> None:
        places, values, ends = nonzeros
        for block in range(len(panels)):
            panel = panels[block]
            for pixels in range(len(ends)):
                offsets, listed, i = places[pixels], values[pixels], u64(0)
                for t in range(len(which)):
                    dot = splat(0.0, UNIT_REGISTERS)
                    shared = splat(0.0, UNIT_REGISTERS)
                    end = u64(ends[pixels, t])
                    while i < end:
                        w = load(panel, offsets[i], UNIT_REGISTERS)
                        y = listed[i]
                        dot = fma(w, y, dot)
                        if l1:
                            shared = shared + smaller(w, y)
                        if l2:
                            short = y - smaller(w, y)
                            shared = fma(short, short, shared)
                        i = opaque(i + u64(1))
                    at = which[t] * errors.shape[1] + block * UNIT_BLOCK
                    store(errors, at, fma(dot, -2.0, load(errors, at, UNIT_REGISTERS)))
                    if l1 or l2:
                        at = t * scores.shape[1] + block * UNIT_BLOCK
                        store(scores, at, load(scores, at, UNIT_REGISTERS) - shared)

    return variant(overlaps, selection)


@cache
def residuals(rule: int) -> Function:
    """The kernel that adds, to `out[t, h]`, the error left when unit h joins an explanation."""

    def residuals(
        panels: np.ndarray, y: np.ndarray, explanation: np.ndarray, out: np.ndarray
    ) -> None:
        for block in range(len(panels)):
            panel = panels[block]
            for first in range(0, y.shape[1], PIXEL_BLOCK):
                for t in range(len(y)):
                    error = splat(0.0, UNIT_REGISTERS)
                    for d in range(u64(first), u64(min(first + PIXEL_BLOCK, y.shape[1]))):
                        w = load(panel, d * u64(UNIT_BLOCK), UNIT_REGISTERS)
                        miss = join(rule, explanation[t, d], w) - y[t, d]
                        error = fma(miss, miss, error)
                    at = t * out.shape[1] + block * UNIT_BLOCK
                    store(out, at, error + load(out, at, UNIT_REGISTERS))

    return variant(residuals, rule)


@kernel
def pack_weights(
    source: np.ndarray, scale: float, units: Units, sums: np.ndarray, norms: np.ndarray
) -> None:
    """Copy W (H, D), times `scale`, into `units`, and find each unit's Σ_d W and Σ_d W²."""
    (n_units, n_features), weights, panels = source.shape, units.weights, units.panels
    for h in range(n_units):
        for d in range(n_features):
            weights[h, d] = source[h, d] * scale
    for block in range(len(panels)):
        for d in range(n_features):
            for i in range(UNIT_BLOCK):
                panels[block, d, i] = weights[u64(block * UNIT_BLOCK + i), d]
    for h in range(n_units):
        plain, squares = splat(0.0, WIDE), splat(0.0, WIDE)
        for d in range(0, weights.shape[1], SLAB):
            w = load(weights, h * weights.shape[1] + d, WIDE)
            plain, squares = plain + w, fma(w, w, squares)
        sums[h], norms[h] = total(plain), total(squares)
