"""Numba's type for a vector, and the one way to declare a function of vectors in LLVM's code."""

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature

from mca_mpi.compiled.target import vector_instructions

LANES = vector_instructions()[1]
INT32 = ir.IntType(32)
_ELEMENTS = {
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
    types.int32: INT32,
    types.int16: ir.IntType(16),
}

Registers = list[ir.Value]
Emit = Callable[..., ir.Value | Registers | None]
"""`emit(builder, *operands)` writes a function's instructions, and returns its result."""
Typer = Callable[..., Signature | Literal[False] | None]
"""From the types of a call's arguments to its signature, if they fit. They are cast to it."""


class Vector(types.Type):
    """`count` registers of `LANES` values each. It also annotates such a value in a kernel."""

    def __init__(self, dtype: types.Number, count: int = 1) -> None:
        self.dtype, self.count = dtype, count
        self.register = ir.VectorType(_ELEMENTS[dtype], self.lanes)
        super().__init__(name=f"{type(self).__name__}({dtype}, {count}x{self.lanes})")

    @property
    def lanes(self) -> int:
        return LANES

    if TYPE_CHECKING:  # the operators exist only in kernels

        def __add__(self, other: "Vector | float | np.number") -> Self: ...

        __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __add__
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__


@extending.register_model(Vector)
class VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: Vector) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.register, kind.count))


class Array(NamedTuple):
    """A C-contiguous array of any shape, as `emit` gets it."""

    data: ir.Value
    dtype: types.Number

    def load(
        self, builder: ir.IRBuilder, offset: ir.Value, register: ir.Type, count: int = 1
    ) -> Registers:
        places = self._places(builder, offset, register, count)
        return [builder.load(place, align=self._alignment) for place in places]

    def store(self, builder: ir.IRBuilder, offset: ir.Value, registers: Registers) -> None:
        places = self._places(builder, offset, registers[0].type, len(registers))
        for register, place in zip(registers, places, strict=True):
            builder.store(register, place, align=self._alignment)

    @property
    def _alignment(self) -> int:
        return min(4, self.dtype.bitwidth // 8)

    def _places(
        self, builder: ir.IRBuilder, offset: ir.Value, register: ir.Type, count: int
    ) -> Iterator[ir.Value]:
        element = builder.gep(self.data, [offset], inbounds=True)
        start = builder.bitcast(element, register.as_pointer())
        return (builder.gep(start, [INT32(i)]) for i in range(count))


def _lower(
    emit: Emit,
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    values: Sequence[ir.Value],
) -> ir.Value | None:
    operands = list(values)
    for i, kind in enumerate(signature.args):
        if isinstance(kind, Vector):
            operands[i] = cgutils.unpack_tuple(builder, values[i], kind.count)
        elif isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, values[i])
            operands[i] = Array(array.data, kind.dtype)
        elif isinstance(kind, types.IntegerLiteral):
            operands[i] = kind.literal_value
    result = emit(builder, *operands)
    return cgutils.pack_array(builder, result) if isinstance(result, list) else result


def intrinsic(typer: Typer) -> Callable[[Emit], Callable[..., Any]]:
    """Make a function for kernels of `emit`, to which a vector is a list of registers.

    An argument that `emit` annotates as `int` must be known when the kernel is compiled.
    """

    def declare(emit: Emit) -> Callable[..., Any]:
        _, *parameters = inspect.signature(emit).parameters.values()
        constants = [i for i, it in enumerate(parameters) if it.annotation is int]

        @wraps(emit)  # Numba reads the number of arguments from the definition
        def definition(_: object, *kinds: types.Type) -> tuple[Signature, Callable] | None:
            if not all(isinstance(kinds[i], types.IntegerLiteral) for i in constants):
                return None
            if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in kinds):
                return None
            given = (it if i in constants else types.unliteral(it) for i, it in enumerate(kinds))
            signature = typer(*given)
            return (signature, partial(_lower, emit)) if signature else None

        return extending.intrinsic(prefer_literal=bool(constants))(definition)

    return declare


def _elementwise_signature(
    *kinds: types.Type, dtype: types.Number | None = None
) -> Signature | None:
    """Vectors must have one kind of register, to whose type numbers are cast."""
    vectors = [kind for kind in kinds if isinstance(kind, Vector)]
    if len({(type(vector), vector.dtype) for vector in vectors}) != 1:
        return None
    widest = max(vectors, key=lambda vector: vector.count)
    numbers = types.Integer if isinstance(widest.dtype, types.Integer) else types.Number
    if not all(isinstance(kind, Vector | numbers) for kind in kinds):
        return None
    result = type(widest)(dtype or widest.dtype, widest.count)
    return result(*(kind if isinstance(kind, Vector) else widest.dtype for kind in kinds))


def _by_register(emit: Emit) -> Emit:
    @wraps(emit)
    def each(builder: ir.IRBuilder, *operands: ir.Value | Registers) -> Registers:
        widest = max((it for it in operands if isinstance(it, list)), key=len)
        lanes = widest[0].type.count
        vectors = [it if isinstance(it, list) else [repeat(builder, it, lanes)] for it in operands]
        columns = zip(*(it * (len(widest) // len(it)) for it in vectors), strict=True)
        return [emit(builder, *column) for column in columns]

    return each


def elementwise(emit: Emit, dtype: types.Number | None = None) -> Callable[..., Any]:
    """A function of vectors from one of single registers, with a result of `dtype` if given.

    A number among the operands, or a vector of one register, is repeated to fit.
    """
    return intrinsic(partial(_elementwise_signature, dtype=dtype))(_by_register(emit))


def _define_operator(symbol: Callable, for_integers: str, for_floats: str = "") -> None:
    def emit(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        return getattr(builder, for_integers if is_integer(a) else for_floats)(a, b)

    extending.type_callable(symbol)(lambda context: lambda a, b: _elementwise_signature(a, b))
    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        extending.lower_builtin(symbol, *kinds)(partial(_lower, _by_register(emit)))


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.truediv, "sdiv", "fdiv")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.xor, "xor")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "ashr")


def is_integer(register: ir.Value) -> bool:
    return isinstance(register.type.element, ir.IntType)


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.VectorType(INT32, len(lanes))(list(lanes)))


def repeat(builder: ir.IRBuilder, number: ir.Value, lanes: int) -> ir.Value:
    empty = ir.VectorType(number.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, number, INT32(0))
    return shuffle(builder, first, first, [0] * lanes)


def swap_blocks(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, size: int) -> Registers:
    """The two registers, with the odd blocks of `size` lanes of a swapped for the even of b."""
    lanes = a.type.count
    low = [lane + (lanes - size) * bool(lane & size) for lane in range(lanes)]
    return [shuffle(builder, a, b, low), shuffle(builder, a, b, [lane + size for lane in low])]


def fold(builder: ir.IRBuilder, emit: Emit, value: ir.Value, lanes: int = 1) -> ir.Value:
    """Join the halves of a register by `emit`, until so many lanes are left."""
    while (half := value.type.count // 2) >= lanes:
        low = shuffle(builder, value, value, range(half))
        value = emit(builder, low, shuffle(builder, value, value, range(half, 2 * half)))
    return value


def where(relation: str) -> Callable[..., ir.Value]:
    """Emits (a, b, yes, no): `yes` where a has that relation to b, and `no` elsewhere."""

    def emit(
        builder: ir.IRBuilder, a: ir.Value, b: ir.Value, yes: ir.Value, no: ir.Value
    ) -> ir.Value:
        compare = builder.icmp_signed if is_integer(a) else builder.fcmp_ordered
        return builder.select(compare(relation, a, b), yes, no)

    return emit


def choose(relation: str) -> Callable[..., ir.Value]:
    """Emits (a, b): a where it has that relation to b, and b elsewhere."""
    return lambda builder, a, b: where(relation)(builder, a, b, a, b)


def absolute(builder: ir.IRBuilder, a: ir.Value) -> ir.Value:
    if is_integer(a):
        return where("<")(builder, a, a.type(None), builder.neg(a), a)
    return call_on_floats(builder, "fabs", a)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    """Call one of LLVM's own intrinsics."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, operands)


def call_on_floats(builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
    kind = operands[0].type
    return call(builder, f"{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *operands)


def add_by_vnni(builder: ir.IRBuilder, instruction: str, *operands: ir.Value) -> ir.Value:
    """(sums, a, b), in assembly: LLVM would split its own intrinsic, for latency's sake."""
    binding.initialize_native_asmparser()
    kind = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    return builder.asm(kind, f"{instruction} $3, $2, $0", "=v,0,v,v", operands, side_effect=False)
