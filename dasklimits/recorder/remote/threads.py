"""What the kernel tells of a worker's threads, read without letting go of the GIL."""

import ctypes
import math
import mmap
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_TRIVIAL_S = 0.0003
_SHARED_READ_S = 0.01

if sys.platform == "linux":
    # os.pread would hand the GIL to another thread, and the task would wait to get it back.
    libc = ctypes.PyDLL(None)
    libc.pread.argtypes = (ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_long)


def cpu_clock() -> Callable[[], float]:
    """The calling thread's CPU time, as any thread can read it. NaN where none can."""
    if sys.platform != "linux":
        return lambda: math.nan
    clock = time.pthread_getcpuclockid(threading.get_ident())
    return lambda: time.clock_gettime(clock)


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
        self.trivial = self.closed = False
        self.start = self.stop = self.native_cpu = self.loop_before = 0.0
        self._peak_bytes = 0.0  # of the process, in samples; NaN once another task has run beside
        self.seen: Any = None  # the sampler's tally
        self.extras: dict[str, Any] = {}
        self._loop_cpu = loop_cpu
        self._waited = self._read_at = self._cpu_before = self._bytes_before = 0.0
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

    def end(self) -> tuple[float, float, float]:
        """The task's CPU, its wait for a core, and the thread's CPU that no sample has seen."""
        self.stop, now = time.perf_counter(), time.thread_time()
        elapsed = self.stop - self.start
        cpu, unseen = min(now - self._cpu_before, elapsed), now - self.counted
        self.counted = self._cpu_before = now
        self.trivial = elapsed < _TRIVIAL_S and self._queue.file is not None
        if self.trivial:
            return cpu, 0.0, unseen
        return cpu, min((self._queue.second_number() - self._waited) * 1e-9, elapsed - cpu), unseen

    def _resident_bytes(self) -> float:
        return self._memory.second_number() * mmap.PAGESIZE

    def weigh(self, alone: bool) -> None:
        self._peak_bytes = max(self._peak_bytes, self._resident_bytes()) if alone else math.nan

    def take_scratch(self) -> float:
        """The memory that the ended task had used and given back. NaN if no sample can tell."""
        peak, self._peak_bytes = self._peak_bytes, 0.0
        if not peak > 0:
            return math.nan
        return max(peak - max(self._bytes_before, self._resident_bytes()), 0.0)

    def asleep(self) -> bool:
        start = ctypes.create_string_buffer(96)
        if (file := libc.open(self._status, os.O_RDONLY | os.O_CLOEXEC)) >= 0:
            libc.pread(file, start, 95, 0)
            libc.close(file)
        return start.value.rpartition(b") ")[2].startswith(b"S")
