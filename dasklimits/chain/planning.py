"""How to divide the work, chosen from the data and the pool."""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from dasklimits.chain.columns import ENCODED
from dasklimits.chain.groups import count_distinct
from dasklimits.chain.schema import Schema
from dasklimits.chain.sources import DataFile, reading
from dasklimits.errors import LimitsError

MAX_PARTITIONS = 10_000
MAX_SHUFFLE_TASKS = 100_000

_PARTITION_ROWS = 4_000_000  # at this size, Dask's cost for each task is a few percent
_CSV_PARTITION_ROWS = 1_500_000  # text takes longer to read, and long tasks end unevenly
_SMALL_ROWS = 50_000  # not worth dividing further
_PARTITION_BYTES = 256 * 2**20
_MEMORY_SHARE = 8  # a thread holds two partitions, their codes and their groups at a time
_GROUP_BYTES = 40  # beside its key


@dataclass(frozen=True)
class Capacity:
    threads: int
    memory_per_thread: int = 0  # bytes; 0 for no limit


class Piece(NamedTuple):
    file: int
    start: int
    stop: int


@dataclass(frozen=True)
class Plan:
    schema: Schema
    partitions: tuple[tuple[Piece, ...], ...]
    reducers: int
    fan_in: int  # the most partial tables that one task merges
    encoded: frozenset[str]  # text columns with so few values that they are read as dictionaries

    @property
    def key_types(self) -> list[pa.DataType]:
        keys = zip(self.schema.query.by, self.schema.key_types, strict=True)
        return [ENCODED if k in self.encoded and kind == pa.string() else kind for k, kind in keys]


class _Estimate(NamedTuple):
    groups: int
    key_bytes: float
    encoded: frozenset[str]


def check_partitions(partitions: int | None) -> None:
    if partitions is not None and not 1 <= partitions <= MAX_PARTITIONS:
        raise LimitsError(f"--partitions runs from 1 to {MAX_PARTITIONS:,}. Ask for fewer.")


def make_plan(schema: Schema, capacity: Capacity, partitions: int | None = None) -> Plan:
    files = schema.files
    rows = sum(file.rows for file in files if file.length)
    groups, key_bytes, encoded = _estimate(schema, rows)
    budget = min(_PARTITION_BYTES, capacity.memory_per_thread // _MEMORY_SHARE or _PARTITION_BYTES)
    group_bytes = key_bytes + _GROUP_BYTES
    table_bytes = groups * group_bytes

    if partitions:
        pieces = _divide(files, partitions, anywhere=False)
        if len(pieces) < partitions:
            pieces = _divide(files, partitions, anywhere=True)
    else:
        row_bytes = key_bytes + 16 + (group_bytes if table_bytes > budget / 2 else 0)
        pieces = _choose_partitions(files, rows, groups, int(budget / row_bytes) + 1, capacity)

    to_be_busy = min(capacity.threads, groups // _SMALL_ROWS)
    to_fit = math.ceil(4 * table_bytes / budget)
    reducers = min(max(2, to_be_busy, to_fit), MAX_SHUFFLE_TASKS // len(pieces))
    fan_in = max(4, min(64, int(budget / 2 / max(table_bytes / reducers, 1))))
    return Plan(schema, pieces, reducers, fan_in, encoded)


def _choose_partitions(
    files: Sequence[DataFile], rows: int, groups: int, most_rows: int, capacity: Capacity
) -> tuple[tuple[Piece, ...], ...]:
    """Whole rounds of the pool's threads. Many keys want large partitions, which reduce further."""

    def in_rounds(count: float) -> int:
        # Dask hands a worker of one thread two root tasks at a time, so odd rounds end unevenly.
        rounds = 1 if count <= capacity.threads else 2 * math.ceil(count / capacity.threads / 2)
        return min(MAX_PARTITIONS, rounds * capacity.threads)

    usual_rows = _CSV_PARTITION_ROWS if any(file.untyped for file in files) else _PARTITION_ROWS
    best_rows = min(max(usual_rows, 16 * groups), most_rows)
    # A few more than the pool needs, where they cost little, leave room to predict larger pools.
    spare = min(8, rows // max(_SMALL_ROWS, 16 * groups))
    pieces = _divide(files, in_rounds(max(rows / best_rows, spare)), anywhere=False)
    needed = max(rows / most_rows / 1.5, min(capacity.threads, rows // _SMALL_ROWS))
    if len(pieces) < needed:  # row groups that are too large for the memory or too few for the pool
        return _divide(files, in_rounds(needed), anywhere=True)
    return pieces


def _divide(files: Sequence[DataFile], count: int, anywhere: bool) -> tuple[tuple[Piece, ...], ...]:
    """Up to ``count`` runs of about equal rows. A run may span files, and none is empty."""
    filled = [index for index, file in enumerate(files) if file.length]
    if not filled:
        return ((),)
    starts = list(itertools.accumulate((files[index].rows for index in filled), initial=0))
    cuts = {(0, 0), (len(filled), 0)}
    for part in range(1, count):
        row = part * starts[-1] / count
        at = bisect.bisect_right(starts, row) - 1
        file = files[filled[at]]
        share = (row - starts[at]) / file.rows
        if min(share, 1 - share) * file.rows < starts[-1] / count / 20:
            share = round(share)  # leave no sliver of a file to another partition
        with reading(file.location):
            position = file.cut(share, anywhere)
        cuts.add((at, position) if position < file.length else (at + 1, 0))
    return tuple(
        tuple(
            Piece(
                filled[at], start * (at == first), stop if at == last else files[filled[at]].length
            )
            for at in range(first, last + (stop > 0))
        )
        for (first, start), (last, stop) in itertools.pairwise(sorted(cuts))
    )


def _estimate(schema: Schema, rows: int) -> _Estimate:
    """From the first rows of the largest file. A wrong guess costs time, never the result."""
    query = schema.query
    constants = {column for file in schema.files for column in file.constants}
    file = max(schema.files, key=lambda file: file.rows if file.length else 0)
    with reading(file.location):
        batch = next(file.batches(0, file.length, sample=True), None) if file.length else None
    if not batch or not batch.rows:
        return _Estimate(1, 8, frozenset(constants))

    columns = {
        column: pa.chunked_array([array])
        for column, array in batch.columns.items()
        if array.type != pa.null() and (column != query.value or column in query.by)
    }
    distinct = {column: count_distinct([array]) for column, array in columns.items()}
    encoded = {column for column in columns if distinct[column] <= batch.rows / 4} | constants
    keys = [key for key in query.by if key in columns]
    if len(keys) > 1:
        seen = count_distinct([columns[key] for key in keys])
    else:
        seen = distinct[keys[0]] if keys else 1
    folders = {tuple(map(file.constants.get, query.by)) for file in schema.files}
    groups = min(rows, _population(seen, batch.rows, rows) * len(folders))
    key_bytes = sum(
        4 if key in encoded or key not in columns else columns[key].nbytes / batch.rows
        for key in query.by
    )
    return _Estimate(groups, key_bytes, frozenset(encoded - {query.value}))


def _population(seen: int, drawn: int, most: int) -> int:
    """How many equally likely keys there are, if ``drawn`` rows showed ``seen`` of them."""
    return bisect.bisect_left(
        range(most), seen - 0.5, lo=seen, key=lambda keys: -keys * math.expm1(-drawn / keys)
    )
