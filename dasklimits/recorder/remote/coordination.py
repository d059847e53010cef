"""When a task gives up its thread, and when it waits for other tasks outside the graph."""

from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

from distributed import Client, Event, Future, Queue, Variable, futures_of
from distributed.threadpoolexecutor import ThreadPoolExecutor, thread_state
from distributed.worker_state_machine import SecedeEvent

from .patches import Patches
from .threads import current, extras

_MOST_KEYS = 64


def watch_coordination(patches: Patches) -> None:
    def noting_secession(init: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*args: Any, **kwargs: Any) -> None:
            init(*args, **kwargs)
            extras().setdefault("left", perf_counter())
            patches.wrap(ThreadPoolExecutor, "submit", _timing_rejoin)

        return noted

    # Scripts import secede and rejoin by name, so what those call is wrapped.
    patches.wrap(SecedeEvent, "__init__", noting_secession)
    patches.wrap(Future, "result", _naming_futures)
    patches.wrap(Client, "gather", _naming_futures)
    patches.wrap(Queue, "get", _counting_takes)
    patches.wrap(Event, "wait", _blocking)
    patches.wrap(Variable, "get", _blocking)


def end_secession(noted: dict[str, Any]) -> None:
    if "left" in noted:
        _add(noted, "seceded", perf_counter() - noted.pop("left"))


def _add(noted: dict[str, Any], name: str, amount: float) -> None:
    noted[name] = noted.get(name, 0.0) + amount


def _timing_rejoin(submit: Callable[..., Any]) -> Callable[..., Any]:
    """``rejoin`` lists its thread with an event, submits a call, and then waits for the event."""

    def timed(executor: Any, *args: Any, **kwargs: Any) -> Any:
        noted = extras()
        if "left" in noted and executor is thread_state.executor:
            end_secession(noted)
            for thread, event in list(getattr(executor, "_rejoin_list", ())):
                if thread.ident == current.thread.ident:
                    event.wait = _blocking(event.wait, "rejoining")
        return submit(executor, *args, **kwargs)

    return timed


def _blocking(wait: Callable[..., Any], name: str = "blocked") -> Callable[..., Any]:
    def timed(*args: Any, **kwargs: Any) -> Any:
        began = perf_counter()
        try:
            return wait(*args, **kwargs)
        finally:
            _add(extras(), name, perf_counter() - began)

    return timed


def _counting_takes(get: Callable[..., Any]) -> Callable[..., Any]:
    timed = _blocking(get)

    def counted(*args: Any, **kwargs: Any) -> Any:
        _add(extras(), "takes", 1)
        return timed(*args, **kwargs)

    return counted


def _naming_futures(wait: Callable[..., Any]) -> Callable[..., Any]:
    timed = _blocking(wait)

    def named(*args: Any, **kwargs: Any) -> Any:
        if getattr(current, "thread", None):
            with suppress(Exception):
                keys = [future.key for future in futures_of(args[:2])]
                extras()["awaited"] = (*extras().get("awaited", ()), *keys)[-_MOST_KEYS:]
        return timed(*args, **kwargs)

    return named
