"""The rules on vectors, and the responsibilities of a maximum (Eq. 10).

A cached kernel can be compiled around a number and not around a function, so a rule is a number.
"""

import numpy as np

from mca_mpi.compiled.arithmetic import (
    as_bits,
    as_floats,
    fma,
    larger,
    magnitude,
    stronger,
    to_floats,
)
from mca_mpi.compiled.jit import inlined, subroutine
from mca_mpi.compiled.vector import SLAB, WIDE, Vector, load, prefetch, splat, store
from mca_mpi.mca.published.cpu.arrays import Sums

MAXIMUM, MAGNITUDE, SUM = range(3)
_LEAST_RATIO = 1 / 16  # its 19th power is 1e-23: no weight, and still no denormal
_SERIES = np.polynomial.Chebyshev.interpolate(lambda m: (m + 1.5) ** -0.95, 7, (-0.5, 0.5))
_OF_MANTISSA = tuple(map(float, _SERIES.convert(kind=np.polynomial.Polynomial).coef[::-1]))
_OF_EXPONENT = tuple(map(float, np.polyfit(np.arange(-1, 5), 2 ** (-0.95 * np.arange(-1, 5)), 5)))


@inlined
def join(rule: int, first: Vector, second: Vector) -> Vector:
    if rule == SUM:
        return first + second
    return larger(first, second) if rule == MAXIMUM else stronger(first, second)


@inlined
def _power_minus_095(sums: Vector) -> Vector:
    """For sums from ½ to 32. A root and a division would keep the divider busy for longer."""
    bits, c, k = as_bits(sums), _OF_MANTISSA, _OF_EXPONENT
    m = as_floats(bits & 0x007FFFFF | 0x3F800000) - 1.5
    e = fma(to_floats(bits & 0x7F800000), 2.0**-23, -127.0)
    high = fma(fma(fma(m, c[0], c[1]), m, c[2]), m, c[3])
    factor = fma(fma(fma(fma(fma(e, k[0], k[1]), e, k[2]), e, k[3]), e, k[4]), e, k[5])
    return fma(fma(fma(fma(high, m, c[4]), m, c[5]), m, c[6]), m, c[7]) * factor


@subroutine
def add_responsibilities(
    weights: np.ndarray, units: np.ndarray, slots: np.ndarray, mass: float, sums: Sums
) -> None:
    """Add mass·a_hd (Eq. 10) of the state `units[slots]` to the rows `slots` of `sums.shares`.

    With r = |W| / max |W|, a = r**19 · (Σ r**20)**-0.95, which cannot overflow. The units' rows
    of the sums are fetched meanwhile.
    """
    width, size, shares, powers = weights.shape[1], len(slots), sums.shares, sums.powers
    for d in range(0, width, SLAB):
        largest = splat(1e-30, WIDE)
        for i in range(size):
            largest = larger(largest, magnitude(load(weights, units[slots[i]] * width + d, WIDE)))
        inverse = 1.0 / largest
        summed = splat(0.0, WIDE)
        for i in range(size):
            w = magnitude(load(weights, units[slots[i]] * width + d, WIDE))
            prefetch(sums.numerators, units[slots[i]] * width + d, WIDE)
            prefetch(sums.denominators, units[slots[i]] * width + d, WIDE)
            ratio = larger(larger(w, 1e-30) * inverse, _LEAST_RATIO)
            square = ratio * ratio
            fourth = square * square
            eighth = fourth * fourth
            power = (eighth * eighth) * (square * ratio)
            store(powers, i * SLAB, power)
            summed = fma(power, ratio, summed)
        factor = _power_minus_095(summed) * mass
        for i in range(size):
            at = slots[i] * width + d
            store(shares, at, fma(load(powers, i * SLAB, WIDE), factor, load(shares, at, WIDE)))
