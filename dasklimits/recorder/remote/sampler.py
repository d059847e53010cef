"""What the threads of a worker do while its tasks run: CPU, waits for a core, and the GIL."""

import ctypes
import math
import random
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

PERIOD_S = 0.01
_TRIVIAL_S = 0.0003
_IDLE_TICKS = 20  # without a task, before the sampler sleeps until the next one

if sys.platform == "linux":
    import resource

    # os.pread would hand the GIL to another thread, and the task would wait to get it back.
    _pread = ctypes.PyDLL(None).pread
    _pread.argtypes = (ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_long)


def cpu_clock() -> Callable[[], float]:
    """The calling thread's CPU time, as any thread can read it. NaN where none can."""
    if sys.platform != "linux":
        return lambda: math.nan
    clock = time.pthread_getcpuclockid(threading.get_ident())
    return lambda: time.clock_gettime(clock)


class TaskThread:
    """One of the worker's threads, and what has been seen of its current task."""

    def __init__(self) -> None:
        self._schedstat: Any = None
        self.cpu = cpu_clock()
        self.counted = time.thread_time()  # its CPU up to here is known to be a task's
        self.ident = threading.get_ident()
        self.key: Any = None
        self._waited = self._read_at = self._cpu_before = 0.0
        self._trivial = self.closed = False
        self.start = self.native_cpu = self.gil_samples = self.gil_held = 0.0
        self.extras: dict[str, Any] = {}
        self._buffer = ctypes.create_string_buffer(96)
        try:
            self._schedstat = open("/proc/thread-self/schedstat", "rb", 0)  # noqa: SIM115
            self._descriptor = self._schedstat.fileno()
        except OSError:
            pass

    def close(self) -> None:
        self.closed = True
        schedstat, self._schedstat = self._schedstat, None
        if schedstat:
            schedstat.close()

    __del__ = close

    def begin(self, key: Any) -> None:
        """Asking the kernel costs more than a trivial task, so a row of those shares its reads."""
        self.key = key
        self.native_cpu = self.gil_samples = self.gil_held = 0.0
        self.start = time.perf_counter()
        if not self._trivial or self.start - self._read_at > PERIOD_S:
            self._waited, self._cpu_before = self._core_wait(), time.thread_time()
            self.start = self._read_at = time.perf_counter()

    def end(self) -> tuple[float, float, float]:
        """The task's CPU, its wait for a core, and the thread's CPU that no sample has seen."""
        elapsed, now = time.perf_counter() - self.start, time.thread_time()
        cpu, unseen = min(now - self._cpu_before, elapsed), now - self.counted
        self.counted = self._cpu_before = now
        self._trivial = elapsed < _TRIVIAL_S and self._schedstat is not None
        if self._trivial:
            return cpu, 0.0, unseen
        return cpu, min(self._core_wait() - self._waited, max(elapsed - cpu, 0.0)), unseen

    def _core_wait(self) -> float:
        if self._schedstat is None or _pread(self._descriptor, self._buffer, 95, 0) <= 0:
            return math.nan
        return int(self._buffer.value.split(None, 2)[1]) * 1e-9


class Sampler:
    """A thread that wakes every 10 ms or so while tasks run.

    One sleep is one voluntary context switch. More than one means that the thread, on waking, had
    to wait for the GIL.
    """

    works = sys.platform == "linux"

    def __init__(self, loop_cpu: Callable[[], float]) -> None:
        self.running: set[TaskThread] = set()
        self.finished_cpu = 0.0  # of tasks that ended since the last sample
        self.parked = True
        self._loop_cpu = loop_cpu
        self._wake = threading.Event()
        self._stopped = False
        if self.works:
            threading.Thread(target=self._run, name="dasklimits-sampler", daemon=True).start()

    def wake(self) -> None:
        self.parked = False
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def _run(self) -> None:
        jitter = random.Random(0)
        while not self._stopped:
            self._wake.wait()
            self._wake.clear()
            try:
                self._sample_until_idle(jitter)
            except OSError:  # the worker's loop thread has ended, and its clock with it
                return
            self.parked = True
            if self.running:
                self.wake()

    def _sample_until_idle(self, jitter: random.Random) -> None:
        idle, period = 0, PERIOD_S
        self.finished_cpu = 0.0
        loop, others = self._clocks()
        while idle < _IDLE_TICKS and not self._stopped:
            nap = period * (0.5 + jitter.random())
            switches = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            asleep = time.perf_counter()
            time.sleep(nap)
            late = time.perf_counter() - asleep - nap
            held = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - switches > 1

            used = self._task_cpu()
            finished, self.finished_cpu = self.finished_cpu, 0.0
            before, (loop, others) = (loop, others), self._clocks()
            in_tasks = sum(used.values()) + finished
            native = max(0.0, others - before[1] - in_tasks)
            in_python = in_tasks + loop - before[0]
            # A call that keeps the GIL also keeps the sampler out: count the samples missed.
            weight = 1 + held * max(0.0, late - sys.getswitchinterval()) / PERIOD_S
            for thread, cpu in used.items():
                thread.native_cpu += native / len(used)
                thread.gil_samples += weight
                if held and in_python > 0:
                    thread.gil_held += weight * cpu / in_python
            idle = 0 if used or finished else idle + 1
            # Tasks that come and go between samples are too short to learn from.
            period = PERIOD_S * (3 if finished and not used else 1)

    def _clocks(self) -> tuple[float, float]:
        """CPU of the loop thread, and of all threads but that one and the sampler."""
        loop = self._loop_cpu()
        return loop, time.process_time() - loop - time.thread_time()

    def _task_cpu(self) -> dict[TaskThread, float]:
        used = {}
        for thread in tuple(self.running):
            try:
                now = thread.cpu()
            except OSError:  # it has just ended
                continue
            used[thread] = max(0.0, now - thread.counted)
            thread.counted = now
        return used
