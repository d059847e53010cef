"""Numbers that add up exactly.

An exact number is an integer and a count of decimal places: 12.50 is 1250 with 2 places. The
integers are int64 where they fit, and 256 bits wide where they do not. Floats stay floats.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

WIDE = pa.decimal256(76, 0)
FLOAT_DIGITS = 15  # every decimal of this many digits survives a trip through a float
_MAX_DIGITS = 64  # leaves room in WIDE for the sum of 10**12 values


class Numbers(NamedTuple):
    values: pa.Array  # int64, WIDE or float64
    places: int = 0


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def as_numbers(array: pa.Array) -> Numbers:
    """A column of any numeric type. NaN becomes null."""
    if pa.types.is_floating(array.type):
        return Numbers(without_nan(array.cast(pa.float64())))
    if pa.types.is_decimal(array.type):
        places = array.type.scale
        if array.type.precision <= 18:
            return Numbers(_low_words(array.cast(pa.decimal128(38, places))), places)
        checked = array.cast(pa.decimal256(76, places)).view(WIDE).cast(pa.decimal256(_MAX_DIGITS))
        return Numbers(narrowed(checked.view(WIDE)), places)
    if array.type == pa.uint64():
        return Numbers(narrowed(array))
    return Numbers(array.cast(pa.int64()))


def without_nan(array: pa.Array) -> pa.Array:
    nan = pc.is_nan(array)
    return pc.if_else(nan, None, array) if nan.true_count else array


def peak(integers: pa.Array) -> int:
    """The largest magnitude."""
    return max(abs(int(end or 0)) for end in pc.min_max(integers).as_py().values())


def narrowed(integers: pa.Array) -> pa.Array:
    return integers.cast(pa.int64() if peak(integers) < 2**63 else WIDE)


def as_floats(numbers: Numbers) -> pa.Array:
    """The nearest floats. Arrow's own cast from decimals can be one step off."""
    values, places = numbers
    if values.type == pa.float64():
        return values
    if places <= 22 and peak(values) < 2**53:
        return pc.divide(values.cast(pa.int64()).cast(pa.float64()), 10.0**places)
    return as_decimals(numbers).cast(pa.string()).cast(pa.float64())


def as_decimals(numbers: Numbers) -> pa.Array:
    values, places = numbers
    fits = places <= 38 and peak(values) < 10**38
    decimal, digits = (pa.decimal128, 38) if fits else (pa.decimal256, 76)
    return values.cast(decimal(digits, 0)).view(decimal(digits, places))


def stack(parts: Sequence[Numbers]) -> Numbers:
    """The parts end to end, in one representation: floats if any part is, else exact."""
    if any(part.values.type == pa.float64() for part in parts):
        return Numbers(pa.chunked_array([as_floats(part) for part in parts]))
    places = max((part.places for part in parts), default=0)
    arrays = [_shifted(part.values, places - part.places) for part in parts]
    kind = WIDE if any(array.type == WIDE for array in arrays) else pa.int64()
    return Numbers(pa.chunked_array([array.cast(kind) for array in arrays], kind), places)


def _shifted(integers: pa.Array, places: int) -> pa.Array:
    if not places:
        return integers
    if integers.type == pa.int64() and max(peak(integers), 1) * 10**places < 2**63:
        return pc.multiply(integers, 10**places)
    return integers.cast(WIDE).cast(pa.decimal256(76, places)).view(WIDE)


def _low_words(decimals: pa.Array) -> pa.Array:
    words = np.frombuffer(decimals.buffers()[1] or b"", np.int64)
    low = words[2 * decimals.offset :: 2][: len(decimals)]
    nulls = decimals.is_null().to_numpy(zero_copy_only=False) if decimals.null_count else None
    return pa.array(low, mask=nulls)
