"""A cheap estimate of what each unit would add to each of a tile's points, and the best few.

The points lie across a vector, so that a unit can be judged on its own strongest values alone.
"""

from mca_mpi.compiled.jit import replaceable, unwrapped
from mca_mpi.compiled.lines import (
    SHORTS,
    add_dot,
    as_shorts,
    fill,
    float_bits,
    load,
    maximum,
    minimum,
    store,
    transpose,
    where_above,
)
from mca_mpi.mca.search.integer.grid import Units
from mca_mpi.mca.search.integer.tile import TILE, Tile, change, gradient, slope, winner
from mca_mpi.mca.search.kernels.draws import NONE

_BARRED = -(2**31)
_UNIT_BITS = 0xFFFF


@replaceable
def prepare(units: Units, tile: Tile) -> None:
    """Once for a tile's points, before they are screened."""


@replaceable
def score(units: Units, tile: Tile, block: int) -> None:
    sketches, scores, squares, width = units.sketches, tile.scores, tile.squares, tile.y.shape[1]
    starts, entries = sketches.starts[block], sketches.entries
    for i in range(sketches.block):
        store(scores, i * TILE, fill(0))
    for d in range(0, width, SHORTS):
        baseline = load(sketches.baseline, d)
        for n in range(TILE):
            mean = winner(units.form, load(tile.means, n * width + d), baseline)
            store(squares, n * SHORTS, mean)
            store(squares, (TILE + n) * SHORTS, gradient(units, load(tile.y, n * width + d), mean))
        transpose(squares, 0)
        transpose(squares, TILE * SHORTS)
        for p in range(TILE):
            mean, gradients = load(squares, p * SHORTS), load(squares, (TILE + p) * SHORTS)
            listed = entries[starts[d // 2 + p] : starts[d // 2 + p + 1]]
            for i in range(len(listed)):
                at, step = listed[i, 0], change(units.form, mean, as_shorts(fill(listed[i, 1])))
                store(scores, at, add_dot(load(scores, at), step, slope(units, gradients, step)))


@unwrapped
def _rank(units: Units, tile: Tile, first: int, count: int) -> None:
    """Merge a block into the shortlists. A key is a score's leading bits, and then the unit."""
    scores, keys = tile.scores, tile.shortlists
    for n in range(TILE):
        for i in range(-1, tile.sizes[n]):
            place = (tile.removed[n] if i < 0 else tile.states[n, i]) - first
            if 0 <= place < count:
                scores[place, n] = _BARRED
    for i in range(count):
        line = load(scores, i * TILE)
        bits = float_bits(line, units.sketches.factors[first + i])
        ordered = bits ^ ((bits >> 31) & 0x7FFFFFFF)
        key = where_above(line, _BARRED, (ordered & ~_UNIT_BITS) | (first + i), _BARRED)
        for place in range(0, keys.size, TILE):
            held = load(keys, place)
            store(keys, place, maximum(held, key))
            key = minimum(held, key)


@unwrapped
def screen(units: Units, tile: Tile, first_block: int, n_blocks: int) -> None:
    """Fill the shortlists from so many blocks of units. No active or removed unit is listed."""
    keys, size = tile.shortlists, units.sketches.block
    for place in range(0, keys.size, TILE):
        store(keys, place, fill(_BARRED))
    for step in range(n_blocks):
        block = (first_block + step) % len(units.sketches.starts)
        score(units, tile, block)
        _rank(units, tile, block * size, min(size, len(units.weights) - block * size))
    for place in range(0, keys.size, TILE):
        key = load(keys, place)
        store(keys, place, where_above(key, _BARRED, key & _UNIT_BITS, NONE))
