"""The finished table: keys in order, exact numbers in the plainest type, as Parquet or CSV."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv as arrow_csv

from dasklimits.chain.groups import Groups, merge_groups
from dasklimits.chain.numbers import (
    FLOAT_DIGITS,
    Numbers,
    as_decimals,
    as_floats,
    narrowed,
    peak,
)
from dasklimits.chain.schema import Schema
from dasklimits.errors import LimitsError
from dasklimits.tables import quoted

STATISTICS = ("count", "sum", "mean", "min", "max")

_COMPARED_KEYS = 100_000  # people type few keys, and the write step is serial
_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"
_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$"
_FORMULA = r"^(\s*[=+@\-＝＋＠－]|[\t\r\n])"  # noqa: RUF001
_SIGNED_NUMBER = r"^[+-][0-9]+([.,][0-9]+)?$"


def output_format(path: Path) -> str:
    extension = path.suffix.lower()
    if extension not in (".parquet", ".csv"):
        raise LimitsError(f"Cannot tell the format of {path}. End its name in .parquet or .csv.")
    return extension


def finish(groups: Groups, schema: Schema) -> pa.Table:
    """Sorted by key, with the null key last."""
    query = schema.query
    numeric = [
        column in schema.untyped and _all_match(key, _NUMBER)
        for column, key in zip(query.by, groups.keys, strict=True)
    ]
    keys = [_one_spelling(k) if is_number else k for k, is_number in zip(groups.keys, numeric)]  # noqa: B905
    if any(new is not old for new, old in zip(keys, groups.keys, strict=True)):
        groups = merge_groups([replace(groups, keys=keys)])

    keys, order = list(groups.keys), []
    for index, is_number in enumerate(numeric):
        if is_number and _all_match(keys[index], _INTEGER):
            keys[index] = keys[index].cast(pa.int64())
        elif is_number:
            order.append(keys[index].cast(pa.float64()))
        order.append(keys[index])
    sortable = pa.record_batch(order, names=[str(index) for index in range(len(order))])
    indices = pc.sort_indices(sortable, [(name, "ascending") for name in sortable.schema.names])
    groups = replace(groups, keys=keys).take(indices)

    counted = pc.if_else(pc.equal(groups.count, 0), None, groups.count)
    mean = pc.divide(as_floats(Numbers(groups.sum, groups.places)), counted)
    total, low, high = _plainest(groups, query.value in schema.untyped)
    names = [f"{column}_key" if column in STATISTICS else column for column in query.by]
    return pa.table([*groups.keys, groups.count, total, mean, low, high], [*names, *STATISTICS])


def lookalikes(table: pa.Table, schema: Schema) -> list[str]:
    """A warning for each typed-in key column where two keys look like one, as North and NORTH."""
    notes = []
    for column, key in zip(schema.query.by, table.columns, strict=False):
        if column in schema.untyped and key.type == pa.string():
            spellings = key[:_COMPARED_KEYS].drop_null().unique()
            plain = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(spellings, "NFKC")), ".")
            counts = plain.value_counts()
            shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
            if len(shared):
                first, second = spellings.filter(pc.equal(plain, shared[0]))[:2].to_pylist()
                notes.append(
                    f"Column {quoted(column)} holds both {quoted(first)} and {quoted(second)}. "
                    "They are separate groups, because keys stay as written."
                )
    return notes


def encode(table: pa.Table, extension: str) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    if extension == ".parquet":
        pq.write_table(table, sink, use_dictionary=False)
        return sink.getvalue()
    try:
        names = _as_text(pa.array(table.column_names)).to_pylist()
        arrow_csv.write_csv(pa.table([_as_text(column) for column in table.columns], names), sink)
    except pa.ArrowInvalid:
        raise LimitsError("The keys are bytes that CSV cannot hold. Write .parquet.") from None
    return sink.getvalue()


def _all_match(key: pa.Array, pattern: str) -> bool:
    if key.type != pa.string() or key.null_count == len(key):
        return False
    return not any(pc.match_substring_regex(part, pattern).false_count for part in (key[:99], key))


def _one_spelling(key: pa.Array) -> pa.Array:
    """In a column of nothing but numbers, 1.0 joins 1 if both occur. 1.10 and 1.1 stay apart."""
    if not pc.match_substring(key, ".0").true_count:
        return key
    whole = pc.replace_substring_regex(key, r"\.0+$", "")
    return pc.if_else(pc.is_in(whole, key), whole, key)


def _plainest(groups: Groups, from_text: bool) -> list[pa.Array]:
    """Floats for decimals that came as text, as long as floats spell every one of them exactly."""
    columns = [groups.sum, groups.min, groups.max]
    if groups.sum.type == pa.float64():
        return columns
    if not groups.places:
        columns = [narrowed(column) for column in columns]
        return [c if c.type == pa.int64() else as_decimals(Numbers(c)) for c in columns]
    fit = from_text and max(map(peak, columns)) < 10**FLOAT_DIGITS
    return [(as_floats if fit else as_decimals)(Numbers(c, groups.places)) for c in columns]


def _as_text(column: pa.Array) -> pa.Array:
    """An apostrophe before each text that a spreadsheet would run as a formula."""
    if pa.types.is_binary(column.type) or pa.types.is_fixed_size_binary(column.type):
        column = column.cast(pa.binary()).cast(pa.string())
    if column.type != pa.string():
        return column
    runs = pc.and_not(
        pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _SIGNED_NUMBER)
    )
    return pc.if_else(runs, pc.binary_join_element_wise("'", column, ""), column)
