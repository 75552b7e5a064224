"""Functions that work across the registers of one vector: sorts and subset sums."""

from collections.abc import Iterator

from llvmlite import ir
from numba import types

from mca_mpi.compiled.intrinsics import (
    INT32,
    LANES,
    Array,
    Registers,
    Vector,
    choose,
    intrinsic,
    shuffle,
)


def sorting_network(n: int) -> Iterator[tuple[int, int]]:
    """The comparisons of Batcher's merge-exchange sort of n items."""
    top = 1 << max(0, (n - 1).bit_length() - 1)
    bit = top
    while bit:
        span, wanted, distance = top, 0, bit
        while True:
            yield from ((i, i + distance) for i in range(n - distance) if i & bit == wanted)
            if span == bit:
                break
            span, wanted, distance = span // 2, bit, span - bit
        bit //= 2


_across = intrinsic(lambda vector: vector.dtype == types.int32 and vector(vector))


@_across
def sort_descending(builder: ir.IRBuilder, items: Registers) -> Registers:
    """Sort each lane."""
    for i, j in sorting_network(len(items)):
        a, b = items[i], items[j]
        items[i] = choose(">")(builder, a, b)
        items[j] = choose("<")(builder, a, b)
    return items


@_across
def numbered(builder: ir.IRBuilder, items: Registers) -> Registers:
    """Replace the low four bits of each value by the number of its register."""
    kind = items[0].type
    cleared = (builder.and_(item, kind([-16] * LANES)) for item in items)
    return [builder.or_(item, kind([i] * LANES)) for i, item in enumerate(cleared)]


@_across
def subset_sums(builder: ir.IRBuilder, items: Registers) -> Registers:
    """Each place gets the sum over the places whose index is a subset of its own index's bits."""
    zero = items[0].type(None)
    for bit in (1 << i for i in range((LANES - 1).bit_length())):
        lanes = [lane - bit if lane & bit else LANES + lane for lane in range(LANES)]
        items = [builder.add(item, shuffle(builder, item, zero, lanes)) for item in items]
    for bit in (1 << i for i in range((len(items) - 1).bit_length())):
        items = [builder.add(x, items[i - bit]) if i & bit else x for i, x in enumerate(items)]
    return items


@intrinsic(lambda a, starts, _, n: Vector(a.dtype, n.literal_value)(a, starts, types.intp, n))
def load_rows(
    builder: ir.IRBuilder, array: Array, starts: Array, offset: ir.Value, count: int
) -> Registers:
    """Register i from the offset `starts[i] + offset`, for int64 `starts`."""
    registers = []
    for i in range(count):
        start = builder.load(builder.gep(starts.data, [INT32(i)]))
        registers += array.load(builder, builder.add(start, offset), Vector(array.dtype).register)
    return registers


@intrinsic(lambda array, offset, stride, vector: types.void(array, types.intp, types.intp, vector))
def store_rows(
    builder: ir.IRBuilder, array: Array, offset: ir.Value, stride: ir.Value, vector: Registers
) -> None:
    """Write register i at `offset + i * stride`."""
    for register in vector:
        array.store(builder, offset, [register])
        offset = builder.add(offset, stride)
