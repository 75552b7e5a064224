"""Compiled functions that a kernel calls by their address, so that it is compiled once for all."""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.ccallback import CFunc
from numba.core.typing import Signature
from numba.extending import intrinsic

from mca_mpi.compiled.jit import Function, keep_on_disk

DOUBLES, FLOATS, INDICES = map(types.CPointer, (types.float64, types.float32, types.intp))
_ALIVE: list[CFunc] = []


class Slot:
    """A place in a kernel for any function with these arguments, which returns nothing.

    The kernel says `call(address, *arguments)`, with a contiguous array for each pointer.
    """

    def __init__(self, *kinds: types.Type) -> None:
        self.kinds = kinds

        def lower(
            context: BaseContext, builder: ir.IRBuilder, called: Signature, args: list
        ) -> None:
            values = [
                context.make_array(given)(context, builder, value).data
                if isinstance(given, types.Array)
                else context.cast(builder, value, given, kind)
                for value, given, kind in zip(
                    cgutils.unpack_tuple(builder, args[1]), called.args[1], kinds, strict=True
                )
            ]
            shape = ir.FunctionType(ir.VoidType(), [value.type for value in values])
            builder.call(builder.inttoptr(args[0], shape.as_pointer()), values)

        def call(typing: object, address: types.Type, *given: types.Type) -> object:
            fits = len(given) == len(kinds) and all(map(_fits, given, kinds))
            signature = types.void(types.intp, types.StarArgTuple.from_types(given))
            return (signature, lower) if fits else None

        self.call = intrinsic(call)

    def address(self, function: Function, label: str | None) -> int:
        """Compile a closure, and cache it under the label, if it has one."""
        function.__qualname__ = f"{function.__name__}_{label}"
        compiled = CFunc(function, (self.kinds, types.void), {}, {"error_model": "numpy"})
        if label:
            keep_on_disk(compiled, function)
        compiled.compile()
        _ALIVE.append(compiled)
        return compiled.address


def _fits(given: types.Type, kind: types.Type) -> bool:
    if isinstance(kind, types.CPointer):
        return isinstance(given, types.Array) and (given.dtype, given.layout) == (kind.dtype, "C")
    return not isinstance(given, types.Array)
