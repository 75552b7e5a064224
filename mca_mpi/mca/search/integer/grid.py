"""Data and weights as 12-bit integers. Their errors and sums are exact, so any order will do."""

from typing import Any, NamedTuple

import numpy as np

from mca_mpi.compiled import lines
from mca_mpi.compiled.jit import inlined, kernel, replaceable, unwrapped, viewing
from mca_mpi.compiled.lines import INTS, SHORTS, dot, fill, load, store
from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.engine import readable
from mca_mpi.parallel.shares import Shares

LIMIT = 2047
UNOBSERVED = 4095
"""In a row and in its mean. No weight comes near it, so the value adds no error and no sum."""
SKETCH = 64
"""The pairs of neighbouring values by which the screen judges a unit."""
BLOCK = 416
"""The most units whose scores stay in the first-level cache."""
_COUNT, _FACTOR = SKETCH + 1, SKETCH + 2
"""Their places after a unit's chosen pairs."""
_ROUNDER = np.float32(1.5 * 2**23)


class Sketches(NamedTuple):
    """Each unit's strongest pairs of values, listed by block of units and by pair."""

    baseline: np.ndarray
    """int16 (width,): the level that most units have, and that tells none from another."""
    starts: np.ndarray
    """int32 (blocks, pairs + 1): where each list begins in `entries`."""
    entries: np.ndarray
    """int32 (H·SKETCH, 2): a unit's place in its block's scores, and its two weights."""
    factors: np.ndarray
    """int32 (H,): the bits of the float32 that makes up for the pairs left out."""
    block: int


class Units(NamedTuple):
    form: Any
    """Its type chooses the kernels' code: None for a maximum, True for the largest magnitude, or
    what another model adds to these fields."""
    weights: np.ndarray
    """int16 (H, width)."""
    costs: np.ndarray
    """int64 (H,): the error that a unit must explain to make up for its prior."""
    nat: int
    """The error that is worth one nat."""
    cap: int
    scale: np.float32
    sketches: Sketches
    offsets: np.ndarray
    scales: np.ndarray
    """float32 (D,): a value is on the grid at (value − offset) · scale, so that all columns have
    the same noise there. A weight has no offset."""


def width_of(n_features: int) -> int:
    return -(-n_features // SHORTS) * SHORTS


def units_of(
    params: Params, weights: np.ndarray, nat: float, scale: float, cap: int, old: Units | None
) -> Units:
    """From rounded `weights`. The sketches are not yet filled."""
    sketches = old.sketches if old else _empty_sketches(*weights.shape)
    nat = min(max(round(nat), 1), 1 << 40)
    costs = np.rint(-nat * params.log_prior.odds).astype(np.int64)
    of_columns = np.array(params.offsets, np.float32), (scale / params.widths).astype(np.float32)
    return Units(None, weights, costs, nat, cap, np.float32(scale), sketches, *of_columns)


class SpacedRows(NamedTuple):
    """Rows that may lie apart, in one flat array."""

    values: np.ndarray
    step: int
    n_features: int

    @classmethod
    def of(cls, rows: np.ndarray) -> "SpacedRows":
        """With no copy."""
        (n, n_features), (step, inner) = rows.shape, rows.strides
        if n < 2 or inner != 4 or step <= 0 or not rows.flags.aligned:
            return cls(readable(rows).reshape(-1), n_features, n_features)
        size = (n - 1) * (step // 4) + n_features
        flat = np.lib.stride_tricks.as_strided(rows, (size,), (4,), writeable=False)
        return cls(flat, step // 4, n_features)


@viewing
def row_of(rows: SpacedRows, n: int) -> np.ndarray:
    return rows.values[n * rows.step : n * rows.step + rows.n_features]


def _empty_sketches(n_units: int, width: int) -> Sketches:
    n_blocks = -(-n_units // BLOCK)
    return Sketches(
        aligned_zeros(width, np.int16),
        np.zeros((n_blocks, width // 2 + 1), np.int32),
        np.zeros((n_units * SKETCH, 2), np.int32),
        np.ones(n_units, np.float32).view(np.int32),
        -(-n_units // n_blocks),
    )


@inlined
def _rounded(value: float, scale: float) -> np.int16:
    scaled, limit = np.float32(value * scale), np.float32(LIMIT)
    scaled = scaled if scaled < limit else limit
    scaled = scaled if scaled > -limit else -limit
    return np.int16(np.float32(scaled + _ROUNDER).view(np.int32))


@replaceable
def round_row(units: Units, row: np.ndarray, out: np.ndarray) -> None:
    offsets, scales = units.offsets, units.scales
    for d in range(len(row)):
        value = _rounded(row[d] - offsets[d], scales[d])
        out[d] = value if row[d] == row[d] else np.int16(UNOBSERVED)


@kernel
def round_weights(
    weights: np.ndarray, scales: np.ndarray, uneven: bool, lowest: int, out: np.ndarray
) -> None:
    """`uneven` weights are even if positive and odd if negative, so that opposites never tie."""
    for h in range(len(weights)):
        for d in range(weights.shape[1]):
            value = _rounded(weights[h, d], scales[d])
            if uneven:
                value = np.int16(value & ~1 if value >= 0 else -(-value | 1))
            out[h, d] = max(value, np.int16(lowest))


@unwrapped
def _choose_pairs(
    row: np.ndarray, baseline: np.ndarray, energy: np.ndarray, chosen: np.ndarray
) -> tuple[int, np.float32]:
    """Fill `chosen` with a unit's strongest pairs. Returns their number and the factor."""
    sums, tops = 0, fill(0)
    for d in range(0, len(row), SHORTS):
        excess = lines.surplus(lines.magnitude(load(row, d)), load(baseline, d))
        squares = dot(excess, excess)
        store(energy, d // 2, squares)
        sums, tops = sums + lines.total(squares), lines.maximum(tops, squares)
    low, high = 0, lines.total(tops)
    while low < high:  # to the least level that at most SKETCH pairs exceed
        middle, above = (low + high) >> 1, fill(0)
        for p in range(0, len(energy), INTS):
            above = lines.where_above(load(energy, p), middle, above + 1, above)
        if lines.total(above) > SKETCH:
            low = middle + 1
        elif lines.total(above) == SKETCH:
            low = high = middle
        else:
            high = middle
    count, held = 0, 0
    for p in range(len(energy)):
        chosen[count] = p
        count += energy[p] > low
    for p in range(len(energy) if low and count < SKETCH else 0):
        chosen[count] = p
        count += energy[p] == low and count < SKETCH
    for i in range(count):
        held += energy[chosen[i]]
    return count, np.float32(np.sqrt((sums + 1) / (held + 1)))


@kernel
def _column_sums(weights: np.ndarray) -> np.ndarray:
    columns = np.zeros(weights.shape[1], np.int32)
    for h in range(len(weights)):
        for d in range(len(columns)):
            columns[d] += weights[h, d]
    return columns


@kernel
def _choose_all(judged: np.ndarray, usual: np.ndarray, chosen: np.ndarray) -> None:
    energy, factors = np.empty(len(usual) // 2, np.int32), chosen.view(np.float32)
    for h in range(len(judged)):
        chosen[h, _COUNT], factors[h, _FACTOR] = _choose_pairs(judged[h], usual, energy, chosen[h])


@kernel
def _list_by_pair(weights: np.ndarray, chosen: np.ndarray, out: Sketches) -> None:
    pairs, ends = weights.view(np.int32), np.empty(weights.shape[1] // 2, np.int32)
    for block in range(len(out.starts)):
        first, starts = block * out.block, out.starts[block]
        size = min(out.block, len(weights) - first)
        ends[:] = 0
        for h in range(first, first + size):
            out.factors[h] = chosen[h, _FACTOR]
            for p in chosen[h, : chosen[h, _COUNT]]:
                ends[np.uint32(p)] += 1
        starts[0] = first * SKETCH
        for p in range(len(ends)):
            starts[p + 1], ends[p] = starts[p] + ends[p], starts[p]
        for i in range(size):
            own, row = chosen[first + i], pairs[first + i]
            for k in range(own[_COUNT]):
                p = np.uint32(own[k])
                at = np.uint32(ends[p])
                out.entries[at, 0], out.entries[at, 1], ends[p] = i * INTS, row[p], at + 1


def sketch(units: Units, whole: bool, shares: Shares, judged: np.ndarray | None = None) -> None:
    """A pair is strong by its weights, or by its values in `judged`, which has this rank's units.

    They count from zero if `whole`, or else from their mean over all units.
    """
    n_units, usual = len(units.weights), units.sketches.baseline
    usual[:] = _column_sums(units.weights[: 0 if whole else n_units]) // n_units
    if judged is None:
        judged = units.weights[shares.mine]
    elif not whole:
        usual = (shares.over_all(_column_sums(judged)) // n_units).astype(np.int16)
    chosen = np.empty((n_units, _FACTOR + 1), np.int32)
    _choose_all(judged, usual, chosen[shares.mine])
    shares.join(chosen)
    _list_by_pair(units.weights, chosen, units.sketches)
