"""The kernel that tries out new units: halves of those that there are, and others beside them."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import Function, replaceable, unwrapped, variant
from mca_mpi.compiled.lines import SHORTS, dot, fill, load, magnitude, maximum, total, where_above
from mca_mpi.mca.search.integer import moves, sums
from mca_mpi.mca.search.integer.grid import Units
from mca_mpi.mca.search.integer.screen import screen
from mca_mpi.mca.search.integer.tile import SPAN, TILE, Tile
from mca_mpi.mca.search.integer.visit import Points, recall
from mca_mpi.mca.search.kernels.draws import NONE

_TRIED = 3


class Probe(NamedTuple):
    directions: np.ndarray
    """int16 (H, width): across each unit's divide."""
    births: Units
    """R units that are not in the model."""
    packed: sums.Packed
    unexplained: np.ndarray
    gains: np.ndarray
    """The results, (n,) and (R,)."""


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
def _probe(units: Units, tile: Tile, points: Points, probe: Probe) -> None:
    births, packed, slack = probe.births, probe.packed, noise_level(units) // 2
    for start in range(0, len(points.states), TILE):
        count = recall(units, tile, points, start)
        for n in range(count):
            moves.build_mean(units, tile, n)
            sums.prepare(units, tile, n, packed, 0, False)
            for i in range(tile.sizes[n]):
                unit = tile.states[n, i]
                half = side(units, tile, n, unit, probe.directions[unit])
                sums.add(units, unit, packed, 2 * unit + half)
            probe.unexplained[start + n] = (
                unexplained(units, tile, n) if tile.sizes[n] < units.cap else 0
            )
            tile.sizes[n] = 0  # these are not the births' numbers
        screen(births, tile, 0, len(births.sketches.starts))
        for n in range(count):
            for i in range(_TRIED if probe.unexplained[start + n] else 0):
                unit = tile.shortlists[i, n]
                if unit == NONE:
                    break
                net = moves.gain(births, tile, n, unit) - births.costs[unit]
                if net > 0:
                    probe.gains[unit] += net
                    sums.prepare(units, tile, n, packed, slack, False)  # so that it may spread
                    sums.add(births, unit, packed, 2 * len(units.weights) + unit)


@cache
def prober(form: str) -> Function:
    def probe_points(units: Units, tile: Tile, points: Points, probe: Probe) -> None:
        """As the general engine's `probe_rows`."""
        _probe(units, tile, points, probe)

    return variant(probe_points, form)
