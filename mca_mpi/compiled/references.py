"""Named tuples that a kernel hands to its subroutines by address.

Numba passes every member of every array in a tuple as an argument of its own: hundreds for each
call, which take long to compile and to copy.
"""

from typing import TYPE_CHECKING, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager, models
from numba.core.typing import Signature
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, register_model

T = TypeVar("T")


class Reference(types.Type):
    def __init__(self, to: types.BaseNamedTuple) -> None:
        self.to = to
        super().__init__(f"&{to}")

    @property
    def key(self) -> types.Type:
        return self.to


@register_model(Reference)
class _Address(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: Reference) -> None:
        super().__init__(manager, kind, cgutils.voidptr_t)


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> types.Type | None:
        return kind.to[kind.to.fields.index(name)] if name in kind.to.fields else None


def _loaded(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Word by word, each marked as constant. Else a loop that stores would not be vectorised."""
    kind = pointer.type.pointee
    if isinstance(kind, ir.Aggregate):
        whole = kind(ir.Undefined)
        for i in range(len(kind)):
            member = _loaded(builder, cgutils.gep_inbounds(builder, pointer, 0, i))
            whole = builder.insert_value(whole, member, i)
        return whole
    word = builder.load(pointer)
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


@lower_getattr_generic(Reference)
def _field(
    context: BaseContext, builder: ir.IRBuilder, kind: Reference, address: ir.Value, name: str
) -> ir.Value:
    whole = builder.bitcast(address, context.get_value_type(kind.to).as_pointer())
    return _loaded(builder, cgutils.gep_inbounds(builder, whole, 0, kind.to.fields.index(name)))


def _address_of(
    context: BaseContext, builder: ir.IRBuilder, called: Signature, args: list
) -> ir.Value:
    address = builder.bitcast(cgutils.alloca_once_value(builder, args[0]), cgutils.voidptr_t)
    # Hidden from the optimiser, which might move a constant load before the store.
    kind = ir.FunctionType(address.type, [address.type])
    return builder.asm(kind, "", "=r,0,~{memory}", [address], side_effect=True)


if TYPE_CHECKING:

    def shared(fields: T) -> T:
        """The tuple by its address, for a kernel to take once, outside its loops."""

else:
    shared = intrinsic(lambda typing, fields: (Reference(fields)(fields), _address_of))
