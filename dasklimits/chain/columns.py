"""One type for a key column whose type differs from file to file."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from dasklimits.chain.numbers import as_floats, as_numbers, is_numeric, without_nan
from dasklimits.errors import LimitsError
from dasklimits.tables import quoted

ENCODED = pa.dictionary(pa.int32(), pa.string())
_PLAINER = {
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
    pa.float16(): pa.float32(),
}


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type of a column's values, whatever way they are stored."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if pa.types.is_decimal(kind) and kind.precision <= 38:
        return pa.decimal128(kind.precision, kind.scale)
    return _PLAINER.get(kind, kind)


def plain(array: pa.Array) -> pa.Array:
    """The array in its plain type, NaN as null. Text that is dictionary-encoded stays so."""
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    kind = plain_type(array.type)
    stays_encoded = pa.types.is_dictionary(array.type) and kind == pa.string()
    array = array.cast(ENCODED if stays_encoded else kind)
    return without_nan(array) if pa.types.is_floating(kind) else array


def common_type(column: str, found: Mapping[pa.DataType, str]) -> pa.DataType:
    """The type that holds every key. ``found`` gives, for each type, a file that has it."""
    kinds = [kind for kind in found if kind != pa.null()]
    if not kinds or pa.string() in kinds:
        return pa.string()
    if len(kinds) == 1:
        return kinds[0]
    if all(map(is_numeric, kinds)):
        if any(map(pa.types.is_floating, kinds)):
            return pa.float64()
        if all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in kinds):
            return pa.int64()
        return pa.decimal128(38, max(getattr(kind, "scale", 0) for kind in kinds))
    try:
        schemas = [pa.schema({"key": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        clash = " and ".join(f"{kind} in {found[kind]}" for kind in kinds)
        raise LimitsError(f"Column {quoted(column)} is {clash}. Give it one type.") from None


def as_key(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """``array`` as ``kind``, so that equal keys are equal bit for bit. No cast may lose digits."""
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if kind == ENCODED and array.type != ENCODED:
        return array.cast(pa.string()).dictionary_encode()
    if pa.types.is_floating(kind):
        if pa.types.is_decimal(array.type):
            array = as_floats(as_numbers(array))
        return pc.add(array.cast(kind), pa.scalar(0, kind))  # -0.0 + 0 is 0.0
    return array.cast(kind)
