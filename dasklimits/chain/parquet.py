"""Parquet files: only the columns asked for, and only the row groups that can pass the filter."""

import bisect
import itertools
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import add

import pyarrow as pa
import pyarrow.parquet as pq

from dasklimits.chain.cells import Spelling
from dasklimits.chain.columns import plain, plain_type
from dasklimits.chain.conditions import may_pass
from dasklimits.chain.numbers import is_numeric
from dasklimits.chain.query import Condition, Query
from dasklimits.chain.sources import Batch, DataFile, Location, match_columns
from dasklimits.errors import LimitsError
from dasklimits.tables import quoted

BATCH_ROWS = 2**18  # small enough to be filtered while it is still in the processor's cache
SAMPLE_ROWS = 2**15


@dataclass(frozen=True, kw_only=True)
class ParquetFile(DataFile):
    """A position counts the rows of the row groups that are kept."""

    names: dict[str, str]  # the file's spelling of each column of the query
    groups: tuple[int, ...]  # the row groups kept
    edges: tuple[int, ...]  # the position where each starts, then ``length``
    first_rows: tuple[int, ...]  # the rows of the file before each

    def cut(self, share: float, anywhere: bool) -> int:
        row = round(share * self.length)
        if anywhere:
            return row
        after = bisect.bisect_left(self.edges, row)
        return min(self.edges[max(after - 1, 0) : after + 1], key=lambda edge: abs(edge - row))

    def batches(
        self, start: int, stop: int, encoded: Collection[str] = (), sample: bool = False
    ) -> Iterator[Batch]:
        names = list(dict.fromkeys(self.names.values()))
        as_dictionary = [
            name
            for column, name in self.names.items()
            if column in encoded and self.types[column] == pa.string()
        ]
        kept = range(
            bisect.bisect_right(self.edges, start) - 1, bisect.bisect_left(self.edges, stop)
        )
        with _opened(self.location, as_dictionary) as file:
            leaves = [_leaves(file.metadata)[name] for name in names]
            for index in kept:
                group, position = self.groups[index], self.edges[index]
                chunks = file.metadata.row_group(group)
                stored = sum(chunks.column(leaf).total_compressed_size for leaf in leaves)
                size = SAMPLE_ROWS if sample else BATCH_ROWS
                for whole in file.iter_batches(size, [group], names, use_threads=False):
                    first, last = max(start, position), min(stop, position + len(whole))
                    if first < last:
                        batch = whole[first - position : last - position]
                        before = self.first_rows[index] + first - self.edges[index]
                        yield Batch(
                            {column: plain(batch[name]) for column, name in self.names.items()},
                            len(batch),
                            partial(add, before + 1),
                            stored * len(batch) // chunks.num_rows,
                        )
                    position += len(whole)
                    if position >= stop:
                        break


def describe(location: Location, query: Query) -> ParquetFile | None:
    """Read the footer. None for a file that has neither rows nor the columns."""
    with _opened(location, []) as file:
        footer, schema = file.metadata, file.schema_arrow
    try:
        positions, constants = match_columns(query, schema.names, location)
    except LimitsError:
        if footer.num_rows:
            raise
        return None

    names = {column: schema.names[index] for column, index in positions.items()}
    types = {column: plain_type(schema.types[index]) for column, index in positions.items()}
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    keep = [group.num_rows > 0 for group in groups]
    leaves = _leaves(footer)
    for column, kind in types.items():
        if pa.types.is_nested(kind):
            raise LimitsError(
                f"Column {quoted(column)} of {location} holds {kind}, not single values. "
                "Choose another column."
            )
        # Arrow cannot be asked for the statistics of a column that has no type.
        if kind == pa.null():
            continue
        statistics = [group.column(leaves[names[column]]).statistics for group in groups]
        if groups and all(s and s.has_null_count and not s.num_values for s in statistics):
            types[column] = pa.null()  # whatever type its writer guessed
            continue
        for condition in query.where:
            if condition.column == column:
                keep = list(map(min, keep, _may_pass(condition, statistics, kind)))

    sizes = [group.num_rows for group in groups]
    edges = (0, *itertools.accumulate(itertools.compress(sizes, keep)))
    return ParquetFile(
        location=location,
        types=types,
        constants=constants,
        spelling=Spelling(query.decimal, missing=query.missing),
        length=edges[-1],
        rows=edges[-1],
        skipped_rows=footer.num_rows - edges[-1],
        described_bytes=footer.serialized_size,
        names=names,
        groups=tuple(itertools.compress(range(len(groups)), keep)),
        edges=edges,
        first_rows=tuple(itertools.compress(itertools.accumulate(sizes, initial=0), keep)),
    )


@contextmanager
def _opened(location: Location, as_dictionary: list[str]) -> Iterator[pq.ParquetFile]:
    with pa.OSFile(location.path) if location.is_local else location.open() as stream:
        yield pq.ParquetFile(stream, read_dictionary=as_dictionary, pre_buffer=False)


def _leaves(footer: pq.FileMetaData) -> dict[str, int]:
    """Nested columns take several places in a row group, so positions differ from the schema's."""
    return {footer.schema.column(index).path: index for index in range(footer.num_columns)}


def _may_pass(
    condition: Condition, statistics: list[pq.Statistics | None], kind: pa.DataType
) -> list[bool]:
    ordered = is_numeric(kind) or pa.types.is_date(kind) or pa.types.is_timestamp(kind)
    # Text outside ASCII is compared with its accents composed, which the statistics are not.
    if not (ordered or (kind == pa.string() and condition.literal.isascii())):
        return [True] * len(statistics)
    try:
        ends = [(s.min, s.max) if s and s.has_min_max else (None, None) for s in statistics]
        low, high = (plain(pa.array([pair[end] for pair in ends], kind)) for end in (0, 1))
    except (ValueError, TypeError, OverflowError):  # bounds that Python's types cannot hold
        return [True] * len(statistics)
    if pa.types.is_decimal(kind) and any(isinstance(end, int) for end, _ in ends):
        return [True] * len(statistics)  # the stored integers, without their decimal places
    return may_pass(condition, low, high)
