"""The 16 points that a thread works on at once, and what a rule makes of their weights."""

from typing import NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from mca_mpi.compiled.jit import Function, replaceable
from mca_mpi.compiled.lines import (
    INTS,
    SHORTS,
    Line,
    dot,
    magnitude,
    maximum,
    minimum,
    surplus,
    where_above,
    where_equal,
)
from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.mca.search.integer.grid import BLOCK, UNOBSERVED, Units
from mca_mpi.mca.search.kernels.found import CANDIDATE
from mca_mpi.mca.settings import MAX_CAUSES

TILE = INTS
SPAN = 64 * SHORTS
"""So many squared errors cannot overflow a line of int32."""


class Tile(NamedTuple):
    y: np.ndarray
    """int16 (TILE, width), like `means`: those of the states."""
    means: np.ndarray
    states: np.ndarray
    """(TILE, MAX_CAUSES + 1): the active units, ascending."""
    sizes: np.ndarray
    removed: np.ndarray
    """(TILE,): the unit that was taken out of each state to look for a better one, or NONE."""
    shortlists: np.ndarray
    """int32 (length, TILE): the units that the screen ranks highest, or NONE."""
    candidates: np.ndarray
    """Of one point."""
    drafts: np.ndarray
    """(2, MAX_CAUSES + 1): one point's states while two are compared."""
    scores: np.ndarray
    squares: np.ndarray
    scratch: np.ndarray
    """Room for the screen's scores and transpositions, and for two rows."""
    products: np.ndarray
    """For a sum: int32 (TILE, units), and room for the points laid across the lines."""
    panel: np.ndarray
    n_features: int


def make_tile(width: int, length: int, n_products: int = 0, n_features: int = 0) -> Tile:
    y, means = aligned_zeros((2, TILE, width), np.int16)
    sizes, removed = np.zeros((2, TILE), int)
    return Tile(
        *(y, means, np.zeros((TILE, MAX_CAUSES + 1), int), sizes, removed),
        aligned_zeros((length, TILE), np.int32),
        np.zeros(length + 2 + MAX_CAUSES, CANDIDATE),
        np.zeros((2, MAX_CAUSES + 1), int),
        aligned_zeros((BLOCK, TILE), np.int32),
        aligned_zeros((2, TILE, 2 * TILE), np.int16),
        aligned_zeros((2, width), np.int16),
        aligned_zeros((TILE, n_products), np.int32),
        aligned_zeros((TILE, width if n_products else 0), np.int16),
        n_features,
    )


def _by_rule(for_maximum: Function, for_magnitude: Function) -> Function:
    """A compiled function of (`Units.form`, a, b)."""

    def function(signed: bool | None, a: Line, b: Line) -> Line:
        raise TypeError("only a kernel can call this")

    overload(function, strict=False, jit_options={"forceinline": True})(
        lambda signed, a, b: for_magnitude if signed == types.boolean else for_maximum
    )
    return function


winner = _by_rule(
    lambda signed, a, b: maximum(a, b),
    lambda signed, a, b: where_above(magnitude(b), magnitude(a), b, a),
)
loser = _by_rule(
    lambda signed, a, b: minimum(a, b),
    lambda signed, a, b: where_above(magnitude(b), magnitude(a), a, b),
)
change = _by_rule(
    lambda signed, a, b: surplus(b, a),
    lambda signed, a, b: where_above(magnitude(b), magnitude(a), b - a, 0),
)
"""winner(a, b) − a."""


@replaceable
def blank(units: Units, y: Line) -> Line:
    """The mean of no cause."""
    return where_equal(y, UNOBSERVED, UNOBSERVED, 0)


@replaceable
def pair_errors(units: Units, y: Line, mean: Line) -> Line:
    """The error, in pairs of values."""
    return dot(y - mean, y - mean)


@replaceable
def gradient(units: Units, y: Line, mean: Line) -> Line:
    """How fast the error falls as the mean rises."""
    return (y - mean) + (y - mean)


@replaceable
def slope(units: Units, gradient: Line, step: Line) -> Line:
    """The same, on average over a step."""
    return gradient - step
