"""The SQLite databases that this process is writing to. Each lets in one writer at a time."""

import os
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType

if sys.platform == "linux":
    import fcntl

_CALLS = {"execute", "executemany", "executescript", "commit", "to_sql"}
_RESERVED_BYTE = 2**30 + 1  # of a database with a rollback journal
_WAL_WRITE_BYTE = 120  # of its -shm file, in WAL mode
_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, process


def may_write(calls: Iterator[FrameType]) -> bool:
    names = (name for frame in calls for name in frame.f_code.co_names)
    return "_sqlite3" in sys.modules and not _CALLS.isdisjoint(names)


def being_written() -> Iterator[str]:
    """Asks Linux what would keep a reader out of each open file, which takes no lock.

    No database is opened, as closing it would drop all of the process's locks on it.
    """
    span = _RESERVED_BYTE + 1 - _WAL_WRITE_BYTE
    query = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, _WAL_WRITE_BYTE, span, 0)
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):  # closed meanwhile
            answer = fcntl.fcntl(int(name), fcntl.F_OFD_GETLK, query)
            if answer[2:] == query[2:]:
                continue
            _, _, first, length, process = _FLOCK.unpack(answer)
            path = os.readlink(f"/proc/self/fd/{name}")
            byte = _WAL_WRITE_BYTE if path.endswith("-shm") else _RESERVED_BYTE
            if process == os.getpid() and first <= byte < first + length:
                yield path.removesuffix("-shm")
