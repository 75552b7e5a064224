"""Arithmetic on signed bytes, which lie four to a lane in vectors of int32.

Products of bytes have no generic form in LLVM, so they are quick only where they are `AVAILABLE`.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types

from mca_mpi.compiled import intrinsics
from mca_mpi.compiled.intrinsics import LANES, Array, Registers, Vector, elementwise, intrinsic
from mca_mpi.compiled.target import cpu_features

AVAILABLE = ("avx512bw" if LANES == 16 else "avx2") in cpu_features()
_FUSED = "avx512vnni" in cpu_features()
_BYTES, _SHORTS, _INTS = (ir.VectorType(ir.IntType(8 * n), 4 * LANES // n) for n in (1, 2, 4))
_ONES = _INTS([0x01010101] * LANES)
_FOUR_REGISTERS = Vector(types.int32, 4)


def _bytewise(emit: intrinsics.Emit) -> Callable[..., Any]:
    @wraps(emit)
    def on_bytes(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
        result = emit(builder, *(builder.bitcast(operand, _BYTES) for operand in operands))
        return builder.bitcast(result, _INTS)

    return elementwise(on_bytes)


add = _bytewise(lambda builder, a, b: builder.add(a, b))
subtract = _bytewise(lambda builder, a, b: builder.sub(a, b))
maximum = _bytewise(intrinsics.choose(">"))
minimum = _bytewise(intrinsics.choose("<"))
magnitude = _bytewise(intrinsics.absolute)
where_above = _bytewise(intrinsics.where(">"))
"""(a, b, yes, no): `yes` where a > b, and `no` elsewhere."""


@_bytewise
def where_set(builder: ir.IRBuilder, a: ir.Value, yes: ir.Value) -> ir.Value:
    """`yes` where a is not zero, and zero elsewhere."""
    return intrinsics.where("!=")(builder, a, _BYTES(None), yes, _BYTES(None))


def _in_pairs(builder: ir.IRBuilder, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
    name = "x86.avx512.pmaddubs.w.512" if LANES == 16 else "x86.avx2.pmadd.ub.sw"
    operands = builder.bitcast(unsigned, _BYTES), builder.bitcast(signed, _BYTES)
    return intrinsics.call(builder, name, _SHORTS, *operands)


def _in_fours(builder: ir.IRBuilder, pairs: ir.Value) -> ir.Value:
    name = "x86.avx512.pmaddw.d.512" if LANES == 16 else "x86.avx2.pmadd.wd"
    ones = _SHORTS([1] * _SHORTS.count)
    return intrinsics.call(builder, name, _INTS, builder.bitcast(pairs, _SHORTS), ones)


def emit_products(builder: ir.IRBuilder, sums: ir.Value, u: ir.Value, s: ir.Value) -> ir.Value:
    if _FUSED:
        return intrinsics.add_by_vnni(builder, "vpdpbusd", sums, u, s)
    if AVAILABLE:
        return builder.add(sums, _in_fours(builder, _in_pairs(builder, u, s)))
    to_bottom = _INTS([24] * LANES)
    for to_top in (_INTS([shift] * LANES) for shift in (0, 8, 16, 24)):
        one, other = builder.shl(u, to_top), builder.shl(s, to_top)
        sums = builder.add(
            sums, builder.mul(builder.lshr(one, to_bottom), builder.ashr(other, to_bottom))
        )
    return sums


add_products = elementwise(emit_products)
"""(sums, unsigned, signed): each lane gains its four products, which must be below 2¹⁴."""


@elementwise
def add_two_products(
    builder: ir.IRBuilder, sums: ir.Value, u: ir.Value, s: ir.Value, v: ir.Value, t: ir.Value
) -> ir.Value:
    """(sums, unsigned, signed, unsigned, signed), for products below 2¹³."""
    if _FUSED:
        return emit_products(builder, emit_products(builder, sums, u, s), v, t)
    pairs = builder.add(_in_pairs(builder, u, s), _in_pairs(builder, v, t))
    return builder.add(sums, _in_fours(builder, pairs))


@elementwise
def tally(builder: ir.IRBuilder, so_far: ir.Value, values: ir.Value) -> ir.Value:
    """One of up to 128 additions to a tally that started at 0. `tallied` reads it."""
    if _FUSED:
        return emit_products(builder, so_far, _ONES, values)
    pairs = builder.add(builder.bitcast(so_far, _SHORTS), _in_pairs(builder, _ONES, values))
    return builder.bitcast(pairs, _INTS)


tallied = elementwise(lambda builder, tally: tally if _FUSED else _in_fours(builder, tally))


@intrinsic(lambda values: values == _FOUR_REGISTERS and Vector(types.int32, 1)(values))
def narrow(builder: ir.IRBuilder, values: Registers) -> Registers:
    """The low bytes of four registers of int32, in their order, in one."""
    parts = [builder.trunc(it, ir.VectorType(ir.IntType(8), LANES)) for it in values]
    while len(parts) > 1:
        low, high, *rest = parts
        parts = [*rest, intrinsics.shuffle(builder, low, high, range(2 * low.type.count))]
    return [builder.bitcast(parts[0], _INTS)]


@intrinsic(
    lambda array, *_: array.dtype == types.int32 and types.void(array, types.intp, _FOUR_REGISTERS)
)
def store_totals(builder: ir.IRBuilder, array: Array, offset: ir.Value, values: Registers) -> None:
    """Write the sum of each of four registers of int32, from `offset` on."""

    def merge(a: ir.Value, b: ir.Value, size: int) -> ir.Value:
        return builder.add(*intrinsics.swap_blocks(builder, a, b, size))

    a, b, c, d = values
    sums = merge(merge(a, b, 1), merge(c, d, 1), 2)
    array.store(builder, offset, [intrinsics.fold(builder, ir.IRBuilder.add, sums, lanes=4)])
