"""When a task gives up its thread, and when it waits for other tasks outside the graph."""

from array import array
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

from distributed import Client, Event, Future, Queue, Variable, as_completed, futures_of
from distributed.threadpoolexecutor import ThreadPoolExecutor, thread_state
from distributed.worker_state_machine import SecedeEvent

from .layout import key_code
from .patches import Patches
from .threads import current, extras

_MOST_WAITS = 100_000
_WAITS = ("_result", "_exception", "_gather", "_wait")  # what Client.sync runs to wait for tasks


def watch_coordination(patches: Patches) -> None:
    def noting_secession(init: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*args: Any, **kwargs: Any) -> None:
            init(*args, **kwargs)
            own = _own()
            own.left = own.left or perf_counter()
            patches.wrap(ThreadPoolExecutor, "submit", _timing_rejoin)

        return noted

    # Scripts import secede, rejoin and wait by name, so what those call is wrapped.
    patches.wrap(SecedeEvent, "__init__", noting_secession)
    patches.wrap(Client, "sync", _naming_futures)
    patches.wrap(Queue, "get", _counting_takes)
    patches.wrap(Event, "wait", _blocking)
    patches.wrap(Variable, "get", _blocking)
    patches.wrap(as_completed, "__next__", _taking_next)
    patches.wrap(as_completed, "next_batch", _taking_next)
    patches.wrap(Future, "done", _polling)
    patches.wrap(as_completed, "has_ready", _polling)
    patches.wrap(Future, "status", lambda status: property(_polling(status.fget)))


@dataclass
class Coordination:
    """Of one task."""

    left: float | None = None  # the thread pool
    seceded: float = 0.0
    rejoining: float = 0.0
    takes: int = 0
    got: "array[float]" = field(default_factory=lambda: array("d"))  # times and keys, in turn
    waits: "array[float]" = field(default_factory=lambda: array("d"))  # the two ends of each
    polling: bool = False

    def waited(self, began: float) -> None:
        """One inside another counts once, and past the limit the last one grows."""
        waits = self.waits
        while waits and (waits[-1] >= began or len(waits) >= 2 * _MOST_WAITS):
            waits.pop()
            began = min(began, waits.pop())
        waits.extend((began, perf_counter()))

    def come_back(self) -> None:
        if self.left:
            self.seceded, self.left = self.seceded + perf_counter() - self.left, None

    def report(self, start: float) -> tuple[Any, ...]:
        self.come_back()
        return self.seceded, self.rejoining, self.takes, start, bytes(self.waits), bytes(self.got)

    def collect(self, futures: Any) -> None:
        now = perf_counter()
        for future in futures_of(futures)[: max(_MOST_WAITS - len(self.got) // 2, 0)]:
            self.got.extend((now, key_code(future.key)))


def _own() -> Coordination:
    return extras().setdefault("coordination", Coordination())


def _timing_rejoin(submit: Callable[..., Any]) -> Callable[..., Any]:
    """``rejoin`` lists its thread with an event, submits a call, and then waits for the event."""

    def timed(executor: Any, *args: Any, **kwargs: Any) -> Any:
        own = extras().get("coordination")
        if own and own.left and executor is thread_state.executor:
            own.come_back()
            for thread, event in list(getattr(executor, "_rejoin_list", ())):
                if thread.ident == current.thread.ident:
                    event.wait = partial(_wait_to_rejoin, own, event.wait)
        return submit(executor, *args, **kwargs)

    return timed


def _wait_to_rejoin(own: Coordination, wait: Callable[[], Any]) -> None:
    began = perf_counter()
    wait()
    own.rejoining += perf_counter() - began


def _blocking(wait: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*args: Any, **kwargs: Any) -> Any:
        began = perf_counter()
        try:
            return wait(*args, **kwargs)
        finally:
            own = _own()
            own.waited(began)
            own.polling = False

    return timed


def _polling(look: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """From the first look at an unfinished future to the last look is a wait."""

    def noted(self: Any) -> Any:
        answer = look(self)
        if getattr(current, "thread", None):
            own = extras().get("coordination")
            if own and own.polling:
                own.waited(own.waits[-1])
            elif answer in (False, "pending"):
                _own().waited(perf_counter())
                _own().polling = True
        return answer

    return noted


def _counting_takes(get: Callable[..., Any]) -> Callable[..., Any]:
    timed = _blocking(get)

    def counted(*args: Any, **kwargs: Any) -> Any:
        _own().takes += 1
        return timed(*args, **kwargs)

    return counted


def _naming_futures(sync: Callable[..., Any]) -> Callable[..., Any]:
    timed = _blocking(sync)

    def named(client: Any, /, func: Any, *args: Any, **kwargs: Any) -> Any:
        name = getattr(func, "__name__", "")
        if name not in _WAITS or not getattr(current, "thread", None):
            return sync(client, func, *args, **kwargs)
        result = timed(client, func, *args, **kwargs)
        with suppress(Exception):
            _own().collect(result.done if name == "_wait" else [func.__self__, args[:1]])
        return result

    return named


def _taking_next(take: Callable[..., Any]) -> Callable[..., Any]:
    timed = _blocking(take)

    def named(completed: Any, *args: Any, **kwargs: Any) -> Any:
        taken = timed(completed, *args, **kwargs)
        items = taken if type(taken) is list else [taken]
        with suppress(Exception):
            _own().collect([item[0] for item in items] if completed.with_results else items)
        return taken

    return named
