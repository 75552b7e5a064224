"""Element-wise functions and reductions of vectors."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types

from mca_mpi.compiled.intrinsics import (
    INT32,
    LANES,
    Emit,
    Registers,
    Vector,
    absolute,
    call_on_floats,
    choose,
    elementwise,
    fold,
    intrinsic,
    is_integer,
    where,
)
from mca_mpi.compiled.jit import inlined
from mca_mpi.compiled.target import has_fma

_INTEGERS = ir.VectorType(INT32, LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)


def _choose_by_bits(relation: str) -> Emit:
    def emit(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        x, y = builder.bitcast(a, _INTEGERS), builder.bitcast(b, _INTEGERS)
        return builder.bitcast(choose(relation)(builder, x, y), a.type)

    return emit


fma = elementwise(lambda builder, a, b, c: call_on_floats(builder, "fmuladd", a, b, c))
magnitude = elementwise(absolute)
maximum = elementwise(choose(">"))
minimum = elementwise(choose("<"))
# Floats order like their bits unless both are negative, and an integer comparison leaves the
# multiply units free.
larger = elementwise(_choose_by_bits(">"))
smaller = elementwise(_choose_by_bits("<"))
zero_unless_above = elementwise(
    lambda builder, value, x, limit: where(">")(builder, x, limit, value, value.type(None))
)
widen = elementwise(lambda builder, a: builder.fpext(a, _DOUBLES), types.float64)
truncate = elementwise(lambda builder, a: builder.fptosi(a, _INTEGERS), types.int32)
to_floats = elementwise(lambda builder, a: builder.sitofp(a, _FLOATS), types.float32)
as_bits = elementwise(lambda builder, a: builder.bitcast(a, _INTEGERS), types.int32)
as_floats = elementwise(lambda builder, a: builder.bitcast(a, _FLOATS), types.float32)


@elementwise
def stronger(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """The operand of larger magnitude, with its sign; the first on a tie."""
    return where("<")(builder, absolute(builder, a), absolute(builder, b), b, a)


@elementwise
def add_on_grid(
    builder: ir.IRBuilder, total: ir.Value, x: ir.Value, weight: ir.Value, offset: ir.Value
) -> ir.Value:
    """total + x·weight, the term rounded to the grid of `offset`, at which `total` started.

    One FMA does this, and the sum is the same in any order, provided that no term falls exactly
    between two grid points, where rounding would look at `total`. A weight from `odd` rules that
    out: the product then has a bit set far below the grid.
    """
    if has_fma():
        return call_on_floats(builder, "fma", x, weight, total)
    return builder.fadd(total, builder.fsub(builder.fadd(builder.fmul(x, weight), offset), offset))


@intrinsic(lambda _: types.float64(types.float64))
def odd(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    """The number as a float64 whose last bit is set."""
    bits = builder.bitcast(number, ir.IntType(64))
    return builder.bitcast(builder.or_(bits, bits.type(1)), ir.DoubleType())


def _reduction(emit: Emit) -> Callable[..., Any]:
    @intrinsic(lambda vector: vector.dtype(vector))
    def reduction(builder: ir.IRBuilder, parts: Registers) -> ir.Value:
        while len(parts) > 1:
            parts = [*parts[2:], emit(builder, parts[0], parts[1])]
        return builder.extract_element(fold(builder, emit, parts[0]), INT32(0))

    return reduction


total = _reduction(lambda builder, a, b: builder.add(a, b) if is_integer(a) else builder.fadd(a, b))
least = _reduction(choose("<"))
greatest = _reduction(choose(">"))


@intrinsic(lambda vector: Vector(vector.dtype, 1)(vector))
def fold_minimum(builder: ir.IRBuilder, vector: Registers) -> Registers:
    """The least of each lane over a vector's registers."""
    return [reduce(partial(choose("<"), builder), vector)]


@intrinsic(lambda a, b: a == b and a.count * LANES <= 64 and types.int64(a, b))
def at_least(builder: ir.IRBuilder, a: Registers, b: Registers) -> ir.Value:
    """A bit for each of up to 64 places, set where a >= b."""
    bits = ir.IntType(64)(0)
    for i, pair in enumerate(zip(a, b, strict=True)):
        found = builder.bitcast(builder.fcmp_ordered(">=", *pair), ir.IntType(LANES))
        moved = builder.shl(builder.zext(found, bits.type), bits.type(i * LANES))
        bits = builder.or_(bits, moved)
    return bits


@intrinsic(lambda _: types.int64(types.int64))
def lowest_bit(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    """The place of the lowest set bit."""
    return builder.cttz(bits, ir.IntType(1)(0))


EXP_FLOOR = -30.0
_ROUNDER = 1.5 * 2.0**23 + 127  # leaves the biased exponent in the sum's low bits
_LOG_2 = math.log(2.0)


@inlined
def exp(x: Vector) -> Vector:
    """e**x for float32 x <= 0. It is 0 from `EXP_FLOOR` down, so no product is denormal."""
    clipped = maximum(x, EXP_FLOOR)
    shifted = fma(clipped, 1 / _LOG_2, _ROUNDER)
    r = fma(shifted - _ROUNDER, -_LOG_2, clipped)
    series = fma(fma(fma(r, 1 / 720, 1 / 120), r, 1 / 24), r, 1 / 6)
    series = fma(fma(fma(series, r, 1 / 2), r, 1.0), r, 1.0)
    return zero_unless_above(series * as_floats(as_bits(shifted) << 23), x, EXP_FLOOR)
