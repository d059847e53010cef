"""Wrappers around Dask's client, which tell each Watch what the client does."""

import concurrent.futures
import math
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import wraps
from inspect import iscoroutine, iscoroutinefunction
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, finalize

from distributed import Client, Event, Future, as_completed, futures_of
from distributed.cfexecutor import ClientExecutor
from distributed.client import _wait
from distributed.diagnostics.progressbar import TextProgressBar

from dasklimits.recorder.remote.patches import Patches
from dasklimits.recorder.waiters import ANY, Choice

if TYPE_CHECKING:
    from dasklimits.recorder.watch import Watch

# The futures that a wait was for, given what it returned; and among which it chose them.
Naming = Callable[[Any], tuple[Sequence[Any], Choice | None]]

_PAIRING_S = 0.5
_LEAST_PENDING = 8  # with fewer, the pool may be waiting for the client's answer to this result

_watches: tuple["Watch", ...] = ()
_in_a_batch: set[int] = set()  # each as_completed whose next result is part of a longer wait
_choices: WeakKeyDictionary[Any, Choice] = WeakKeyDictionary()  # by as_completed
_patches = Patches()
_installing = threading.Lock()


def add(watch: "Watch") -> None:
    global _watches
    with _installing:
        if not _watches:
            _install()
        _watches += (watch,)


def remove(watch: "Watch") -> None:
    global _watches
    with _installing:
        _watches = tuple(other for other in _watches if other is not watch)
        if not _watches:
            _patches.undo()


def _install() -> None:
    _patches.wrap(Client, "_send_to_scheduler", _marking)
    _patches.wrap(Client, "sync", _waiting_for_tasks)
    _patches.wrap(Client, "_gather_remote", _fetching)
    _patches.wrap(as_completed, "__next__", _taking_one)
    _patches.wrap(as_completed, "next_batch", _taking_several)
    _patches.wrap(Event, "wait", _waiting)
    _patches.wrap(TextProgressBar, "__init__", _waiting)
    _patches.wrap(Future, "done", _polling)
    _patches.wrap(as_completed, "has_ready", _polling)
    _patches.wrap(Future, "status", lambda status: property(_polling(status.fget)))
    _patches.wrap(Future, "add_done_callback", _calling_back)
    _patches.wrap(ClientExecutor, "_wrap_future", _out_of_sight)
    _patches.wrap(concurrent.futures.Future, "set_running_or_notify_cancel", _taking_a_job)
    _patches.wrap(concurrent.futures.Future, "result", _waiting_for_a_job)


def _marking(send: Callable[..., Any]) -> Callable[..., Any]:
    def marked(client: Client, msg: dict[str, Any]) -> Any:
        if msg.get("op") == "update-graph":
            marks = "".join([watch.mark(client, msg) for watch in _watches])
            if marks:
                msg["stimulus_id"] = f"update-graph-{time.time()}{marks}"
        return send(client, msg)

    return marked


def _waiting(wait: Callable[..., Any], naming: Naming | None = None) -> Callable[..., Any]:
    def timed(*args: Any, **kwargs: Any) -> Any:
        began, result = time.perf_counter(), None
        try:
            result = wait(*args, **kwargs)
            if not iscoroutine(result):
                return result
            awaiting = _awaiting(result, naming)
            # Else Python would warn of a wait that is cancelled before it begins.
            finalize(awaiting, result.close).atexit = False
            return awaiting
        finally:
            ended, (keys, choice) = time.perf_counter(), _named(naming, result)
            for watch in _watches:
                watch.waited(began, ended, keys, choice)
                if not iscoroutine(result):
                    watch.strands.waited(began, ended, None if choice else keys)

    return timed


async def _awaiting(wait: Awaitable[Any], naming: Naming | None) -> Any:
    """An asynchronous client's wait, which begins only once it is awaited."""
    began, result = time.perf_counter(), None
    try:
        result = await wait
        return result
    finally:
        ended, (keys, choice) = time.perf_counter(), _named(naming, result)
        for watch in _watches:
            watch.strands.waited(began, ended, None if choice else keys)


def _named(naming: Naming | None, result: Any) -> tuple[list[Any] | None, Choice | None]:
    with suppress(Exception):  # such a wait names no task
        if naming:
            futures, choice = naming(result)
            return [future.key for future in futures], choice
    return None, None


def _futures(items: Sequence[Any]) -> list[Any]:
    """as_completed gives a future, or a future and its result."""
    return [item[0] if isinstance(item, tuple) else item for item in items if item]


def _taken(completed: Any, items: Sequence[Any]) -> tuple[Sequence[Any], Choice]:
    choice = _choices.setdefault(completed, Choice())
    choice.drained |= completed.is_empty()
    return _futures(items), choice


def _taking_one(take: Callable[..., Any]) -> Callable[..., Any]:
    def chosen(completed: Any) -> Any:
        if id(completed) in _in_a_batch:
            return take(completed)
        return _waiting(take, lambda item: _taken(completed, [item]))(completed)

    return chosen


def _taking_several(take: Callable[..., Any]) -> Callable[..., Any]:
    def paired(completed: Any) -> Any:
        blocks = completed.queue.empty()  # else the caller may be one that must never wait
        _in_a_batch.add(id(completed))
        try:
            batch = take(completed)
        finally:
            _in_a_batch.discard(id(completed))
        if blocks and len(batch) == 1 and any(watch.wants_a_pair() for watch in _watches):
            batch += _one_more(completed)
        return batch

    def chosen(self: Any, block: bool = True) -> Any:
        if block:
            batch = _waiting(paired, lambda items: _taken(self, items or ()))(self)
            for watch in _watches:
                watch.batch_sizes[len(batch)] += 1
            return batch
        for watch in _watches:
            watch.polled(False)
        return take(self, False)

    return chosen


def _one_more(completed: Any) -> list[Any]:
    """The next result, if it comes soon. A failure stays, as only the first of a batch raises."""
    if len(completed.futures) < _LEAST_PENDING:
        return []
    with completed.thread_condition:
        completed.thread_condition.wait_for(completed.queue.qsize, _PAIRING_S)
    with suppress(LookupError, AttributeError, queue.Empty):  # another thread may take it first
        (future,) = _futures([completed.queue.queue[0]])
        if future._state.status == "finished":
            return [completed.queue.get_nowait()]
    return []


def _waiting_for_tasks(sync: Callable[..., Any]) -> Callable[..., Any]:
    """Client.sync runs these coroutines when it waits for tasks. Others, like scatter, are work."""

    def chosen(client: Client, /, func: Any, *args: Any, **kwargs: Any) -> Any:
        name, first = getattr(func, "__name__", ""), kwargs.get("return_when") == "FIRST_COMPLETED"
        owner = getattr(func, "__self__", None)
        if owner is client and name in ("_replicate", "_rebalance") and not client.asynchronous:
            chosen(client, _wait, args[0] or ())  # as those begin by doing; the rest is work
        if name in ("_result", "_exception", "_traceback") and isinstance(owner, Future):
            call = _waiting(sync, lambda _: ([owner], None))
            if owner._state and owner._state.done():
                for watch in _watches:
                    watch.fetched(client, math.inf)
        elif name == "_gather":
            call = _waiting(sync, lambda _: (futures_of(args[0]), None))
        elif name == "_wait":
            call = _waiting(sync, lambda result: (result.done, ANY if first else None))
        elif owner is client and _on_every_loop(name, args, kwargs):
            call = _stalling(sync)
        else:
            call = _waiting(sync) if name == "_get" else sync
        return call(client, func, *args, **kwargs)

    return chosen


def _on_every_loop(name: str, args: Sequence[Any], options: dict[str, Any]) -> bool:
    """A worker calls a plain function on its loop, which does nothing else meanwhile."""
    if name == "_register_worker_plugin":
        return not iscoroutinefunction(getattr(options.get("plugin"), "setup", None))
    everywhere = options.get("workers") is None and not options.get("nanny")
    return name == "_run" and everywhere and not iscoroutinefunction(args[0])


def _stalling(sync: Callable[..., Any]) -> Callable[..., Any]:
    def timed(client: Client, /, *args: Any, **kwargs: Any) -> Any:
        began = time.perf_counter()
        try:
            return sync(client, *args, **kwargs)
        finally:
            for watch in _watches:
                watch.stalled(client, time.perf_counter() - began)

    return timed


def _fetching(gather: Callable[..., Any]) -> Callable[..., Any]:
    async def timed(client: Client, *args: Any, **kwargs: Any) -> Any:
        began = time.perf_counter()
        try:
            return await gather(client, *args, **kwargs)
        finally:
            for watch in _watches:
                watch.fetched(client, time.perf_counter() - began)

    return timed


def _polling(look: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def noted(self: Any) -> Any:
        answer = look(self)
        for watch in _watches:
            watch.polled(answer not in (False, "pending"))
        return answer

    return noted


def _calling_back(register: Callable[..., Any]) -> Callable[..., Any]:
    """One thread runs all callbacks. Between two of them it waits for the next result."""

    def noted(self: Future, fn: Callable[[Future], Any]) -> Any:
        @wraps(fn)
        def called(future: Future) -> Any:
            for watch in _watches:
                watch.waited(-math.inf, time.perf_counter(), [future.key], ANY)
            try:
                return fn(future)
            finally:
                for watch in _watches:
                    watch.waited(now := time.perf_counter(), now, [])

        return register(self, called)

    return noted


def _taking_a_job(start: Callable[..., Any]) -> Callable[..., Any]:
    """A thread pool gives its next job to whichever thread is free first."""

    def noted(self: Any) -> Any:
        for watch in _watches:
            watch.strands.end()
        return start(self)

    return noted


def _out_of_sight(register: Callable[..., Any]) -> Callable[..., Any]:
    def noted(self: Any, future: Future) -> Any:
        for watch in _watches:
            watch.lose_sight(self._client)
        wrapper = register(self, future)
        wrapper._dasklimits_keys = [future.key]
        return wrapper

    return noted


def _waiting_for_a_job(result: Callable[..., Any]) -> Callable[..., Any]:
    """The standard library's future stands for a task, or for work of another thread."""

    def timed(self: Any, *args: Any, **kwargs: Any) -> Any:
        began = time.perf_counter()
        try:
            return result(self, *args, **kwargs)
        finally:
            keys = getattr(self, "_dasklimits_keys", None)
            for watch in _watches:
                watch.strands.waited(began, time.perf_counter(), keys)

    return timed
