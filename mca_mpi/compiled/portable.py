"""Floating-point functions whose every bit is the same on any processor, and which vectorise.

The C library's and NumPy's depend on the instruction set, as does the order of a fast sum.
"""

import math
from collections.abc import Callable
from functools import reduce
from itertools import product

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from mca_mpi.compiled.intrinsics import INT32, Array, fold, intrinsic
from mca_mpi.compiled.jit import inlined, kernel

STRIDE = 16
"""A `total` is that of so many interleaved sums, so its length is a multiple of this."""
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_TWO_TO_52 = int(np.float64(2.0**52).view(np.int64))
_LOG_2, _LOG_ROOT_TAU = 0.6931471805599453, 0.9189385332046728
_RECIPROCALS = 1 / np.arange(13, 0, -1)


@inlined
def log(x: float) -> float:
    """The natural logarithm, for the compiled functions of a part.

    It is several times as quick as `math.log`, and the same on every processor.

    Parameters
    ----------
    x : float
        Positive and finite.
    """
    bits = np.float64(x).view(np.int64) + ((1023 << 52) - _ROOT_HALF)
    exponent = np.int64(bits >> 52 | _TWO_TO_52).view(np.float64) - (2.0**52 + 1023)
    near_one = np.int64((bits & (1 << 52) - 1) + _ROOT_HALF).view(np.float64)
    z = (near_one - 1) / (near_one + 1)
    s = z * z  # the series of 2·atanh(z), in two halves that run side by side
    low = 2 / 3 + s * (2 / 5 + s * (2 / 7 + s * (2 / 9)))
    high = 2 / 11 + s * (2 / 13 + s * (2 / 15 + s * (2 / 17 + s * (2 / 19))))
    return exponent * _LOG_2 + z * (2 + s * (low + (s * s) * (s * s) * high))


@inlined
def log_gamma(x: float) -> float:
    """log Γ(x), as `log` is to `math.log`.

    Parameters
    ----------
    x : float
        From 1e-30 to 1e38.
    """
    up = x + 8  # from here on, five terms of Stirling's series are good to 1e-13
    s = 1 / (up * up)
    series = 1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188))))
    skipped = x * (x + 1) * (x + 2) * (x + 3) * (x + 4) * (x + 5) * (x + 6) * (x + 7)
    return (up - 0.5) * log(up) - up + _LOG_ROOT_TAU + series / up - log(skipped)


@inlined
def exp(x: float) -> float:
    """e^x for |x| < 700, as `log` is to `math.log`."""
    twos = np.rint(x * (1 / _LOG_2))
    r, series = x - twos * _LOG_2, 1.0
    for reciprocal in _RECIPROCALS:
        series = 1 + series * (r * reciprocal)
    return series * np.int64(np.int64(twos) + 1023 << 52).view(np.float64)


@kernel
def _fill_logs(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = log(values[i])


def logs(values: np.ndarray) -> np.ndarray:
    """The `log` of each entry of an array."""
    found = np.array(values, float, order="C")
    _fill_logs(found.reshape(-1))
    return found


def each(function: Callable[[float], float], values: np.ndarray) -> np.ndarray:
    """A function of `math` for a vector, since NumPy's own differ between processors."""
    return np.fromiter(map(function, values.tolist()), float, len(values))


def _sums(builder: ir.IRBuilder, terms: list[list[ir.Value]], length: ir.Value) -> list[ir.Value]:
    """For each list of pointers to factors, the sum of their products."""
    register = ir.VectorType(ir.DoubleType(), STRIDE)
    places = [cgutils.alloca_once_value(builder, register(None)) for _ in terms]
    with cgutils.for_range(builder, builder.udiv(length, length.type(STRIDE))) as loop:
        for place, pointers in zip(places, terms, strict=True):
            starts = (builder.bitcast(it, register.as_pointer()) for it in pointers)
            factors = (builder.load(builder.gep(it, [loop.index]), align=8) for it in starts)
            builder.store(builder.fadd(builder.load(place), reduce(builder.fmul, factors)), place)
    folded = (fold(builder, ir.IRBuilder.fadd, builder.load(it)) for it in places)
    return [builder.extract_element(it, INT32(0)) for it in folded]


@intrinsic(lambda values, _: types.float64(values, types.intp))
def total(builder: ir.IRBuilder, values: Array, length: ir.Value) -> ir.Value:
    """The sum of the first `length` of some contiguous float64 values."""
    return _sums(builder, [[values.data]], length)[0]


@intrinsic(lambda one, other, _: types.float64(one, other, types.intp))
def dot(builder: ir.IRBuilder, one: Array, other: Array, length: ir.Value) -> ir.Value:
    """The `total` of their products."""
    return _sums(builder, [[one.data, other.data]], length)[0]


@intrinsic(lambda one, other, _: types.UniTuple(types.float64, 9)(one, other, types.intp))
def nine_dots(builder: ir.IRBuilder, one: Array, other: Array, length: ir.Value) -> list[ir.Value]:
    """Those of the first three rows of one matrix with the first three of another."""
    rows = (
        [builder.gep(it.data, [builder.mul(length, length.type(i))]) for i in range(3)]
        for it in (one, other)
    )
    return _sums(builder, list(map(list, product(*rows))), length)
