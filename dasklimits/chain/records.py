"""Where a CSV record ends, found without reading the file from its start.

After a line break, a reader is either at the start of a record or inside a quoted cell. Follow
both possibilities: where they end a record at the same byte, a cut is safe whichever was true.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

MAX_ROW = 2**20  # bytes. A quote that stays open for longer is taken not to have been open
BLOCK = 4 * 2**20

_MAX_OVERTAKES = 40  # two readings that pass each other this often will not meet
_LINE_END = re.compile(rb"\r\n?|\n")
_TO_CLOSING_QUOTE = r'[^"]*+(?:""[^"]*+)*+"'
_spare_buffers: list[bytearray] = []  # at most one for each thread


class RowTooLong(Exception):
    pass


class Block(NamedTuple):
    """Whole records. The next block overwrites ``data``: fresh memory costs more than reading."""

    data: memoryview
    has_quotes: bool
    is_last: bool


@dataclass(frozen=True)
class Dialect:
    separator: str
    spaced: bool = False  # spaces may stand between a separator and a quote

    def rows(self, text: str) -> Iterator[list[str]]:
        """Python's reading of ``text``: slow, and one item for each row, empty or not."""
        csv.field_size_limit(max(csv.field_size_limit(), 2 * BLOCK))
        stream = io.StringIO(text, newline="")
        return csv.reader(stream, delimiter=self.separator, skipinitialspace=self.spaced)

    def count_rows(self, data: bytes) -> int:
        if b'"' in data:
            return sum(1 for _ in self.rows(data.decode("latin-1")))
        return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")

    def safe_cut(self, data: bytes | bytearray, start: int, stop: int) -> int | None:
        """The start of a record after ``start``, which may be any byte of the file.

        ``stop`` lies twice MAX_ROW bytes further, or else at the end of the file.
        """
        line_end = _LINE_END.search(data, start, stop)
        if not line_end:
            return None
        behind = line_end.end()
        if data.find(b'"', behind, stop) < 0:
            return behind
        record = re.compile(self._record())
        from_inside = re.compile(self._record(_TO_CLOSING_QUOTE)).match(data, behind, stop)
        ahead = from_inside.end() if from_inside else behind
        for _ in range(_MAX_OVERTAKES):
            while behind < ahead:
                following = record.match(data, behind, stop)
                if not following:
                    return None
                behind = following.end()
            if behind == ahead:
                return ahead
            behind, ahead = ahead, behind
        return None

    def blocks(self, stream: io.BufferedIOBase, size: int | None, most: int) -> Iterator[Block]:
        """The next ``size`` bytes of ``stream``, or all of them, ``most`` at a time."""
        left = 2**63 if size is None else size
        with _buffer(min(most, left + 1)) as data:
            view, filled = memoryview(data), 0
            while True:
                while count := stream.readinto(view[filled : filled + min(left, len(data))]):
                    filled, left = filled + count, left - count
                is_last = filled < len(data)
                cut = filled if is_last else self._late_cut(data)
                if not cut and not is_last:
                    raise RowTooLong
                if cut:
                    yield Block(view[:cut], data.find(b'"', 0, cut) >= 0, is_last)
                if is_last:
                    return
                view[: filled - cut] = view[cut:filled]
                filled -= cut

    def _late_cut(self, data: bytearray) -> int:
        """A record's start towards the end of ``data``, which itself starts with one; or 0."""
        stop = len(data) - 1 - (data[-2] == ord("\r"))  # never between the halves of a line end
        if b'"' not in data:
            return data.rfind(b"\n", 0, stop) + 1 or data.rfind(b"\r", 0, stop) + 1
        start = stop - 2 * MAX_ROW
        if start > 0 and (cut := self.safe_cut(data, start, stop)):
            return cut
        records = re.compile(b"(?:%s)*+" % self._record()).match(data, 0, stop)
        return records.end() if records else 0

    def _record(self, opening: str | None = None) -> bytes:
        """A record's pattern. ``opening`` replaces the quoted part of its first cell."""
        separator = re.escape(self.separator)
        quoted = rf'{" *+" * self.spaced}(?:"{_TO_CLOSING_QUOTE}|(?!"))'
        rest = rf"[^{separator}\r\n]*+"
        return rf"{opening or quoted}{rest}(?:{separator}{quoted}{rest})*+(?:\r\n?|\n)".encode()


@contextmanager
def _buffer(size: int) -> Iterator[bytearray]:
    """Workers hand freed memory straight back to the system, so full-size buffers are kept."""
    if size != BLOCK:
        yield bytearray(size)
        return
    try:
        data = _spare_buffers.pop()
    except IndexError:
        data = bytearray(size)
    yield data
    _spare_buffers.append(data)
