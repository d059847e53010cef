"""How long a task waits for locks and holds them: Dask's, those of files, and an actor's turn."""

import inspect
import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from distributed import Actor, MultiLock, Semaphore
from distributed.actor import ActorFuture

from .layout import BY_PROCESS, TRIVIAL_S
from .patches import Patches
from .threads import TaskThread, current, extras

if sys.platform == "linux":
    import fcntl

Identity = tuple[str, int]  # a name and its leases, which are negative if each worker has its own
Shares = dict[Identity, tuple[float, float]]  # of a task's time: holding, and waiting
FILES = ("", 0)  # its shares are of the time since a file was locked: open, and closed

# Each has a SerializableLock, which holds within one process. xarray's guards netCDF and HDF5.
_MODULES = ("dask.utils", "xarray.backends.locks")
_MOST_NAMES = 1000
_ROUND_TRIP_S = 0.002  # of a call to an actor, for which the actor is free

_uses: Counter[Identity] = Counter()
_quickest: dict[tuple[str, str], float] = {}  # call of each actor's methods


@dataclass
class _Lease:
    wait: float = 0.0
    held: float = 0.0
    since: list[float] = field(default_factory=list)
    file: tuple[int, float] | None = None  # its descriptor, and since when it is locked
    refused: float | None = None  # when a task that polls for it first asked
    tries: int = 0  # since then
    retry: float = 0.0  # the time from one of those to the next


def watch_locks(patches: Patches) -> None:
    """Harmless to repeat, as a task may be the first to import xarray."""
    local = [getattr(sys.modules.get(name), "SerializableLock", None) for name in _MODULES]
    for kind in filter(None, (Semaphore, MultiLock, *local)):
        patches.wrap(kind, "acquire", _timing_acquire)
        patches.wrap(kind, "release", _timing_release)
        if kind in local:
            patches.wrap(kind, "__enter__", _timing_acquire)
            patches.wrap(kind, "__exit__", _timing_release)
    patches.wrap(Actor, "__getattr__", _noting_actor)
    patches.wrap(ActorFuture, "result", _timing_actor)
    if sys.platform == "linux":
        patches.wrap(fcntl, "flock", _FileLocker)
        patches.wrap(fcntl, "lockf", _FileLocker)


def executor_shares(worker: Any, task: Any) -> Shares:
    """An executor of one thread, such as Dask's "gpu", is a lock that its tasks hold throughout."""
    name = ((task and task.annotations) or {}).get("executor", "default")
    single = name != "default" and getattr(worker.executors[name], "_max_workers", 0) == 1
    return {(f"executor-{name}", -1): (1.0, 0.0)} if single else {}


def main_lease(
    leases: dict[Identity, _Lease], sampled: Shares, duration: float
) -> tuple[str, int, float, float, float] | None:
    """The lock that a task held longest. Of locks taken together, the one that most tasks take."""
    for identity, (held, wait) in sampled.items():
        if identity != FILES:
            leases[identity] = _Lease(wait * duration, held * duration)
    still_open = sampled.get(FILES, (1.0, 0.0))[0]
    for lease in leases.values():
        lease.held += perf_counter() - lease.since[0] if lease.since else 0.0
        lease.held += (perf_counter() - lease.file[1]) * still_open if lease.file else 0.0
    longest = max((lease.held for lease in leases.values()), default=0.0)
    together = {name: lease for name, lease in leases.items() if lease.held >= 0.9 * longest}
    wait = sum(lease.wait for lease in together.values())
    if wait + longest < TRIVIAL_S:
        return None
    if len(_uses) > _MOST_NAMES:
        _uses.clear()
    _uses.update(list(together))
    identity = min(together, key=lambda name: (-_uses[name], name))
    return (*identity, wait, together[identity].held, together[identity].retry)


def _lease(identity: Identity) -> _Lease:
    return extras().setdefault("leases", {}).setdefault(identity, _Lease())


def _leases_of(lock: Any) -> list[_Lease]:
    with suppress(AttributeError):  # of another release of Dask, whose tasks must still run
        if isinstance(lock, Semaphore):
            return [_lease((str(lock.name), int(lock.max_leases)))]
        if isinstance(lock, MultiLock):
            return [_lease((f"multi-{name}", 1)) for name in lock.names]
        return [_lease((str(lock.token), -1))]
    return []


def _timing_acquire(acquire: Callable[..., Any]) -> Callable[..., Any]:
    def timed(self: Any, *args: Any, **kwargs: Any) -> Any:
        asked = perf_counter()
        acquired = acquire(self, *args, **kwargs)
        leases, now = _leases_of(self), perf_counter()
        for lease in leases:
            lease.wait += (now - asked) / len(leases)
            if acquired is True or acquired is None:
                lease.since.append(now)
        return acquired

    return timed


def _timing_release(release: Callable[..., Any]) -> Callable[..., Any]:
    def timed(self: Any, *args: Any, **kwargs: Any) -> Any:
        released = release(self, *args, **kwargs)
        for lease in _leases_of(self):
            if lease.since:
                since = lease.since.pop()
                lease.held += 0.0 if lease.since else perf_counter() - since
        return released

    return timed


class _FileLocker:
    """Not a function, which unlike the built-in one would become a method in a class's body."""

    def __init__(self, lock: Callable[..., Any]) -> None:
        self._lock = lock
        self._leases = BY_PROCESS if lock.__name__ == "lockf" else 1

    def __call__(self, file: Any, operation: int, *region: Any) -> Any:
        lease, asked = None, perf_counter()
        with suppress(Exception):
            if operation & (fcntl.LOCK_EX | fcntl.LOCK_UN) and not any(region):
                number = file if isinstance(file, int) else file.fileno()
                lease = _lease((_path_of(number), self._leases))
                lease.refused, lease.tries = lease.refused or asked, lease.tries + 1
        result = self._lock(file, operation, *region)
        if lease and lease.refused:
            now = perf_counter()
            if operation & fcntl.LOCK_EX:
                lease.wait, lease.file = lease.wait + now - lease.refused, (number, now)
                if lease.tries > 1 and operation & fcntl.LOCK_NB:
                    lease.retry = (asked - lease.refused) / (lease.tries - 1)
            elif lease.file:
                lease.held, lease.file = lease.held + now - lease.file[1], None
            lease.refused, lease.tries = None, 0
        return result


def _path_of(descriptor: int) -> str:
    return os.readlink(f"/proc/self/fd/{descriptor}")


def files_open(thread: TaskThread) -> list[bool]:
    """Of those that its task has locked. Closing a file unlocks it, and nothing tells of that."""
    found = []
    for (path, _), lease in list(thread.extras.get("leases", {}).items()):
        if file := lease.file:
            found.append(False)
            with suppress(OSError):
                found[-1] = _path_of(file[0]) == path
    return found


def _noting_actor(look_up: Callable[..., Any]) -> Callable[..., Any]:
    def noted(actor: Any, name: str) -> Any:
        # Dask looks at the status of the actor's future here, which is no polling by the task.
        thread, current.thread = getattr(current, "thread", None), None
        try:
            found = look_up(actor, name)
        finally:
            current.thread = thread
        if thread:
            in_turn = not inspect.iscoroutinefunction(getattr(found, "__wrapped__", found))
            thread.actor_call = (str(actor.key), name) if in_turn else None
        return found

    return noted


def _timing_actor(result: Callable[..., Any]) -> Callable[..., Any]:
    """An actor runs one call at a time. Any but a method's quickest call may have queued."""

    def timed(future: Any, *args: Any, **kwargs: Any) -> Any:
        call = getattr(getattr(current, "thread", None), "actor_call", None)
        if not call or future.done():
            return result(future, *args, **kwargs)
        asked = perf_counter()
        value = result(future, *args, **kwargs)
        if len(_quickest) > _MOST_NAMES:
            _quickest.clear()
        took = perf_counter() - asked
        least = _quickest[call] = min(_quickest.get(call, took), took)
        _lease((f"actor-{call[0]}", 1)).held += max(least - _ROUND_TRIP_S, least / 2)
        return value

    return timed
