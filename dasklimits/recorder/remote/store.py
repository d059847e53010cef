"""Where a recording's rows wait on the scheduler, packed, in chunks that never change."""

from collections import deque
from typing import Any

from .layout import LISTS, TABLES

CHUNK_BYTES = 2**18  # of one table
CHUNK_TASKS = 2048
_CHUNK_OVERHEAD = 1000
_ENTRY_BYTES = 200  # about what a step, a restriction or a lock takes

Chunk = dict[str, Any]


class Store:
    """Chunks go to ``outbox`` for the recording client, and to ``kept`` for the live page."""

    def __init__(self) -> None:
        self.tables = {name: bytearray() for name in TABLES}
        self.keys: list[Any] = []  # of the tasks
        self.outbox: deque[Chunk] | None = None
        self.kept: list[Chunk] | None = None
        self.sealed_bytes = 0
        self._lists: dict[str, list[Any]] = {name: [] for name in LISTS}
        self._numbers: dict[str, dict[Any, int]] = {name: {} for name in LISTS}

    def number(self, name: str, identity: Any, entry: Any) -> int:
        """The place of ``identity`` in a list, which gets ``entry`` if it is new there."""
        numbers = self._numbers[name]
        if identity not in numbers:
            numbers[identity] = len(numbers)
            self._lists[name].append(entry)
        return numbers[identity]

    def seal(self) -> None:
        chunk: Chunk = {name: bytes(rows) for name, rows in self.tables.items() if rows}
        chunk |= {name: tuple(entries) for name, entries in self._lists.items() if entries}
        if not chunk:
            return
        for name in chunk:
            (self._lists if name in LISTS else self.tables)[name].clear()
        chunk["keys"] = lines(self.keys)
        self.keys.clear()
        self.sealed_bytes += weight(chunk)
        for shelf in (self.outbox, self.kept):
            if shelf is not None:
                shelf.append(chunk)

    def close(self) -> None:
        self.seal()
        self._numbers.clear()


def lines(keys: list[Any]) -> bytes:
    text = "".join([str(key).replace("\n", "\\n") + "\n" for key in keys])
    return text.encode("utf-8", "backslashreplace")


def weight(chunk: Chunk) -> int:
    sizes = (len(part) * (_ENTRY_BYTES if name in LISTS else 1) for name, part in chunk.items())
    return _CHUNK_OVERHEAD + sum(sizes)
