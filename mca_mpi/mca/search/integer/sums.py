"""The sums from which W is updated: each unit's residuals, and their number, where it wins."""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import kernel, replaceable, unwrapped
from mca_mpi.compiled.lines import (
    INTS,
    Line,
    fill,
    load,
    load_widened,
    magnitude,
    store,
    where_above,
)
from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.mca.search.integer.grid import LIMIT, Units
from mca_mpi.mca.search.integer.tile import Tile

ROOM = 511
"""The points that a packed row can take."""
_COUNT_BIT = 23
ONE, BIAS = 1 << _COUNT_BIT, 2 * (LIMIT + 1)
"""A point's word is ONE plus 13 bits, from which `drain` takes the BIAS off."""


class Packed(NamedTuple):
    """One thread's. A sum and its count share a word, which halves the traffic to memory."""

    words: np.ndarray
    """int32 (rows, width)."""
    loads: np.ndarray
    """(rows,): how many points each row holds."""
    point: np.ndarray
    """int32 (2, width): the words of the point at hand, and what a weight must exceed to win."""
    is_drained: np.ndarray
    """(rows,), shared by the threads: whether the totals hold a part of each."""

    def rows(self, part: slice) -> "Packed":
        return Packed(self.words[part], self.loads[part], self.point, self.is_drained[part])


def make_packed(n_rows: int, width: int, is_drained: np.ndarray) -> Packed:
    words, point = (aligned_zeros((count, width), np.int32) for count in (n_rows, 2))
    return Packed(words, np.zeros(n_rows, int), point, is_drained)


@replaceable
def prepare(units: Units, tile: Tile, n: int, packed: Packed, slack: int, learns: bool) -> None:
    """A weight within a sixteenth of the winner, and `slack`, wins too, much as under Eq. 10.

    What is added up is the point's residual if it `learns`, and otherwise the point.
    """
    y, mean = tile.y[n], tile.means[n]
    for d in range(0, len(y), INTS):
        winner = load_widened(mean, d)
        size, value = magnitude(winner), load_widened(y, d) - (winner & -np.int32(learns))
        store(packed.point, d, value + (BIAS + ONE))
        store(packed.point, len(y) + d, size - (size >> 4) - (slack + 1))


@replaceable
def sizes(units: Units, weights: np.ndarray, d: int) -> Line:
    """What decides whether these 16 of a unit's weights win."""
    return magnitude(load_widened(weights, d))


@unwrapped
def add(units: Units, unit: int, packed: Packed, row: int) -> None:
    """Add the prepared point to a row, where the unit wins."""
    weights, words, point = units.weights[unit], packed.words[row], packed.point
    packed.loads[row] += 1
    for d in range(0, len(words), INTS):
        size, old = sizes(units, weights, d), load(words, d)
        store(words, d, where_above(size, load(point, len(words) + d), old + load(point, d), old))


@unwrapped
def drain_row(packed: Packed, row: int, sums: np.ndarray, counts: np.ndarray) -> None:
    words = packed.words[row]
    for d in range(len(sums)):
        count = np.int32(np.uint32(words[d]) >> _COUNT_BIT)
        sums[d] += np.int32((words[d] & (ONE - 1)) - count * BIAS)
        counts[d] += count
    for d in range(len(words)):
        words[d] = 0
    packed.loads[row] = 0


@unwrapped
def unpack_row(packed: Packed, row: int, n_features: int, out: np.ndarray) -> None:
    """As `drain_row`, but it overwrites the start of int32 `out` (2, at least the width)."""
    words, sums, counts = packed.words[row], out[0], out[1]
    for d in range(0, len(words), INTS):
        line = load(words, d)
        count = (line >> _COUNT_BIT) & ROOM
        store(sums, d, (line & (ONE - 1)) - count * BIAS)
        store(counts, d, count)
        store(words, d, fill(0))
    for d in range(n_features, len(words)):
        sums[d] = counts[d] = 0
    packed.loads[row] = 0


@kernel
def drain(packed: Packed, above: int, totals: np.ndarray) -> None:
    """Move the rows that hold more than `above` points to int64 `totals` (rows, 2, D)."""
    for row in range(len(totals)):
        if packed.loads[row] > above:
            drain_row(packed, row, totals[row, 0], totals[row, 1])
            packed.is_drained[row] = True


class Stepping(NamedTuple):
    decay: float
    prior_count: float
    step: float
    """Of the grid."""
    lowest: float
    highest: float
    """The range of a weight."""
    widths: np.ndarray
    """float32 (D,): the step and the range of each column, over those."""
    seen: np.ndarray
    """This rank's share of W, as it was when the batch was visited."""


@kernel
def update(totals: np.ndarray, how: Stepping, weights: np.ndarray, running: np.ndarray) -> None:
    """Eq. 9 on running sums, held as W and the count behind it. `totals` is left zeroed.

    They are sums of residuals, so a weight that nearly wins is not drawn up to the winner. What
    a weight has moved since it was seen comes off them, or a late update would overshoot.
    """
    keep, prior_count = np.float32(how.decay), np.float32(how.prior_count)
    step, lowest, highest = np.float32(how.step), np.float32(how.lowest), np.float32(how.highest)
    widths = how.widths
    for h in range(len(weights)):
        sums, counts, row, behind = totals[h, 0], totals[h, 1], weights[h], running[h]
        seen = how.seen[h]
        for d in range(len(row)):
            now = keep * behind[d] + np.float32(counts[d])
            since = np.float32(counts[d]) * (row[d] - seen[d])
            summed = np.float32(sums[d]) * (step * widths[d]) - since
            moved = row[d] + summed / (now + prior_count)
            row[d] = min(max(moved, lowest * widths[d]), highest * widths[d])
            behind[d] = now if now > np.float32(1e-3) else np.float32(0)  # denormals are slow
        for d in range(len(row)):
            sums[d] = counts[d] = 0
