"""Integer vectors of one cache line, for Numba kernels whose bits must not depend on the processor.

A `Line` holds 32 int16 or 16 int32 values, whatever the width of the registers: LLVM splits it to
fit. No instruction set is assumed.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from mca_mpi.compiled.target import cpu_features
from mca_mpi.compiled.vector import INT32, address, shuffle

SHORTS, INTS = 32, 16


class Line(types.Type):
    def __init__(self, bits: int, count: int) -> None:
        self.register = ir.VectorType(ir.IntType(bits), count)
        super().__init__(name=f"Line({count} x i{bits})")


@register_model(Line)
class _LineModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Line) -> None:
        super().__init__(manager, kind, kind.register)


_SHORTS, _INTS = Line(16, SHORTS), Line(32, INTS)
_OF_ARRAY = {types.int16: _SHORTS, types.int32: _INTS}


def _repeat(builder: Any, number: Any, register: Any) -> Any:
    first = builder.insert_element(register(ir.Undefined), number, INT32(0))
    return shuffle(builder, first, first, [0] * register.count)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Integers among the operands are repeated to fit the lines."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        like = next(kind for kind in signature.args if isinstance(kind, Line)).register
        element = types.Integer.from_bitwidth(like.element.width)
        operands = [
            _repeat(builder, context.cast(builder, value, kind, element), like)
            if isinstance(kind, types.Integer)
            else value
            for value, kind in zip(args, signature.args, strict=True)
        ]
        return emit(builder, *operands)

    return lower


def _common(*kinds: Any) -> Line | None:
    lines = {kind for kind in kinds if isinstance(kind, Line)}
    return lines.pop() if len(lines) == 1 else None


def _function(emit: Callable[..., Any], result: Any = None) -> Any:
    """A function of lines from `emit(builder, *registers)`. It gives their type, or `result`."""

    def typed(*kinds: Any) -> Any:
        like = _common(*kinds)
        return like and ((result or like)(*kinds), _lowering(emit))

    definitions = {
        1: lambda typing, a: typed(a),
        2: lambda typing, a, b: typed(a, b),
        4: lambda typing, a, b, c, d: typed(a, b, c, d),
    }
    return intrinsic(definitions[emit.__code__.co_argcount - 1])


def _define_operator(symbol: Any, name: str) -> None:
    type_callable(symbol)(lambda context: lambda a, b: _common(a, b))
    for kinds in ((Line, Line), (Line, types.Integer)):
        lower_builtin(symbol, *kinds)(_lowering(lambda b, x, y: getattr(b, name)(x, y)))


_define_operator(operator.add, "add")
_define_operator(operator.sub, "sub")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.xor, "xor")
_define_operator(operator.rshift, "ashr")


def _where(relation: str) -> Callable[..., Any]:
    return lambda b, x, y, yes, no: b.select(b.icmp_signed(relation, x, y), yes, no)


def _magnitude(builder: Any, a: Any) -> Any:
    return _where("<")(builder, a, a.type(None), builder.sub(a.type(None), a), a)


def _dot(builder: Any, a: Any, b: Any) -> Any:
    wide = ir.VectorType(INT32, SHORTS)
    products = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
    halves = (shuffle(builder, products, products, range(first, SHORTS, 2)) for first in (0, 1))
    return builder.add(*halves)


def _total(builder: Any, a: Any) -> Any:
    value = builder.sext(a, ir.VectorType(ir.IntType(64), a.type.count))
    while (half := value.type.count // 2) > 0:
        low = shuffle(builder, value, value, range(half))
        value = builder.add(low, shuffle(builder, value, value, range(half, 2 * half)))
    return builder.extract_element(value, INT32(0))


def _float_bits(builder: Any, a: Any, factor: Any) -> Any:
    floats = ir.VectorType(ir.FloatType(), INTS)
    product = builder.fmul(builder.sitofp(a, floats), builder.bitcast(factor, floats))
    return builder.bitcast(product, a.type)


where_above = _function(_where(">"))
"""(a, b, yes, no): `yes` where a > b, and `no` elsewhere."""
where_equal = _function(_where("=="))
maximum = _function(lambda builder, a, b: _where(">")(builder, a, b, a, b))
minimum = _function(lambda builder, a, b: _where("<")(builder, a, b, a, b))
magnitude = _function(_magnitude)
surplus = _function(
    lambda builder, a, b: builder.select(
        builder.icmp_unsigned(">", a, b), builder.sub(a, b), a.type(None)
    )
)
"""max(a − b, 0), for a and b that are not negative."""
dot = _function(_dot, _INTS)
"""The products of two lines of int16, added in neighbouring pairs, as int32."""
total = _function(_total, types.int64)
float_bits = _function(_float_bits)
"""The bits of the float32 a·factor, where `factor` too is given by its bits."""
as_shorts = _function(lambda builder, a: builder.bitcast(a, _SHORTS.register), _SHORTS)
as_ints = _function(lambda builder, a: builder.bitcast(a, _INTS.register), _INTS)


@intrinsic
def add_dot(typing: Any, sums: Any, a: Any, b: Any) -> Any:
    """sums + dot(a, b). Where that is one instruction, LLVM would split it for latency's sake."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if "avx512vnni" not in cpu_features():
            return builder.add(args[0], _dot(builder, *args[1:]))
        binding.initialize_native_asmparser()
        kind = ir.FunctionType(_INTS.register, [it.type for it in args])
        return builder.asm(kind, "vpdpwssd $3, $2, $0", "=v,0,v,v", args, side_effect=False)

    return _INTS(_INTS, _SHORTS, _SHORTS), lower


@intrinsic
def flat_pairs(typing: Any, array: Any) -> Any:
    """A pointer to the pairs of a C-contiguous array of int16, as int32."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.bitcast(data, INT32.as_pointer())

    fits = array.layout == "C" and array.dtype == types.int16
    return fits and (types.CPointer(types.int32)(array), lower)


@intrinsic
def fill(typing: Any, number: Any) -> Any:
    """A line of int32."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeat(builder, context.cast(builder, args[0], number, types.int32), _INTS.register)

    return _INTS(number), lower


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """The line at the flat `offset` of a C-contiguous array."""
    line = _OF_ARRAY[array.dtype]

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(
            address(context, builder, array, args[0], args[1], line.register), align=2
        )

    return array.layout == "C" and (line(array, types.intp), lower)


@intrinsic
def load_widened(typing: Any, array: Any, offset: Any) -> Any:
    """16 values of an int16 array, as a line of int32."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = address(
            context, builder, array, args[0], args[1], ir.VectorType(ir.IntType(16), INTS)
        )
        return builder.sext(builder.load(place, align=2), _INTS.register)

    return array.layout == "C" and array.dtype == types.int16 and (_INTS(array, types.intp), lower)


@intrinsic
def store(typing: Any, array: Any, offset: Any, line: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(
            args[2], address(context, builder, array, args[0], args[1], line.register), align=2
        )

    fits = array.layout == "C" and _OF_ARRAY[array.dtype] == line
    return fits and (types.void(array, types.intp, line), lower)


@intrinsic
def transpose(typing: Any, array: Any, offset: Any) -> Any:
    """Transpose the 16 lines from the flat `offset` on, as a square of 32-bit values, in place."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = address(context, builder, array, args[0], args[1], _INTS.register)
        places = [builder.gep(start, [INT32(i)]) for i in range(INTS)]
        rows = [builder.load(place, align=2) for place in places]
        for step in (8, 4, 2, 1):  # swap the off-diagonal blocks of each size
            low = [lane + (INTS - step) * bool(lane & step) for lane in range(INTS)]
            for i in (i for i in range(INTS) if not i & step):
                pair = rows[i], rows[i + step]
                rows[i] = shuffle(builder, *pair, low)
                rows[i + step] = shuffle(builder, *pair, [lane + step for lane in low])
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place, align=2)

    return types.void(array, types.intp), lower
