"""The client's strands: each thread, coroutine or job of a thread pool, with its own waits."""

import asyncio
import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary


class Sequel(NamedTuple):
    """A graph, and what its strand had done since the graph before."""

    sent: float
    before: float  # when that was sent
    woke: float
    waited_s: float
    cpu_s: float
    keys: Sequence[Any]  # that it waited for


@dataclass
class _Stretch:
    sent: float
    cpu: float  # its thread's CPU clock then
    woke: float = -math.inf
    waited_s: float = 0.0
    keys: list[Any] = field(default_factory=list)


class Strands:
    """Every method speaks of the strand that calls it."""

    def __init__(self) -> None:
        self.sequels: list[Sequel] = []
        self._stretches: WeakKeyDictionary[Any, _Stretch] = WeakKeyDictionary()

    def sent(self, now: float, on_a_loop: bool) -> None:
        strand, cpu = _current(), time.thread_time()
        if last := self._stretches.get(strand):
            cpu_s = math.nan if on_a_loop else cpu - last.cpu
            self.sequels.append(Sequel(now, last.sent, last.woke, last.waited_s, cpu_s, last.keys))
        self._stretches[strand] = _Stretch(now, cpu)

    def waited(self, began: float, ended: float, keys: Sequence[Any] | None) -> None:
        """Without ``keys``, the strand did not wait for certain results."""
        if keys is None:
            self.end()
        elif last := self._stretches.get(_current()):
            last.waited_s += max(ended - max(began, last.sent, last.woke), 0.0)
            last.woke = ended
            last.keys += keys

    def end(self) -> None:
        """Its next graph begins a new strand."""
        self._stretches.pop(_current(), None)


def _current() -> object:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:  # no loop runs on this thread
        return threading.current_thread()
