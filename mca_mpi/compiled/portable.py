"""Floating-point functions whose every bit is the same on any processor, and which vectorise.

The C library's and NumPy's depend on the instruction set, as does the order of a fast sum.
"""

import math

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from mca_mpi.compiled.jit import inlined

STRIDE = 16
"""A `total` is that of so many interleaved sums, so its length is a multiple of this."""
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_TWO_TO_52 = int(np.float64(2.0**52).view(np.int64))
_LOG_2, _LOG_ROOT_TAU = 0.6931471805599453, 0.9189385332046728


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


@intrinsic
def total(typing: object, values: types.Array, length: types.Type) -> object:
    """The sum of the first `length` of some contiguous float64 values."""
    register = ir.VectorType(ir.DoubleType(), STRIDE)

    def lower(context: BaseContext, builder: ir.IRBuilder, _: Signature, args: list) -> ir.Value:
        data = context.make_array(values)(context, builder, args[0]).data
        sums = cgutils.alloca_once_value(builder, register(None))
        with cgutils.for_range(builder, builder.udiv(args[1], args[1].type(STRIDE))) as loop:
            place = builder.gep(builder.bitcast(data, register.as_pointer()), [loop.index])
            builder.store(builder.fadd(builder.load(sums), builder.load(place, align=8)), sums)
        whole = builder.load(sums)
        parts = [builder.extract_element(whole, ir.IntType(32)(i)) for i in range(STRIDE)]
        while half := len(parts) // 2:
            parts = list(map(builder.fadd, parts[:half], parts[half:]))
        return parts[0]

    return types.float64(values, types.intp), lower
