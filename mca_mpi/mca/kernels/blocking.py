"""How the kernels cut their work to fit registers and caches."""

from mca_mpi.compiled.vector import LANES

WIDE = 4
"""Registers that a loop over pixels or states takes at once, to hide the latency of its sums."""
SLAB = WIDE * LANES

UNIT_REGISTERS = 5
"""Two sums for each, and the operands, fill the 16 registers that the smallest targets have."""
UNIT_BLOCK = UNIT_REGISTERS * LANES

PIXEL_BLOCK = 1024 // LANES
"""A block of pixels by units is then 20 kB, and stays in the first-level cache."""

UNUSED = 1e30
"""The error or score in a place that holds no state or unit."""


def padded(size: int, multiple: int = SLAB) -> int:
    return -(-size // multiple) * multiple
