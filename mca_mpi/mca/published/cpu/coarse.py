"""Weights and points in seven bits, from which most units and states can be ruled out.

A value becomes floor(value / step + dither), with one random dither for each pixel. That commutes
with a maximum and keeps a zero, and a difference of two values is rounded without bias, to one of
two neighbours. So Hoeffding's inequality bounds the error of a sum over the pixels: the margins
here fail with a chance below e⁻¹⁸. Whatever they leave open is settled in float32.
"""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled import quads
from mca_mpi.compiled.arithmetic import (
    fma,
    least,
    maximum,
    minimum,
    smaller,
    to_floats,
    total,
    truncate,
    zero_unless_above,
)
from mca_mpi.compiled.jit import inlined, kernel, unwrapped
from mca_mpi.compiled.vector import (
    SLAB,
    WIDE,
    Vector,
    aligned_zeros,
    load,
    opaque,
    prefetch,
    splat,
    store,
)
from mca_mpi.mca.published.cpu.arrays import (
    GROUP,
    PIXEL_BLOCK,
    UNIT_BLOCK,
    UNIT_REGISTERS,
    UNUSED,
    Points,
    Units,
)
from mca_mpi.mca.published.cpu.choice import list_up_to

u64 = np.uint64
LEVELS = 127
WIDTHS = range(256, 1 << 17)
"""Narrower rows are as quick in float32, and wider ones would overflow a sum."""
_CENTRE = 0x40404040
"""Stored values are less this, so that four of their products fit 16 bits."""


class Model(NamedTuple):
    """Q is Dp / 4, the quads of a row."""

    rows: np.ndarray  # (Hp, Q)
    panels: np.ndarray  # (blocks, Q, UNIT_BLOCK)
    norms: np.ndarray  # (Hp,): Σ W², of the rounded weights
    sums: np.ndarray  # (Hp,): Σ W, exact
    dither: np.ndarray  # (Dp,)


class Data(NamedTuple):
    rows: np.ndarray  # (n, Q)
    facts: np.ndarray  # (n, 3): the error that clipping hides; a start for all errors; Σ [y > 0]
    listed: np.ndarray  # (parts, ·, 3): a quad's place in a panel, its values, and those centred
    ends: np.ndarray  # (parts, n + 1): where each point's quads that are not zero begin and end


def make_model(units: Units, sums: np.ndarray) -> Model:
    n_units, width = units.weights.shape
    return Model(
        aligned_zeros((n_units, width // 4), np.int32),
        aligned_zeros((len(units.panels), width // 4, UNIT_BLOCK), np.int32),
        np.full(n_units, UNUSED, np.float32),
        sums,
        np.array((np.random.default_rng(0).integers(4096, size=width) + 0.5) / 4096, np.float32),
    )


def make_data(n: int, width: int) -> Data:
    parts = -(-width // 4 // PIXEL_BLOCK)
    return Data(
        aligned_zeros((n, width // 4), np.int32),
        np.zeros((n, 3), np.float32),
        np.zeros((parts, n * PIXEL_BLOCK + 1, 3), np.int32),
        np.zeros((parts, n + 1), np.int64),
    )


@inlined
def error_margin(error: float, step: float, width: int) -> float:
    """By how much the rounded values can overstate a squared error."""
    return 6 * step * np.sqrt(max(error, 0.0)) + step * step * (3 * np.sqrt(width) + width / 4)


@inlined
def _rounded(values: Vector, step: float, dither: np.ndarray, d: int) -> Vector:
    return quads.narrow(truncate(fma(values, 1 / step, load(dither, d, WIDE))))


@kernel
def round_weights(weights: np.ndarray, n_units: int, step: float, model: Model) -> None:
    """No weight may exceed `LEVELS` steps."""
    width = weights.shape[1]
    for h in range(n_units):
        squares = splat(0, 1)
        for d in range(0, width, SLAB):
            levels = _rounded(load(weights, h * width + d, WIDE), step, model.dither, d)
            squares = quads.add_products(squares, levels, levels)
            store(model.rows, (h * width + d) // 4, quads.subtract(levels, _CENTRE))
        model.norms[h] = total(squares) * step * step
        for quad in range(width // 4):
            model.panels[h // UNIT_BLOCK, quad, h % UNIT_BLOCK] = model.rows[h, quad]


@kernel
def round_points(y: np.ndarray, step: float, dither: np.ndarray, data: Data, lists: bool) -> None:
    """Values are clipped to the weights' range, which can only lower an error."""
    (n, width), (rows, facts, listed, ends) = y.shape, data
    plain = np.empty(width // 4, np.int32)
    for t in range(n):
        hidden, positive, shift = splat(0.0, WIDE), splat(0.0, WIDE), splat(0, 1)
        for d in range(0, width, SLAB):
            values = load(y, t * width + d, WIDE)
            prefetch(y, (t + 1) * width + d, WIDE)
            clipped = minimum(maximum(values, 0.0), LEVELS * step)
            hidden = fma(values - clipped, values - clipped, hidden)
            positive = positive + zero_unless_above(1.0, values, 0.0)
            levels = _rounded(clipped, step, dither, d)
            centred = quads.subtract(levels, _CENTRE)
            shift = quads.add_products(shift, levels, quads.subtract(centred, _CENTRE))
            store(plain, d >> 2, levels)
            store(rows, (t * width + d) >> 2, centred)
        facts[t, 0], facts[t, 2] = total(hidden), total(positive)
        facts[t, 1] = facts[t, 0] + total(shift) * step * step
        for part in range(len(ends) if lists else 0):
            count, out = u64(ends[part, t]), listed[part]
            for quad in range(
                u64(part * PIXEL_BLOCK), u64(min((part + 1) * PIXEL_BLOCK, len(plain)))
            ):
                out[count, 0], out[count, 1] = quad * u64(UNIT_BLOCK), plain[quad]
                out[count, 2] = rows[t, quad]
                count += u64(plain[quad] != 0)
            # They are taken in pairs. A quad of zeros changes all units' sums alike.
            out[count, 0], out[count, 1], out[count, 2] = 0, 0, np.int32(0xC0C0C0C0 - (1 << 32))
            ends[part, t + 1] = count + (count & u64(1))


@inlined
def _part_overlaps(
    panel: np.ndarray, listed: np.ndarray, begin: int, end: int
) -> tuple[Vector, Vector]:
    dot, shared, i = splat(0, UNIT_REGISTERS), splat(0, UNIT_REGISTERS), u64(begin)
    while i < u64(end):
        j = i + u64(1)
        v = load(panel, np.uint32(listed[i, 0]), UNIT_REGISTERS)
        w = load(panel, np.uint32(listed[j, 0]), UNIT_REGISTERS)
        dot = quads.add_two_products(dot, listed[i, 1], v, listed[j, 1], w)
        lower = quads.minimum(v, listed[i, 2]), quads.minimum(w, listed[j, 2])
        shared = quads.tally(shared, quads.add(*lower))
        i = opaque(i + u64(2))
    return to_floats(dot), to_floats(quads.tallied(shared))


@kernel
def overlaps(model: Model, step: float, data: Data, errors: np.ndarray, scores: np.ndarray) -> None:
    """Estimate the single-unit errors, and the `l1` scores up to a constant for each point."""
    for group in range(0, len(scores), GROUP):
        for block in range(len(model.panels)):
            panel, first = model.panels[block], block * UNIT_BLOCK
            for part in range(len(data.ends)):
                listed, ends = data.listed[part], data.ends[part]
                for t in range(u64(group), u64(min(group + GROUP, len(scores)))):
                    dot, shared = _part_overlaps(panel, listed, ends[t], ends[t + u64(1)])
                    at, score_at = (
                        t * u64(errors.shape[1]) + u64(first),
                        t * u64(scores.shape[1]) + u64(first),
                    )
                    if part:
                        error = load(errors, at, UNIT_REGISTERS)
                        score = load(scores, score_at, UNIT_REGISTERS)
                    else:
                        error = load(model.norms, first, UNIT_REGISTERS) + data.facts[t, 1]
                        score = load(model.sums, first, UNIT_REGISTERS)
                    store(errors, at, fma(dot, -2 * step * step, error))
                    store(scores, score_at, fma(shared, -step, score))


@unwrapped
def _score(weights: np.ndarray, h: int, y: np.ndarray) -> float:
    overshoot = splat(0.0, WIDE)
    for d in range(0, len(y), SLAB):
        w = load(weights, h * len(y) + d, WIDE)
        overshoot = overshoot + (w - smaller(w, maximum(load(y, d, WIDE), 0.0)))
    return total(overshoot)


@inlined
def _rank(values: np.ndarray, units: np.ndarray, out: np.ndarray) -> None:
    """Sort a few units by their values, and then by their numbers, without a branch."""
    for i in range(len(values)):
        place = 0
        for j in range(len(values)):
            place += (values[j] < values[i]) | (values[j] == values[i]) & (units[j] < units[i])
        out[u64(place)] = units[i]


@inlined
def _enough(scores: np.ndarray, count: int) -> float:
    """A value that `count` of the scores reach, and as a rule few more."""
    lowest = splat(UNUSED, WIDE)
    for h in range(0, len(scores), SLAB):
        prefetch(scores, len(scores) + h, WIDE)
        lowest = minimum(lowest, load(scores, h, WIDE))
    for _ in range(count - 1):
        lowest = lowest + zero_unless_above(np.inf, 1e-30, lowest - least(lowest))
    return min(least(lowest), UNUSED)


@kernel
def choose(units: Units, points: Points, step: float, data: Data, scores: np.ndarray) -> np.ndarray:
    """Fill the candidates from estimated scores. Returns the points with too many close calls."""
    n_units, n_candidates = scores.shape[1], points.candidates.shape[1]
    listed, ranked = np.empty(n_units, np.int32), np.empty(n_units, np.int32)
    values, most = np.empty(n_units, np.float32), n_units // 8
    undone, n_undone = np.empty(len(scores), np.int64), 0
    for t in range(len(scores)):
        row, chosen = scores[t], points.candidates[t]
        margin = np.float32(step * (3 * np.sqrt(data.facts[t, 2]) + 1e-3 * points.y.shape[1]))
        count = list_up_to(row, _enough(row, n_candidates) + margin, most + 64, listed)
        if count > most + 64:
            undone[n_undone], n_undone = t, n_undone + 1
            continue
        for i in range(count):
            values[i] = row[u64(listed[i])]
        _rank(values[:count], listed, ranked)
        sure = end = n_candidates
        while end < count and row[ranked[end]] <= row[ranked[n_candidates - 1]] + margin:
            end += 1
        rival = row[ranked[n_candidates]] if end > n_candidates else np.inf
        while sure and row[ranked[sure - 1]] + margin >= rival:
            sure -= 1
        if end - sure > most:
            undone[n_undone], n_undone = t, n_undone + 1
            continue
        for i in range(end - sure):
            listed[i] = ranked[sure + i]
            values[i] = _score(units.weights, listed[i], points.y[t])
        _rank(values[: end - sure], listed, ranked[sure:])
        for slot in range(n_candidates):
            chosen[slot] = ranked[slot]
    return undone[:n_undone]
