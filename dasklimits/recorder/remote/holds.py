"""Samples of the locks that no wrapper can time: Python's own, SQLite's, and those of closed files.

One of Python's counts only if a name leads to it from a module or from the worker. Any other may be
a task's own, or a connection's that a larger worker would have more of.
"""

import inspect
import queue
import re
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from . import bytecode, databases
from .layout import SQLITE
from .locks import FILES, Shares, files_open
from .threads import TaskThread

_KINDS = (
    type(threading.Lock()),
    type(threading.RLock()),
    threading.Semaphore,
    queue.Queue,
    ThreadPoolExecutor,
)
_PROMISING = re.compile(r"(?<!b)lock|mutex|sem|executor", re.IGNORECASE)
_PLUMBING = {*sys.stdlib_module_names, "dask", "distributed"}
_TAKING = {"acquire", "put", "submit"}
_MOST_STEPS = 1000
_SETTLED = 3  # sampled tasks of a step. Its first may hold a lock only to set something up


@dataclass
class _Step:
    tasks: int = 0  # that were sampled
    latest: Shares = field(default_factory=dict)
    files: float = 0.0  # samples after a file was locked
    opened: float = 0.0  # those that found it still open


class Holds:
    def __init__(self, worker: Any) -> None:
        self.found_any = False
        self._worker = worker
        self._names: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._steps: defaultdict[str, _Step] = defaultdict(_Step)

    def sample(self, frames: list[tuple[TaskThread, FrameType | None]]) -> None:
        """Tasks at one lock share its leases evenly, and wait for the rest of the time."""
        found = [(thread, set(self._locks(frame))) for thread, frame in frames]
        crowds = Counter(lock for _, locks in found for lock in locks)
        writers = [thread for thread, frame in frames if databases.may_write(_calls(frame))]
        written = list(databases.being_written()) if writers else []
        for thread, locks in found:
            files = files_open(thread)
            seen = {FILES: float(any(files))} if files else {}
            for path in written if thread in writers else ():
                seen[SQLITE + path, 1] = 1 / len(writers)
            for lock in locks:
                leases = _leases(lock, crowds[lock])
                seen[self._names[lock], -leases] = min(leases / crowds[lock], 1.0)
            self.found_any |= bool(seen or writers)
            thread.inspections += 1
            for identity, share in seen.items():
                held, wait = thread.holds.get(identity, (0.0, 0.0))
                thread.holds[identity] = (held + share, wait + 1 - share)

    def shares(self, thread: TaskThread, step: str) -> Shares:
        """Of the ended task's time. One that no sample met is like the last one of its step."""
        samples, holds = thread.inspections, thread.holds.copy()
        thread.inspections, thread.holds = 0, {}
        if len(self._steps) > _MOST_STEPS:
            self._steps.clear()
        seen = self._steps[step]
        shares = seen.latest if seen.tasks >= _SETTLED else {}
        if samples:
            shares = {
                lock: (held / samples, wait / samples) for lock, (held, wait) in holds.items()
            }
            seen.tasks, seen.latest = seen.tasks + 1, shares
        opened, closed = holds.get(FILES, (0, 0))
        seen.opened, seen.files = seen.opened + opened, seen.files + opened + closed
        return shares | {FILES: (seen.opened / seen.files, 0.0)} if seen.files else shares

    def _locks(self, innermost: FrameType | None) -> Iterator[Any]:
        for frame in _calls(innermost):
            for path, offsets in bytecode.guards(frame.f_code) if _may_lock(frame) else ():
                within = any(frame.f_lasti in span for span in offsets)
                if within and issubclass(type(lock := self._find(frame, path)), _KINDS):
                    self._names.setdefault(lock, f"{frame.f_globals.get('__name__')}{path}")
                    yield lock

    def _find(self, frame: FrameType, path: bytecode.Path) -> Any:
        """It runs none of the user's code, such as a property."""
        root, *names = path
        if root == bytecode.WORKER:
            found = self._worker
        elif root == bytecode.SELF:
            found = self._receiver(frame)
        else:
            found = (sys.modules if root == bytecode.MODULES else frame.f_globals).get(names.pop(0))
        for name in names:
            found = inspect.getattr_static(found, name, None)
        return found

    def _receiver(self, frame: FrameType) -> Any:
        """The ``self`` of a method, if its caller names only one."""
        caller, code = frame.f_back, frame.f_code
        if caller is None or code.co_name not in caller.f_code.co_names:
            return None
        path, *others = bytecode.receivers(caller.f_code, code.co_name) or [()]
        found = self._find(caller, path) if path and not others else None
        method = inspect.getattr_static(type(found), code.co_name, None)
        return found if inspect.isfunction(method) and method.__code__ is code else None


def _calls(frame: FrameType | None) -> Iterator[FrameType]:
    """Those of the task, innermost first."""
    while frame and frame.f_code.co_name != "_run_task":
        yield frame
        frame = frame.f_back


def _may_lock(frame: FrameType) -> bool:
    """Reading a function's bytecode takes milliseconds, so its names are looked at first."""
    code, scope = frame.f_code, frame.f_globals
    if not code.co_exceptiontable and _TAKING.isdisjoint(code.co_names):
        return False
    if str(scope.get("__name__")).partition(".")[0] in _PLUMBING:
        return False
    kinds = (type(scope.get(name)) for name in code.co_names)
    return bool(_PROMISING.search(" ".join(code.co_names))) or not set(_KINDS).isdisjoint(
        base for kind in kinds for base in kind.__mro__
    )


def _leases(lock: Any, crowd: int) -> int:
    if isinstance(lock, ThreadPoolExecutor):
        return lock._max_workers
    if isinstance(lock, threading.Semaphore):
        state = vars(lock)
        in_all = state["_value"] + crowd - len(state["_cond"]._waiters)
        return max(state.get("_initial_value", in_all), 1)
    if isinstance(lock, queue.Queue):  # its own methods would wait for its lock
        return max(len(lock.queue) + crowd - len(vars(lock.not_empty)["_waiters"]), 1)
    return 1
