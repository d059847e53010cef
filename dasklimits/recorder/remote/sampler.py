"""Samples of what a worker's tasks do: with the GIL, with memory, and in other threads."""

import gc
import math
import random
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType

from . import threads
from .bytecode import guards
from .holds import Holds
from .threads import TaskThread

if sys.platform == "linux":
    import resource

PERIOD_S = 0.01
_IDLE_TICKS = 20  # without a task, before the sampler sleeps until the next one
_BRIEF_S = 0.003
_HOLD_US = 100
_HOLD_SHARE = 0.4  # of the samples that find a task in native code
_MOST_STEPS = 1000
_INSPECTING_SHARE = 0.005  # of the time, at most, as a large heap or a deep stack is slow to read
_LOCKED_SHARE = 0.025  # once a lock or a database was seen, whose time only samples can tell


@dataclass
class Tally:
    """The columns of a trace's tasks that begin with ``gil_``."""

    samples: float = 0.0
    held: float = 0.0
    watched: float = 0.0
    asked: float = 0.0


class Sampler:
    """A thread that wakes every 10 ms or so while tasks run.

    One sleep is one voluntary context switch. More than one means that the thread, on waking, had
    to wait for the GIL. A short task keeps it until its end, and has then made its report, so that
    sample goes with the next task of its step.
    """

    works = sys.platform == "linux"

    def __init__(self, loop_cpu: Callable[[], float], may_read_frames: bool, holds: Holds) -> None:
        self.holds = holds
        self.running: set[TaskThread] = set()
        self.finished_cpu = 0.0  # of tasks that ended since the last sample
        self.parked = True
        self._next_inspection = self._children_cpu = 0.0
        self._ended: deque[tuple[str, float, float, float]] = deque(maxlen=64)
        self._carried: dict[str, Tally] = {}  # by step
        self._loop_cpu, self._may_read_frames = loop_cpu, may_read_frames
        self._random = random.Random(0).random
        self._wake = threading.Event()
        self._stopped = False
        if self.works:
            self.take_children_cpu()
            threading.Thread(target=self._run, name="dasklimits-sampler", daemon=True).start()

    def wake(self) -> None:
        self.parked = False
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def take_children_cpu(self) -> float:
        """Of the programs that tasks have run to their end since the last call."""
        if not self.works:
            return math.nan
        before = self._children_cpu
        self._children_cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return max(self._children_cpu - before, 0.0)

    def settle(self, thread: TaskThread, step: str, unseen: float, loop: float) -> Tally | None:
        """The samples that a task reports as it ends, given the loop's CPU clock."""
        self._ended.append((step, thread.start, thread.stop, unseen))
        own, thread.seen = thread.seen, None
        carried = self._carried.pop(step, None)
        if not (own or carried):
            return None
        tally = own or Tally()
        if carried:
            tally.samples += carried.samples
            tally.held += carried.held
        # No sample tells the holder, but the loop's CPU time tells how often it was the loop.
        looping = (loop - thread.loop_before) / (thread.stop - thread.start)
        tally.held -= tally.samples * min(looping, 1.0) / (len(self.running) + 1)
        if tally.held < 0:
            self._carry(step).held, tally.held = tally.held, 0.0
        return tally

    def _carry(self, step: str) -> Tally:
        if len(self._carried) > _MOST_STEPS:
            self._carried.clear()
        return self._carried.setdefault(step, Tally())

    def _run(self) -> None:
        while not self._stopped:
            self._wake.wait()
            self._wake.clear()
            try:
                self._sample_until_idle()
            except (OSError, ValueError):  # the worker's loop has ended, or its files are closed
                return
            self.parked = True
            if self.running:
                self.wake()

    def _sample_until_idle(self) -> None:
        idle, period = 0, PERIOD_S
        self.finished_cpu = 0.0
        others = self._others_cpu()
        while idle < _IDLE_TICKS and not self._stopped:
            nap = period * (0.5 + self._random())
            switches = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            due = time.perf_counter() + nap
            time.sleep(nap)
            late = time.perf_counter() - due
            held = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - switches > 1

            used = self._task_cpu()
            finished, self.finished_cpu = self.finished_cpu, 0.0
            before, others = others, self._others_cpu()
            in_tasks = sum(used.values()) + finished
            for thread in used:
                thread.native_cpu += max(0.0, others - before - in_tasks) / len(used)
                thread.seen = thread.seen or Tally()
                thread.weigh(alone=len(used) == 1)
            if due > self._next_inspection and any(due - t.start > _BRIEF_S for t in used):
                self._inspect(list(used), due)
            if held:
                # The wait was the holder's time too, as far as the tasks were on a core for it.
                self._count_held(used, due, 1 + max(0.0, min(late, in_tasks - nap)) / PERIOD_S)
            else:
                self._count_free(used, nap)
            lengths = [stop - start for _, start, stop, _ in tuple(self._ended)]
            lengths += [due - thread.start for thread in used]
            self._ended.clear()
            idle = 0 if used or finished else idle + 1
            # A sample costs as much as many brief tasks, and teaches little about them.
            period = PERIOD_S * (5 if finished and max(lengths, default=0) < _BRIEF_S else 1)

    def _inspect(self, running: list[TaskThread], due: float) -> None:
        """Where the tasks are in their code, what they hold, and how many objects they keep."""
        began = time.thread_time()
        frames = _frames(running) if self._may_read_frames else []
        for thread, frame in frames:
            if thread in self.running and due - thread.start > _BRIEF_S:
                thread.locate(frame)
        read, before = guards.cache_info().misses, time.thread_time()
        with suppress(Exception):  # bytecode differs between Pythons, and the rest must go on
            self.holds.sample(frames)
        if guards.cache_info().misses > read:  # each function is read only once
            began += time.thread_time() - before
        if len(self.running) == 1:
            running[0].count_objects()
        cost = time.thread_time() - began
        pause = cost / _INSPECTING_SHARE
        if self.holds.found_any:  # at an even pace, a task's only sample would fall in its middle
            pause = cost / _LOCKED_SHARE * -math.log(1 - self._random())
        self._next_inspection = time.perf_counter() + pause

    def _count_held(self, used: dict[TaskThread, float], due: float, weight: float) -> None:
        """The tasks that ran when the sampler woke share the sample, by their CPU time."""
        then = [(t.seen, cpu) for t, cpu in used.items() if t.start <= due and t.seen]
        then += [
            (self._carry(step), cpu)
            for step, start, stop, cpu in tuple(self._ended)
            if start <= due <= stop
        ]
        total = max(sum(cpu for _, cpu in then), 1e-9)
        for tally, cpu in then:
            tally.samples += weight
            tally.held += weight * cpu / total

    def _count_free(self, used: dict[TaskThread, float], nap: float) -> None:
        """Now and then keep the GIL for a moment, to see how soon native code asks for it."""
        busy = []
        for thread, cpu in used.items():
            if tally := thread.seen:
                tally.samples += 1
                busy += [(thread, tally)] * (cpu > 0.6 * nap)
        if busy and self._random() < _HOLD_SHARE:
            threads.libc.usleep(_HOLD_US)
            for thread, tally in busy:
                if thread in self.running:
                    tally.watched += max(0.0, thread.cpu() - thread.counted)
                    tally.asked += thread.asleep()

    def _others_cpu(self) -> float:
        """Of all threads but the loop's and the sampler's."""
        return time.process_time() - self._loop_cpu() - time.thread_time()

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


def _frames(running: list[TaskThread]) -> list[tuple[TaskThread, FrameType | None]]:
    """Python 3.11 can deadlock if it collects garbage during this call (CPython issue 106883)."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        frames = sys._current_frames()
    finally:
        if collecting:
            gc.enable()
    # This call's own frame would close a cycle, which would keep every thread's variables alive.
    del frames[threading.get_ident()]
    return [(thread, frames.get(thread.ident)) for thread in running]
