"""The SQLite databases that this process is writing to. Each lets in one writer at a time."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType

from .threads import read_text

_CALLS = {"execute", "executemany", "executescript", "commit", "to_sql"}
_WRITE_LOCK = re.compile(r"POSIX +ADVISORY +WRITE +\S+ +\S+ +(\d+) +(\d+)")
_RESERVED_BYTE = 2**30 + 1  # of a database with a rollback journal
_WAL_WRITE_BYTE = 120  # of its -shm file, in WAL mode


def may_write(calls: Iterator[FrameType]) -> bool:
    names = (name for frame in calls for name in frame.f_code.co_names)
    return "_sqlite3" in sys.modules and not _CALLS.isdisjoint(names)


def being_written() -> Iterator[str]:
    """Linux lists the locks. No database is opened, as closing it would drop all of them."""
    for entry in os.scandir("/proc/self/fd"):
        with suppress(OSError):  # closed meanwhile
            if not (path := os.readlink(entry.path)).startswith("/"):
                continue
            byte = _WAL_WRITE_BYTE if path.endswith("-shm") else _RESERVED_BYTE
            ranges = _WRITE_LOCK.findall(read_text(f"/proc/self/fdinfo/{entry.name}"))
            if any(int(first) <= byte <= int(last) for first, last in ranges):
                yield path.removesuffix("-shm")
