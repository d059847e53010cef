"""The client's side of a recording: when it sends graphs, and when it waits for Dask."""

import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client
from distributed.worker import thread_state

from dasklimits.recorder import hooks
from dasklimits.recorder.build import Stretch, Window
from dasklimits.recorder.link import Link
from dasklimits.recorder.remote.layout import MARK
from dasklimits.recorder.remote.threads import ProcFile, cpu_clock
from dasklimits.recorder.strands import Strands
from dasklimits.recorder.waiters import Choice, Wait, Waiter, leading


class Watch:
    """Follows the clients for which ``link_of`` gives a link, from the thread that made it."""

    def __init__(self, link_of: Callable[[Client], Link | None]) -> None:
        self.link_of = link_of
        self.graphs = 0
        self.batch_sizes: Counter[int] = Counter()  # of as_completed
        self.strands = Strands()
        self._lock = threading.RLock()
        self._task = getattr(thread_state, "key", None)
        self._home = threading.get_ident()
        self._thread = self._home  # the one that submits, whose waits explain when it does
        self._home_cpu = cpu_clock()
        self._cpu_before = {self._home: time.thread_time()}  # by thread
        self._home_queue = ProcFile("schedstat")
        self._queued_before = self._home_queue.second_number()
        self._clients: set[str] = set()
        self._blind = False
        self._on_a_loop = False  # whose CPU time may be the scheduler's too
        self._busy = 0.0  # of the stretches before this one
        self._waits: list[Wait] | None = []  # None after a wait that names no task
        self._start = time.perf_counter()
        self._woke = -math.inf
        self._pauses = 0
        self._paused_since: float | None = None
        self._begin_stretch(self._start)

    def _begin_stretch(self, now: float) -> None:
        self._since = now
        self._fetching = self._stalled = self._paused = self._paused_after_waking = 0.0
        self._polled: float | None = None
        self._own = Waiter()
        self._others: defaultdict[int, Waiter] = defaultdict(Waiter)  # by thread

    def begin(self) -> None:
        hooks.add(self)

    def end(self) -> Window:
        """The window, on this process's clock."""
        now = time.perf_counter()
        self._resume(now)
        woke, *parts = self._stretch(now)
        hooks.remove(self)
        with self._lock:
            self._home_queue.close()
        end = now - self._paused_after_waking
        singly = self.batch_sizes[1] > 10 and self.batch_sizes.total() < self.batch_sizes[1] + 2
        last = Stretch(*parts)
        sequels = () if self._waits else self.strands.sequels
        return Window(self._start, end, min(woke, end), last, self._waits or (), singly, sequels)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time that is not the job's. It is cut from the start and the end of the recording."""
        if threading.get_ident() != self._home:
            yield
            return
        self._pauses += 1
        self._paused_since = self._paused_since or time.perf_counter()
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._resume(time.perf_counter())

    def _resume(self, now: float) -> None:
        if self._paused_since is not None:
            length, self._paused_since = now - self._paused_since, None
            if self.graphs:
                self._paused += length
                self._paused_after_waking += length
            else:
                self._start += length
                self._since += length

    def mark(self, client: Client, message: dict[str, Any]) -> str:
        """What to add to the name of a graph that is about to be sent."""
        if message.get("submitting_task") not in (None, self._task):
            return ""
        if (link := self.link_of(client)) is None:
            return ""
        with self._lock:
            now = time.perf_counter()
            self._resume(now)
            if not self.graphs:
                self._thread = threading.get_ident()
            self._on_a_loop |= client.asynchronous
            self._blind |= client.asynchronous or threading.get_ident() != self._thread
            woke, busy, *parts = self._stretch(now)
            times = (now + link.offset, woke + link.offset, busy, *parts)
            self._busy += busy
            self._begin_stretch(now)
            self.strands.sent(now, client.asynchronous)
            self.graphs += 1
            self._clients.add(client.id)
        return MARK + ",".join([link.token, *(f"{seconds:.6f}" for seconds in times)])

    def _stretch(self, now: float) -> tuple[float, ...]:
        """Since the graph before: when the client last woke, its own time, and parts of that."""
        elapsed = max(0.0, now - self._since - self._paused)
        thread, cpu = threading.get_ident(), time.thread_time()
        used = max(0.0, cpu - self._cpu_before.get(thread, cpu))
        self._cpu_before[thread] = cpu
        before, self._queued_before = self._queued_before, self._home_queue.second_number()
        queued = (self._queued_before - before) * 1e-9 if thread == self._home else math.nan
        if thread != self._home:  # whose turn comes at the end, for the last stretch alone
            with suppress(OSError):
                self._cpu_before[self._home] = max(self._cpu_before[self._home], self._home_cpu())
        spent = (math.nan, math.nan) if self._on_a_loop else (used, queued)
        if not self.graphs:
            return -math.inf, elapsed, 0.0, 0.0, 0.0, *spent
        seen = not self._blind and thread == self._thread
        waiter = leading(self._own, list(self._others.values())) if seen else None
        if waiter is None:
            self._woke, self._waits = now, None
            return now, min(used, elapsed), self._own.fetched_s, 0.0, self._stalled, *spent
        if not waiter.named:
            self._waits = None
        elif self._waits is not None:
            self._waits += waiter.waits
        self._woke = max(self._woke, min(waiter.woke, now))
        busy = max(elapsed - waiter.waited_s, 0.0 if waiter is self._own else min(used, elapsed))
        return self._woke, busy, waiter.fetched_s, waiter.prefetched_s, self._stalled, *spent

    def waited(
        self,
        began: float,
        ended: float,
        keys: Sequence[Any] | None = None,
        choice: Choice | None = None,
    ) -> None:
        if not self.graphs or self._paused_since is not None:
            return
        if threading.get_ident() == self._thread:
            waiter, self._polled, self._paused_after_waking = self._own, None, 0.0
        elif getattr(thread_state, "key", None) is None:
            waiter = self._others[threading.get_ident()]
        else:
            return
        began = max(began, self._since, waiter.woke)
        waiter.named &= keys is not None
        if keys and waiter.named and not self._blind:
            busy = self._busy + began - self._since - self._paused - waiter.waited_s
            waiter.waits.append(Wait(began, ended, busy, choice, keys))
        fetching, self._fetching = min(self._fetching, max(ended - began, 0.0)), 0.0
        if choice:
            waiter.prefetched_s, fetching = waiter.prefetched_s + fetching, 0.0
        waiter.fetched_s += fetching
        waiter.waited_s += max(ended - began - fetching, 0.0)
        waiter.woke = ended

    def fetched(self, client: Client, seconds: float) -> None:
        """The part of a wait that fetches ready results takes as long on any pool."""
        if client.id in self._clients:
            self._fetching += seconds

    def stalled(self, client: Client, seconds: float) -> None:
        if client.id in self._clients and threading.get_ident() == self._thread:
            self._stalled += seconds

    def wants_a_pair(self) -> bool:
        """Only a larger batch tells the client's time for a batch from its time for a result."""
        taken = self.batch_sizes.total()
        return taken in (4, 7, 10, 13, 16) and taken - self.batch_sizes[1] < 3

    def polled(self, finished: bool) -> None:
        """From the first look at an unfinished future to the last look is a wait."""
        if not finished:
            self.strands.end()
        if threading.get_ident() != self._thread:
            return
        now = time.perf_counter()
        if self._polled is not None:
            self.waited(self._polled, now)
            self._polled = now
        elif not finished:
            self._polled = now

    def lose_sight(self, client: Client) -> None:
        """The job now hears of results in a way that cannot be seen."""
        self._blind |= client.id in self._clients
