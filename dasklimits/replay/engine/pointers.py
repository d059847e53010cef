"""How numba sees a State: one address, of a table of the addresses of its parts.

Part by part, a State is over 200 values that each call of a rule must pass on, and
compiling those calls takes most of the compiler's time.
"""

import operator
from typing import Any, get_args

import numba
import numpy as np
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
)

from dasklimits.replay.engine.state import State, dtype_of, parts_of

_DTYPES = {name: dtype_of(get_args(part)[0]) for name, part in State.__annotations__.items()}


class Table(types.Opaque):
    """The address of the table."""


class Part(types.Opaque):
    """The address of an array's first item. It has no length, and takes no negative index."""

    def __init__(self, name: str) -> None:
        self.item = numba.from_dtype(_DTYPES[name])
        super().__init__(f"State_{name}")


register_model(Table)(models.OpaqueModel)
register_model(Part)(models.OpaqueModel)
_TABLE = Table("State")
_PARTS = {name: Part(name) for name in _DTYPES}


def addresses(state: State) -> np.ndarray:
    """The caller keeps both ``state`` and this table alive while the compiled loop runs."""
    parts = parts_of(state)
    for name, part in parts.items():
        if part.dtype != _DTYPES[name] or not part.flags.c_contiguous:
            raise TypeError(f"State.{name} must be a contiguous array of {_DTYPES[name]}")
    return np.array([part.ctypes.data for part in parts.values()], np.intp)


@intrinsic
def state_at(typing_context: Any, address: Any) -> Any:
    def cast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(_TABLE))

    return _TABLE(address), cast


@infer_getattr
class _TypeOfPart(AttributeTemplate):
    key = Table

    def generic_resolve(self, table: Table, name: str) -> Any:  # type: ignore[override]
        return _PARTS.get(name)


@lower_getattr_generic(Table)
def _part(context: Any, builder: Any, table: Table, address: Any, name: str) -> Any:
    place = context.get_constant(types.intp, list(_PARTS).index(name))
    return builder.load(builder.gep(builder.bitcast(address, address.type.as_pointer()), [place]))


@type_callable(operator.getitem)
def _type_of_item(context: Any) -> Any:
    return lambda part, index: part.item if isinstance(part, Part) else None


@type_callable(operator.setitem)
def _type_of_assignment(context: Any) -> Any:
    return lambda part, index, value: types.none if isinstance(part, Part) else None


def _item_at(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    part, index = signature.args[:2]
    first = builder.bitcast(args[0], context.get_data_type(part.item).as_pointer())
    return builder.gep(first, [context.cast(builder, args[1], index, types.intp)], inbounds=True)


@lower_builtin(operator.getitem, Part, types.Integer)
def _read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    address = _item_at(context, builder, signature, args)
    return context.unpack_value(builder, signature.return_type, address)


@lower_builtin(operator.setitem, Part, types.Integer, types.Any)
def _write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    part, _, given = signature.args
    value = context.cast(builder, args[2], given, part.item)
    context.pack_value(builder, part.item, value, _item_at(context, builder, signature, args))
    return context.get_dummy_value()
