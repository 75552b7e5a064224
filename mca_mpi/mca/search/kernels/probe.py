"""The kernel that tries out new units: halves of those that there are, and others beside them."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mca_mpi.compiled.jit import replaceable, unwrapped, variant
from mca_mpi.compiled.lines import SHORTS, dot, fill, load, magnitude, maximum, total, where_above
from mca_mpi.mca.search.kernels import moves, sums
from mca_mpi.mca.search.kernels.grid import Units
from mca_mpi.mca.search.kernels.screen import screen
from mca_mpi.mca.search.kernels.tile import NONE, SPAN, TILE, Tile
from mca_mpi.mca.search.kernels.visit import recall

_TRIED = 3


class Probe(NamedTuple):
    directions: np.ndarray
    """int16 (H, width): across each unit's divide."""
    recruits: Units
    """R units that are not in the model."""


@replaceable
def noise_level(units: Units) -> int:
    return min(int(math.sqrt(units.nat / 2)), 2047)


@replaceable
def side(units: Units, tile: Tile, n: int, unit: int, direction: np.ndarray) -> bool:
    """Whether the point lies along the direction from the unit, on the values that it wins."""
    y, mean, row, summed = tile.y[n], tile.means[n], units.weights[unit], 0
    for start in range(0, len(y), SPAN):
        products = fill(0)
        for d in range(start, min(start + SPAN, len(y)), SHORTS):
            weight, size = load(row, d), magnitude(load(mean, d))
            residual = where_above(size - (size >> 4), magnitude(weight), 0, load(y, d) - weight)
            products = products + dot(residual, load(direction, d))
        summed += total(products)
    return summed > 0


@replaceable
def unexplained(units: Units, tile: Tile, n: int) -> int:
    """The squares of what the point has beyond its mean and the noise."""
    y, mean, noise, summed = tile.y[n], tile.means[n], 2 * noise_level(units), 0
    for start in range(0, len(y), SPAN):
        squares = fill(0)
        for d in range(start, min(start + SPAN, len(y)), SHORTS):
            beyond = maximum(magnitude(load(y, d)) - magnitude(load(mean, d)) - noise, 0)
            squares = squares + dot(beyond, beyond)
        summed += total(squares)
    return summed


@unwrapped
def _probe(
    units: Units,
    tile: Tile,
    rows: Any,
    states: np.ndarray,
    probe: Probe,
    packed: sums.Packed,
    out: Any,
) -> None:
    (lacks, gains), recruits, slack = out, probe.recruits, noise_level(units) // 2
    for start in range(0, len(states), TILE):
        count = recall(units, tile, rows, states, start)
        for n in range(count):
            moves.build_mean(units, tile, n)
            sums.prepare(units, tile, n, packed, 0, False)
            for i in range(tile.sizes[n]):
                unit = tile.states[n, i]
                half = side(units, tile, n, unit, probe.directions[unit])
                sums.add(units, unit, packed, 2 * unit + half)
            lacks[start + n] = unexplained(units, tile, n) if tile.sizes[n] < units.cap else 0
            tile.sizes[n] = 0  # these are not the recruits' numbers
        screen(recruits, tile, 0, len(recruits.sketches.starts))
        for n in range(count):
            for i in range(_TRIED if lacks[start + n] else 0):
                unit = tile.shortlists[i, n]
                if unit == NONE:
                    break
                net = moves.gain(recruits, tile, n, unit) - recruits.costs[unit]
                if net > 0:
                    gains[unit] += net
                    sums.prepare(units, tile, n, packed, slack, False)  # so that it may spread
                    sums.add(recruits, unit, packed, 2 * len(units.weights) + unit)


@cache
def prober(form: str) -> Any:
    def probe_points(
        units: Units,
        tile: Tile,
        rows: Any,
        states: np.ndarray,
        probe: Probe,
        packed: sums.Packed,
        out: Any,
    ) -> None:
        """Add each point to row 2h or 2h + 1 of each of its units h, by its side, and to row
        2H + r of each recruit r that it would take.

        `out` is what each point lacks (n,), and each recruit's net gain (R,).
        """
        _probe(units, tile, rows, states, probe, packed, out)

    return variant(probe_points, form)
