"""What the sources hold: their files, and one type for each key across them all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from dasklimits.chain import csvfile, parquet
from dasklimits.chain.cells import BadCell
from dasklimits.chain.columns import common_type
from dasklimits.chain.conditions import passes
from dasklimits.chain.numbers import is_numeric
from dasklimits.chain.query import Query
from dasklimits.chain.sources import DataFile, Location, find_files, reading
from dasklimits.errors import LimitsError
from dasklimits.tables import quoted
from dasklimits.units import counted


@dataclass(frozen=True)
class Schema:
    query: Query
    files: tuple[DataFile, ...]
    key_types: tuple[pa.DataType, ...]
    untyped: frozenset[str]  # columns that some file or folder gives as text with no type
    notes: tuple[str, ...]


def read_schema(sources: Sequence[str], query: Query) -> Schema:
    locations, others = find_files(sources)
    files = tuple(filter(None, (_describe(location, query) for location in locations)))
    if not files:
        raise LimitsError(f"{locations[0]} is empty: it has no columns. Export it again.")

    filled = [file for file in files if file.length or file.skipped_rows] or files
    key_types = tuple(
        common_type(key, {file.types.get(key, pa.string()): str(file.location) for file in filled})
        for key in query.by
    )
    untyped = {column for file in filled for column in (*file.untyped, *file.constants)}
    if any(file.types.get(query.value) == pa.string() for file in filled):
        untyped.add(query.value)
    notes = []
    if others:
        notes.append(
            f"Left out {counted(len(others), 'file')} not named as Parquet or CSV, "
            f"such as {others[0]}."
        )
    return Schema(query, files, key_types, frozenset(untyped), tuple(notes))


def _describe(location: Location, query: Query) -> DataFile | None:
    if not location.size:
        return None
    with reading(location):
        file = (parquet if location.is_parquet() else csvfile).describe(location, query)
    if file is None:
        return None

    kind = file.types.get(query.value, pa.string())
    if not (is_numeric(kind) or kind in (pa.string(), pa.bool_(), pa.null())):
        raise LimitsError(
            f"Column {quoted(query.value)} of {location} holds {kind}, not numbers. "
            "Name another with --value."
        )
    if _folders_pass(file, query):
        return file
    skipped = file.skipped_rows + (0 if file.untyped else file.rows)
    return replace(file, length=0, rows=0, skipped_rows=skipped)


def _folders_pass(file: DataFile, query: Query) -> bool:
    for condition in query.where:
        if condition.column in file.constants:
            cell = pa.array([file.constants[condition.column]], pa.string())
            try:
                if not passes(condition, cell, file.spelling).true_count:
                    return False
            except BadCell as error:
                raise LimitsError(
                    f"{file.location}, column {quoted(condition.column)} of its path: {error}"
                ) from None
    return True
