"""Vectors of one cache line, for Numba kernels whose bits must not depend on the processor.

A `Line` holds 32 int16, or 16 int32 or float32, whatever the width of the registers: LLVM splits it
to fit. No instruction set is assumed. Operands, arrays and offsets are as in `vector.py`.
"""

from llvmlite import ir
from numba import types
from numba.extending import register_model

from mca_mpi.compiled import intrinsics, vector
from mca_mpi.compiled.intrinsics import INT32, Array, Registers, Vector, elementwise, intrinsic
from mca_mpi.compiled.target import cpu_features

SHORTS, INTS = 32, 16


class Line(Vector):
    """A vector of one register of 64 bytes. It also annotates such a value in a kernel."""

    @property
    def lanes(self) -> int:
        return {types.int16: SHORTS, types.int32: INTS, types.float32: INTS}[self.dtype]


register_model(Line)(intrinsics.VectorModel)
_SHORTS, _INTS, _FLOATS = Line(types.int16), Line(types.int32), Line(types.float32)

store = vector.store
where_above = elementwise(intrinsics.where(">"))
"""(a, b, yes, no): `yes` where a > b, and `no` elsewhere."""
where_equal = elementwise(intrinsics.where("=="))
maximum = elementwise(intrinsics.choose(">"))
minimum = elementwise(intrinsics.choose("<"))
magnitude = elementwise(intrinsics.absolute)
as_shorts = elementwise(lambda builder, a: builder.bitcast(a, _SHORTS.register), types.int16)
as_ints = elementwise(lambda builder, a: builder.bitcast(a, _INTS.register), types.int32)


@elementwise
def surplus(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """max(a − b, 0), for a and b that are not negative."""
    return builder.select(builder.icmp_unsigned(">", a, b), builder.sub(a, b), a.type(None))


@elementwise
def float_bits(builder: ir.IRBuilder, a: ir.Value, factor: ir.Value) -> ir.Value:
    """The bits of the float32 a·factor, where `factor` too is given by its bits."""
    floats = ir.VectorType(ir.FloatType(), INTS)
    product = builder.fmul(builder.sitofp(a, floats), builder.bitcast(factor, floats))
    return builder.bitcast(product, a.type)


def _dot(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    wide = ir.VectorType(INT32, SHORTS)
    products = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
    even = intrinsics.shuffle(builder, products, products, range(0, SHORTS, 2))
    return builder.add(even, intrinsics.shuffle(builder, products, products, range(1, SHORTS, 2)))


dot = elementwise(_dot, types.int32)
"""The products of two lines of int16, added in neighbouring pairs, as int32."""


@intrinsic(lambda sums, a, b: _INTS(_INTS, _SHORTS, _SHORTS))
def add_dot(builder: ir.IRBuilder, sums: Registers, a: Registers, b: Registers) -> Registers:
    """sums + dot(a, b), in one instruction where there is one."""
    if "avx512vnni" in cpu_features():
        return [intrinsics.add_by_vnni(builder, "vpdpwssd", sums[0], a[0], b[0])]
    return [builder.add(sums[0], _dot(builder, a[0], b[0]))]


@intrinsic(lambda line: (types.float64 if line == _FLOATS else types.int64)(line))
def total(builder: ir.IRBuilder, line: Registers) -> ir.Value:
    if intrinsics.is_integer(line[0]):
        wide = builder.sext(line[0], ir.VectorType(ir.IntType(64), line[0].type.count))
        return builder.extract_element(intrinsics.fold(builder, ir.IRBuilder.add, wide), INT32(0))
    folded = intrinsics.fold(builder, ir.IRBuilder.fadd, line[0])
    return builder.fpext(builder.extract_element(folded, INT32(0)), ir.DoubleType())


@intrinsic(lambda line: line.dtype(line))
def greatest(builder: ir.IRBuilder, line: Registers) -> ir.Value:
    folded = intrinsics.fold(builder, intrinsics.choose(">"), line[0])
    return builder.extract_element(folded, INT32(0))


@intrinsic(lambda array: array.dtype == types.int16 and types.CPointer(types.int32)(array))
def flat_pairs(builder: ir.IRBuilder, array: Array) -> ir.Value:
    """A pointer to the pairs of an array of int16, as int32."""
    return builder.bitcast(array.data, INT32.as_pointer())


@intrinsic(lambda it: _FLOATS(types.float32) if isinstance(it, types.Float) else _INTS(types.int32))
def fill(builder: ir.IRBuilder, number: ir.Value) -> Registers:
    """A line of int32 for an integer, else of float32."""
    return [intrinsics.repeat(builder, number, INTS)]


@intrinsic(lambda array, _: Line(array.dtype)(array, types.intp))
def load(builder: ir.IRBuilder, array: Array, offset: ir.Value) -> Registers:
    return array.load(builder, offset, Line(array.dtype).register)


@intrinsic(lambda array, _: array.dtype == types.int16 and _INTS(array, types.intp))
def load_widened(builder: ir.IRBuilder, array: Array, offset: ir.Value) -> Registers:
    """16 values of an int16 array, as a line of int32."""
    (shorts,) = array.load(builder, offset, ir.VectorType(ir.IntType(16), INTS))
    return [builder.sext(shorts, _INTS.register)]


@intrinsic(lambda array, _: types.void(array, types.intp))
def transpose(builder: ir.IRBuilder, array: Array, offset: ir.Value) -> None:
    """Transpose the 16 lines from `offset` on, as a square of 32-bit values, in place."""
    rows = array.load(builder, offset, _INTS.register, INTS)
    for step in (8, 4, 2, 1):  # swap the off-diagonal blocks of each size
        for i in (i for i in range(INTS) if not i & step):
            rows[i], rows[i + step] = intrinsics.swap_blocks(builder, rows[i], rows[i + step], step)
    array.store(builder, offset, rows)
