"""A condition held against a column. A null passes no comparison, as in SQL."""

import math
import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa
import pyarrow.compute as pc

from dasklimits.chain.cells import BadCell, Spelling, parse_numbers
from dasklimits.chain.columns import ENCODED
from dasklimits.chain.numbers import WIDE, Numbers, as_numbers, is_numeric
from dasklimits.chain.query import Condition
from dasklimits.errors import LimitsError
from dasklimits.tables import quoted

_KERNELS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_NUMBER = re.compile(r"[+-]?([0-9]{1,80}(\.[0-9]{0,80})?|\.[0-9]{1,80})([eE][+-]?[0-9]{1,3})?")
_MONTH = r"^[0-9]{4}-[0-9]{2}($|-[0-9]{2})"


def passes(condition: Condition, column: pa.Array | Numbers, spelling: Spelling) -> pa.Array:
    """A mask of the rows that meet ``condition``."""
    array = column.values if isinstance(column, Numbers) else column
    if condition.operator == "is null":
        return array.is_null()
    if condition.operator == "is not null" or array.null_count == len(array):
        return array.is_valid()
    if isinstance(column, Numbers):
        return _compare_numbers(condition, column)
    if pa.types.is_floating(array.type):  # in its own width, so that a float32 0.1 equals 0.1
        return _compare_numbers(condition, Numbers(array))
    if is_numeric(array.type):
        return _compare_numbers(condition, as_numbers(array))
    if array.type in (pa.string(), ENCODED):
        return _compare_text(condition, array, spelling)
    return _compare(condition.operator, array, _literal_as(condition, array.type))


def may_pass(condition: Condition, low: pa.Array, high: pa.Array) -> list[bool]:
    """For each range of values, False if nothing in it meets ``condition``. Null is unknown."""
    is_text = low.type == pa.string()
    if condition.operator not in _KERNELS or (is_text and not _is_plain_text(condition)):
        return [True] * len(low)

    def holds(operator: str, ends: pa.Array) -> pa.Array:
        bound = Condition(condition.column, operator, condition.literal, condition.is_text)
        return pc.or_kleene(ends.is_null(), passes(bound, ends, Spelling()))

    if condition.operator == "==":
        return pc.and_(holds("<=", low), holds(">=", high)).to_pylist()
    return pc.or_(holds(condition.operator, low), holds(condition.operator, high)).to_pylist()


def _compare(operator: str, array: pa.Array, scalar: pa.Scalar) -> pa.Array:
    return pc.call_function(_KERNELS[operator], [array, scalar])


def _compare_numbers(condition: Condition, numbers: Numbers) -> pa.Array:
    values, operator = numbers.values, condition.operator
    if not _NUMBER.fullmatch(condition.literal):
        raise _mismatch(condition, "numbers", "a number such as 5 or 2.5")
    if pa.types.is_floating(values.type):
        return _compare(operator, values, pa.scalar(float(condition.literal), values.type))

    limit = 10**75 if values.type == WIDE else 2**63
    exact = Fraction(condition.literal) * 10**numbers.places
    bound = max(-limit, min(math.floor(exact), limit - 1))
    if bound != exact:  # no value equals the literal, so compare with its neighbour
        if operator in ("==", "!="):
            return pc.and_(values.is_valid(), operator == "!=")
        below, above = ("<=", ">") if bound < exact else ("<", ">=")
        operator = below if "<" in operator else above
    scalar = pa.scalar(Decimal(bound) if values.type == WIDE else bound, values.type)
    return _compare(operator, values, scalar)


def _wants_numbers(condition: Condition) -> bool:
    """Text is compared as numbers with a bare number. A code such as 007 is matched as written."""
    is_code = condition.operator in ("==", "!=") and re.match("0[0-9]", condition.literal)
    return not condition.is_text and not is_code and bool(_NUMBER.fullmatch(condition.literal))


def _is_plain_text(condition: Condition) -> bool:
    return not _wants_numbers(condition) and not re.match(_MONTH, condition.literal)


def _compare_text(condition: Condition, cells: pa.Array, spelling: Spelling) -> pa.Array:
    if _wants_numbers(condition):
        return _compare_numbers(condition, parse_numbers(cells.cast(pa.string()), spelling))
    if not _is_plain_text(condition):
        return _compare_dates(condition, cells.cast(pa.string()))
    is_ordering = condition.operator not in ("==", "!=")
    if is_ordering and not condition.is_text and re.match(r"[+-]?[0-9]", condition.literal):
        raise _mismatch(
            condition, "text", "a number such as 2.5, a date such as 2024-01-31, or 'text'"
        )
    if cells.type == ENCODED:
        return _compare_text(condition, cells.dictionary, spelling).take(cells.indices)
    literal = pa.scalar(unicodedata.normalize("NFC", condition.literal))
    if pc.string_is_ascii(literal).as_py():
        return _compare(condition.operator, cells, literal)
    return _compare(condition.operator, pc.utf8_normalize(cells, "NFC"), literal)


def _compare_dates(condition: Condition, cells: pa.Array) -> pa.Array:
    """Dates written year first sort as text, once the ways to write one moment are made one."""
    other = cells.filter(pc.invert(pc.match_substring_regex(cells, _MONTH)))
    if len(other):
        complaint = "is not a date such as 2024-01-31, so --where cannot compare it. Rewrite it."
        raise BadCell(cells, other[0].as_py(), complaint)

    def spelled(dates: pa.Array) -> pa.Array:
        spaced = pc.replace_substring(dates, "T", " ")
        return pc.replace_substring_regex(spaced, r"( 00)?(:00)+(\.0+)?$", "")

    dates = cells.dictionary_encode()
    literal = spelled(pa.scalar(condition.literal))
    return _compare(condition.operator, spelled(dates.dictionary), literal).take(dates.indices)


def _literal_as(condition: Condition, kind: pa.DataType) -> pa.Scalar:
    text = pa.scalar(condition.literal)
    try:
        if not pa.types.is_timestamp(kind):
            return text.cast(kind)
        if kind.tz and not re.search(r":.*[Z+-]", condition.literal):
            return pc.assume_timezone(text.cast(pa.timestamp(kind.unit)), kind.tz)
        return text.cast(kind)
    except pa.ArrowException:
        example = "a date such as 2024-01-31" if pa.types.is_temporal(kind) else "such a value"
        raise _mismatch(condition, f"{kind} values", example) from None


def _mismatch(condition: Condition, holds: str, example: str) -> LimitsError:
    return LimitsError(
        f"--where compares {quoted(condition.column)}, which holds {holds}, with "
        f"{quoted(condition.literal)}. Compare it with {example}."
    )
