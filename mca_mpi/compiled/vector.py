"""Vectors for Numba kernels, in the width of whatever processor compiles them.

A `Vector` is a few registers of `LANES` values each. Kernels spell out their own vector
arithmetic because the auto-vectoriser neither keeps blocks of sums in registers nor reorders a
sum without fast-math. Only generic LLVM operations are used, so no instruction set is assumed.

Operands may be vectors or numbers; a number, or a vector of one register, is repeated to fit.
Arrays must be C-contiguous, and an offset counts elements whatever their shape.
"""

import math

import numpy as np
import numpy.typing as npt
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature

from mca_mpi.compiled.intrinsics import (
    INT32,
    LANES,
    Array,
    Registers,
    Vector,
    call,
    intrinsic,
    repeat,
)

WIDE = 4
"""Registers that a loop takes at once, to hide the latency of its sums."""
SLAB = WIDE * LANES


def padded(size: int) -> int:
    return -(-size // SLAB) * SLAB


def aligned_zeros(shape: int | tuple[int, ...], dtype: npt.DTypeLike = np.float32) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.__array_interface__["data"][0] % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


@intrinsic(lambda array, _, n: Vector(array.dtype, n.literal_value)(array, types.intp, n))
def load(builder: ir.IRBuilder, array: Array, offset: ir.Value, count: int) -> Registers:
    """`count` registers from `offset` on."""
    return array.load(builder, offset, Vector(array.dtype).register, count)


@intrinsic(lambda array, _, it: array.dtype == it.dtype and types.void(array, types.intp, it))
def store(builder: ir.IRBuilder, array: Array, offset: ir.Value, vector: Registers) -> None:
    array.store(builder, offset, vector)


def _splat_signature(number: types.Number, count: types.IntegerLiteral) -> Signature:
    dtype = types.int32 if isinstance(number, types.Integer) else types.float32
    return Vector(dtype, count.literal_value)(dtype, count)


@intrinsic(_splat_signature)
def splat(builder: ir.IRBuilder, number: ir.Value, count: int) -> Registers:
    """`count` registers filled with a number: int32 for an integer, else float32."""
    return [repeat(builder, number, LANES)] * count


@intrinsic(lambda number: number(number))
def opaque(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    """The integer itself, hidden from the optimiser.

    A loop whose counter passes through it is not unrolled, which would interleave two rounds and
    spill the sums of a loop that already fills the registers.
    """
    kind = ir.FunctionType(number.type, [number.type])
    return builder.asm(kind, "", "=r,0", [number], side_effect=False)


@intrinsic(lambda array, _, count: types.void(array, types.intp, count))
def prefetch(builder: ir.IRBuilder, array: Array, offset: ir.Value, count: int) -> None:
    """Start fetching `count` registers' worth of an array. An offset beyond its end is harmless."""
    start = builder.bitcast(builder.gep(array.data, [offset]), cgutils.voidptr_t)
    for_reading, into_second_level, as_data = map(INT32, (0, 2, 1))
    for byte in range(0, count * LANES * array.dtype.bitwidth // 8, 64):
        line = builder.gep(start, [INT32(byte)])
        call(builder, "prefetch.p0", ir.VoidType(), line, for_reading, into_second_level, as_data)
