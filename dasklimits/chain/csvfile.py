"""CSV files as people save them. Every cell is read as text: no type is guessed from a sample."""

import codecs
import itertools
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from io import BufferedIOBase

import pyarrow as pa
import pyarrow.compute as pc
from fsspec.utils import infer_compression
from pyarrow import csv as arrow_csv

from dasklimits.chain.cells import Spelling, shown_mark, tidy
from dasklimits.chain.columns import ENCODED
from dasklimits.chain.query import Query
from dasklimits.chain.records import BLOCK, MAX_ROW, Block, Dialect, RowTooLong
from dasklimits.chain.sources import Batch, DataFile, Location, match_columns
from dasklimits.errors import LimitsError
from dasklimits.tables import Layout, find_layout, plain_name, quoted
from dasklimits.units import counted, size

MAX_UNSPLIT = 16 * 2**30  # bytes of text in a file that one task must read alone

_HEAD = 2**18  # bytes in which the header must end
_BODY = 2**14  # bytes after it, which show the length of a row
_HEAD_ROWS = 100  # asked for their decimal mark
_TYPICAL_COMPRESSION = 4
_LAST_CELL = "\x01end of block\x01"  # a row of these follows a block: an open quote swallows it
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n|\Z)")
_TOTAL = re.compile(r"((grand|sub) ?)?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class CsvFile(DataFile):
    """A position counts bytes from the end of the header. A file that cannot split has length 1."""

    positions: dict[str, int]  # of the query's columns in a row
    value: str
    names: tuple[str, ...]
    dialect: Dialect
    header_bytes: int
    header_rows: int  # the header and what stands above it
    encoding: str | None  # None for UTF-8

    def cut(self, share: float, anywhere: bool) -> int:
        position = round(share * self.length)
        if not self.splits or position in (0, self.length):
            return position
        with self.location.open() as stream:
            stream.seek(self.header_bytes + position - 1)
            window = stream.read(2 * MAX_ROW)
        cut = self.dialect.safe_cut(window, 0, len(window))
        return 0 if cut is None else position - 1 + cut

    def batches(
        self, start: int, stop: int, encoded: Collection[str] = (), sample: bool = False
    ) -> Iterator[Batch]:
        offset = start
        for block in self._blocks(start, stop - start if self.splits else None, sample):
            columns = self._parse_fast(block, encoded) or self._parse_rows(block, offset)
            rows = len(next(iter(columns.values())))
            notes = self._total_row(block) if stop == self.length and block.is_last else []
            row_number = partial(self._row_number, block, offset)
            yield Batch(columns, rows, row_number, len(block.data), notes)
            offset += len(block.data)
            if not self.splits and offset > MAX_UNSPLIT:
                raise LimitsError(
                    f"{self.location} cannot be split and holds over {size(MAX_UNSPLIT)} of text. "
                    "Save it as plain UTF-8, or as several files."
                )

    def _blocks(self, start: int, length: int | None, sample: bool = False) -> Iterator[Block]:
        with _opened(self.location, self.encoding) as stream:
            if self.splits:
                stream.seek(self.header_bytes + start)
            else:
                stream.read(self.header_bytes)
            try:
                yield from self.dialect.blocks(stream, length, MAX_ROW if sample else BLOCK)
            except RowTooLong:
                raise LimitsError(
                    f"{self.location} has a row of over {size(MAX_ROW)}, or a quote that is never "
                    "closed. Mend it, or save the data as Parquet."
                ) from None

    def _parse_fast(self, block: Block, encoded: Collection[str]) -> dict[str, pa.Array] | None:
        """Arrow's reading, or None if the block has a row that needs a closer look."""
        separator, quotes = self.dialect.separator, block.has_quotes
        if block.data[:3] == codecs.BOM_UTF8 or (quotes and self.dialect.spaced):
            return None
        data = pa.py_buffer(block.data)
        if quotes:
            joined = pa.BufferOutputStream()
            joined.write(data)
            joined.write(f"\n{separator.join([_LAST_CELL] * len(self.names))}\n".encode())
            data = joined.getvalue()
        types = {
            str(index): ENCODED if column in encoded else pa.string()
            for column, index in self.positions.items()
        }
        try:
            table = arrow_csv.read_csv(
                data,
                arrow_csv.ReadOptions(
                    column_names=[str(index) for index in range(len(self.names))],
                    block_size=data.size + 1,
                    use_threads=False,
                ),
                arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=quotes),
                arrow_csv.ConvertOptions(
                    include_columns=list(types),
                    column_types=types,
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if not len(table) or (quotes and table[0][-1].as_py() != _LAST_CELL):
            return None
        cells = table.combine_chunks().to_batches()[0][: len(table) - quotes]
        columns = self._tidied({c: cells[str(index)] for c, index in self.positions.items()})
        if _has_row_without_cells(columns) and _has_blank_row(block.data, separator):
            return None
        return columns

    def _parse_rows(self, block: Block, offset: int) -> dict[str, pa.Array]:
        """Row by row: leave out empty rows, and name the first row that does not fit."""
        width = len(self.names)
        named = max(index for index, name in enumerate(self.names, 1) if name.strip())
        *rows, (last, sentinel) = self._filled_rows(bytes(block.data) + f"\n{_LAST_CELL}".encode())
        for index, cells in rows:
            if len(cells) < named or any(map(str.strip, cells[width:])):
                raise LimitsError(
                    f"{self.location}, row {self._rows_before(offset) + index}, has "
                    f"{counted(len(cells), 'cell')} where the header has {named}. Mend or remove "
                    f"the row, and put quotes around cells that hold {self.dialect.separator!r}."
                )
        if sentinel != [_LAST_CELL]:
            raise LimitsError(
                f"{self.location}, row {self._rows_before(offset) + last}, opens a quote that is "
                f"not closed within {size(MAX_ROW)}. Close it."
            )
        return self._tidied(
            {
                column: pa.array([cells[index] or None for _, cells in rows], pa.string())
                for column, index in self.positions.items()
            }
        )

    def _tidied(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        return {c: cells if c == self.value else tidy(cells) for c, cells in columns.items()}

    def _filled_rows(self, block: bytes) -> Iterator[tuple[int, list[str]]]:
        rows = enumerate(self.dialect.rows(block.decode()), 1)
        return ((index, cells) for index, cells in rows if "".join(cells).strip())

    def _row_number(self, block: Block, offset: int, index: int) -> int:
        """Rows as a spreadsheet numbers them: the header and empty rows count."""
        row, _ = next(itertools.islice(self._filled_rows(bytes(block.data)), index, None))
        return self._rows_before(offset) + row

    def _rows_before(self, offset: int) -> int:
        blocks = self._blocks(0, offset)
        return self.header_rows + sum(self.dialect.count_rows(bytes(b.data)) for b in blocks)

    def _total_row(self, block: Block) -> list[str]:
        separator = self.dialect.separator
        tail = str(block.data[-4096:], "utf-8", "replace").rstrip(f'{separator}" \t\r\n')
        last_line = re.split("[\r\n]", tail)[-1]
        label = last_line.lstrip(f'{separator}" ').split(separator)[0].strip('" ')
        if not _TOTAL.fullmatch(label):
            return []
        return [
            f"The last row of {self.location} is labelled {quoted(label)}, and was read as data. "
            "Remove it if it adds up the others."
        ]


def describe(location: Location, query: Query) -> CsvFile | None:
    """Find the header, the separator and the decimal mark. None for a file with no text."""
    encoding = None if query.is_utf8 else query.encoding
    with _opened(location, encoding) as stream:
        head = stream.read(_HEAD)
    text = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    if len(head) < _HEAD and not text.strip(",; \t\r\n"):
        return None

    layout = _layout(text, query.columns, location)
    positions, constants = match_columns(query, layout.names, location)
    lines = itertools.islice(_LINE.finditer(head), layout.title_lines + layout.header_lines)
    *_, header = lines
    header_bytes = header.end()
    if header_bytes >= _HEAD:
        raise LimitsError(f"The header of {location} is over {size(_HEAD)}. Remove some columns.")
    dialect = Dialect(layout.separator, f"{layout.separator} ".encode() in header[0])

    at = positions.get(query.value, 0)
    body = head[header_bytes : header_bytes + _BODY]
    first_rows = list(dialect.rows(body.decode(errors="ignore")))
    is_whole = header_bytes + len(body) == len(head) < _HEAD
    whole_rows = first_rows[: _HEAD_ROWS if is_whole else min(_HEAD_ROWS, len(first_rows) - 1)]
    mark = query.decimal or shown_mark(cells[at] for cells in whole_rows if len(cells) > at)

    compressed = _compression(location) is not None
    splits = not compressed and encoding is None
    text_bytes = location.size * (_TYPICAL_COMPRESSION if compressed else 1)
    return CsvFile(
        location=location,
        types=dict.fromkeys(positions, pa.string()),
        constants=constants,
        spelling=Spelling(mark, layout.separator == ",", query.missing),
        length=location.size - header_bytes if splits else 1,
        rows=max(1, len(first_rows) * (text_bytes - header_bytes) // max(len(body), 1)),
        described_bytes=header_bytes,
        untyped=frozenset(positions),
        splits=splits,
        positions=positions or {"": 0},  # with every column in the path, rows must still be counted
        value=query.value,
        names=layout.names,
        dialect=dialect,
        header_bytes=header_bytes,
        header_rows=dialect.count_rows(head[:header_bytes]),
        encoding=encoding,
    )


def _layout(text: str, columns: tuple[str, ...], location: Location) -> Layout:
    """Most files have the header first, and a folder of them has the same one over and over."""
    first_line = re.split("[\r\n]", text, maxsplit=1)[0]
    layout = _first_line_layout(first_line, columns)
    known = set(map(plain_name, [*layout.names, *location.hive()]))
    if known.issuperset(map(plain_name, columns)) and first_line.count('"') % 2 == 0:
        return layout
    return find_layout(text, columns)


_first_line_layout = lru_cache(maxsize=8)(find_layout)


def _compression(location: Location) -> str | None:
    return infer_compression(location.path.lower())


@contextmanager
def _opened(location: Location, encoding: str | None) -> Iterator[BufferedIOBase]:
    """The file's text as UTF-8."""
    with location.open(_compression(location)) as raw:
        if encoding:
            yield pa.transcoding_input_stream(pa.PythonFile(raw, "r"), encoding, "utf-8")
        else:
            yield raw


def _has_row_without_cells(columns: dict[str, pa.Array]) -> bool:
    """Whether some row is empty in every column read. Only the rest of it can tell if it counts."""
    masks = []
    for cells in columns.values():
        empty = cells.is_null()
        masks.append(
            empty if cells.type == ENCODED else pc.or_kleene(empty, pc.utf8_is_space(cells))
        )
        if not masks[-1].true_count:
            return False
    return reduce(pc.and_, masks).true_count > 0


def _has_blank_row(data: memoryview, separator: str) -> bool:
    blank = rf'[{re.escape(separator)} \t"]++(?:[\r\n]|\Z)'.encode()
    return bool(re.match(blank, data) or re.search(rb"[\r\n]" + blank, data))
