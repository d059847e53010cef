"""What the kernel tells of a worker's threads, read without letting go of the GIL."""

import ctypes
import math
import mmap
import os
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from .layout import TRIVIAL_S

_LONG_ROW = 8
_SHARED_READ_S = 0.01
_OBJECT_BYTES = 64  # about, of one block of Python's own allocator
_MANY_FAULTS = 2000
_SITES = 2**24  # a float32 holds each exactly

# Keep this the only threading.local. Python 3.11 deadlocks when its collector frees one while
# Dask's profiler reads the threads' frames (CPython issue 106883).
current = threading.local()

if sys.platform == "linux":
    import resource

    # os.pread would hand the GIL to another thread, and the task would wait to get it back.
    libc = ctypes.PyDLL(None)
    libc.pread.argtypes = (ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_long)


def extras() -> dict[str, Any]:
    """Where to note something about the calling thread's task."""
    thread = getattr(current, "thread", None)
    return thread.extras if thread else {}


def read_text(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def machine() -> str:
    """Containers on one machine share its kernel, and so its boot id."""
    return read_text("/proc/sys/kernel/random/boot_id") or socket.gethostname()


def cpu_clock() -> Callable[[], float]:
    """The calling thread's CPU time, as any thread can read it. NaN where none can."""
    if sys.platform != "linux":
        return lambda: math.nan
    clock = time.pthread_getcpuclockid(threading.get_ident())
    return lambda: time.clock_gettime(clock)


def _faults() -> tuple[int, float]:
    """The calling thread's minor page faults, and its CPU time in the kernel."""
    if sys.platform != "linux":
        return 0, 0.0
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_minflt, usage.ru_stime


class ProcFile:
    """A file of numbers about the thread that opens it."""

    def __init__(self, name: str) -> None:
        self.file: Any = None
        self._buffer = ctypes.create_string_buffer(96)
        with suppress(OSError):
            self.file = open(f"/proc/thread-self/{name}", "rb", 0)  # noqa: SIM115

    def second_number(self) -> float:
        file = self.file
        if file is None or libc.pread(file.fileno(), self._buffer, 95, 0) <= 0:
            return math.nan
        return int(self._buffer.value.split(None, 2)[1])

    def close(self) -> None:
        file, self.file = self.file, None
        if file:
            file.close()

    __del__ = close


class TaskThread:
    """One of the worker's threads, and what has been seen of its current task.

    It keeps one file open and no more, as a worker may have hundreds of threads.
    """

    def __init__(self, loop_cpu: Callable[[], float], memory: ProcFile) -> None:
        self.cpu = cpu_clock()
        self.counted = time.thread_time()  # its CPU up to here is known to be a task's
        self.ident = threading.get_ident()
        self.key: Any = None
        self.closed = False
        self.trivial = 0  # how many of its latest tasks were, in a row
        self.start = self.stop = self.native_cpu = self.loop_before = 0.0
        self._peak_bytes = 0.0  # of the process, in samples; NaN once another task has run beside
        self._objects = (math.inf, -math.inf)  # the fewest and the most, in samples
        self._sites: Counter[int] = Counter()
        self.seen: Any = None  # the sampler's tally
        self.inspections = 0
        self.holds: dict[Any, tuple[float, float]] = {}  # of those: holding each lock, and waiting
        self.actor_call: tuple[str, str] | None = None  # the latest
        self.extras: dict[str, Any] = {}
        self._loop_cpu = loop_cpu
        self._waited = self._read_at = self._cpu_before = self._bytes_before = 0.0
        self._faults = _faults()  # as the last task ended that was not trivial
        self._queue, self._memory = ProcFile("schedstat"), memory
        self._status = os.path.realpath("/proc/thread-self/stat").encode()

    def close(self) -> None:
        self.closed = True
        self._queue.close()

    def begin(self, key: Any) -> None:
        """Asking the kernel costs more than a trivial task, so a row of those shares its reads."""
        self.key = key
        self.start = time.perf_counter()
        if not self.trivial or self.start - self._read_at > _SHARED_READ_S:
            self._waited, self._bytes_before = self._queue.second_number(), self._resident_bytes()
            self.loop_before, self._cpu_before = self._loop_cpu(), time.thread_time()
            self.start = self._read_at = time.perf_counter()

    def may_pass(self) -> bool:
        """Whether the task that has just ended needs no report of its own."""
        now = time.perf_counter()
        return (
            self.trivial >= _LONG_ROW
            and now - self.start < TRIVIAL_S
            and now - self.stop < _SHARED_READ_S
            and not (self.seen or self.extras)
        )

    def end(self) -> tuple[float, float, float]:
        """The task's CPU, its wait for a core, and the thread's CPU that no sample has seen."""
        self.stop, now = time.perf_counter(), time.thread_time()
        elapsed = self.stop - self.start
        cpu, unseen = min(now - self._cpu_before, elapsed), now - self.counted
        self.counted = self._cpu_before = now
        if elapsed < TRIVIAL_S and self._queue.file is not None:
            self.trivial += 1
            return cpu, 0.0, unseen
        self.trivial = 0
        before, self._faults = self._faults, _faults()
        if (faults := self._faults[0] - before[0]) > _MANY_FAULTS:
            self.extras["faults"] = (faults, min(self._faults[1] - before[1], cpu))
        return cpu, min((self._queue.second_number() - self._waited) * 1e-9, elapsed - cpu), unseen

    def _resident_bytes(self) -> float:
        return self._memory.second_number() * mmap.PAGESIZE

    def weigh(self, alone: bool) -> None:
        self._peak_bytes = max(self._peak_bytes, self._resident_bytes()) if alone else math.nan

    def count_objects(self) -> None:
        """Python puts small objects into memory that the process already has."""
        now = sys.getallocatedblocks()
        self._objects = (min(self._objects[0], now), max(self._objects[1], now))

    def take_scratch(self) -> float:
        """The memory that the ended task had used and given back. NaN if no sample can tell."""
        peak, self._peak_bytes = self._peak_bytes, 0.0
        (fewest, most), self._objects = self._objects, (math.inf, -math.inf)
        if not peak > 0:
            return math.nan
        resident = peak - max(self._bytes_before, self._resident_bytes())
        return max(resident, (most - fewest) * _OBJECT_BYTES, 0.0)

    def locate(self, frame: FrameType | None) -> None:
        lines = []
        while frame:
            lines.append(frame.f_lineno or 0)
            frame = frame.f_back
        self._sites[hash(tuple(lines)) % _SITES] += 1

    def take_site(self) -> float:
        """A number for the stack of calls in which the ended task was most often found."""
        sites, self._sites = self._sites.most_common(1), Counter()
        return sites[0][0] if sites else math.nan

    def asleep(self) -> bool:
        start = ctypes.create_string_buffer(96)
        if (file := libc.open(self._status, os.O_RDONLY | os.O_CLOEXEC)) >= 0:
            libc.pread(file, start, 95, 0)
            libc.close(file)
        return start.value.rpartition(b") ")[2].startswith(b"S")
