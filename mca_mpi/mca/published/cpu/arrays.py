"""The arrays that the kernels take, in named groups, and how they are cut to fit the caches.

Shapes: n points; rows of D values, padded with zeros to Dp; H units, padded to Hp; and K places
for a point's states, in the order: Hp single-unit states, S multi-unit states, the empty state,
padding. Dp, Hp and K are multiples of `SLAB`. Data and weights come scaled to at most 1.
"""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.vector import LANES

UNIT_REGISTERS = 5
"""Two sums for each, and the operands, fill the 16 registers that the smallest targets have."""
UNIT_BLOCK = UNIT_REGISTERS * LANES
PIXEL_BLOCK = 1024 // LANES
"""A block of pixels by units is then 20 kB, and stays in the first-level cache."""
GROUP = 192
"""So many points' lists of values stay in the second-level cache, for all blocks."""
SLOTS = 16
"""The most candidates whose slot can travel through a sort in the low bits of a weight."""
UNUSED = 1e30
"""The error or score in a place that holds no state or unit."""


class Units(NamedTuple):
    weights: np.ndarray  # (Hp, Dp)
    panels: np.ndarray  # (blocks, Dp, UNIT_BLOCK): a pixel of a block is a few whole registers
    members: np.ndarray  # (S, γ) and (S,): the slots of each multi-unit state, and how many
    sizes: np.ndarray


class Points(NamedTuple):
    y: np.ndarray  # (n, Dp)
    observed: np.ndarray  # (n, Dp) of 1 and 0, or no rows where nothing is missing
    candidates: np.ndarray  # (n, H′): the unit in each slot
    errors: np.ndarray  # (n, K)
    q: np.ndarray  # (n, K)
    listed: np.ndarray  # room for a list of places
    starts: np.ndarray  # room for an offset into W for each slot


class Odds(NamedTuple):
    prior: np.ndarray  # (K,): each state's log odds against the empty one
    differ: bool  # whether the units' do, so that those of the others depend on the candidates
    precision: float
    magnitudes: np.ndarray  # (n,): the squared norms whose differences the fast errors are


class Limits(NamedTuple):
    """The least q of a multi-unit, and of a single-unit, state in the W statistics."""

    multi: float
    single: float


class Nonzeros(NamedTuple):
    """For each block of pixels, a list of the values that are not zero."""

    places: np.ndarray  # their offsets in a panel
    values: np.ndarray
    ends: np.ndarray  # where each point's part stops


class Ranking(NamedTuple):
    complements: np.ndarray  # (S,): the bit mask of the slots that each state leaves out
    room: np.ndarray  # for the ranked weights, masks and steps of two slabs
    table: np.ndarray  # over the sets of slots


class Sums(NamedTuple):
    """One thread's accumulators: float64, each holding `offset` plus its sum."""

    offset: float
    numerators: np.ndarray  # (H, Dp)
    denominators: np.ndarray  # the same, or Σ⟨s·sᵀ⟩ (H, H) for a sum
    shares: np.ndarray  # room for a point's responsibilities, (H′, Dp)
    powers: np.ndarray  # room for a state's, (γ, SLAB)
    slab: np.ndarray  # room for a slab of every point


class ByUnit(NamedTuple):
    """For each unit, the points at which it is likely alone."""

    points: np.ndarray  # (H, n)
    masses: np.ndarray  # (H, n): sign·q
    counts: np.ndarray  # (H,)
