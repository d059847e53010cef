"""Runs an unchanged script in this process, and records what it computes."""

import asyncio
import builtins
import contextlib
import inspect
import sys
import threading
import traceback
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.base
import dask.config
from distributed import Client, LocalCluster, SpecCluster
from distributed.client import _current_client
from distributed.deploy import Cluster
from distributed.worker import thread_state

from dasklimits.errors import LimitsError
from dasklimits.recorder.build import Window, build_empty
from dasklimits.recorder.link import Link, address_of
from dasklimits.recorder.recording import conclude, ended_by
from dasklimits.recorder.redirect import keep_script_from_workers, redirect
from dasklimits.recorder.remote.patches import Patches
from dasklimits.recorder.watch import Watch
from dasklimits.trace import Trace, save

INTERRUPTED = 130

# Starting and stopping a pool is not the job's time.
_POOL_CARE = {
    Client: "__init__ _start close _close shutdown restart wait_for_workers _wait_for_workers",
    Cluster: "close wait_for_workers",
    SpecCluster: "__init__ __exit__ _start _correct_state_internal _close",
    LocalCluster: "__init__",
}
_OTHER_POOL = (
    "The script also computed on another pool, which counts as client time here. "
    "Give --workers or --scheduler to run all of it on one pool."
)


@dataclass(frozen=True)
class ScriptRun:
    trace: Trace
    status: int  # what `python SCRIPT` would have exited with
    saved: bool  # a script that fails before its first graph leaves no trace


@contextlib.contextmanager
def importable_beside(script: Path) -> Iterator[None]:
    """As under ``python SCRIPT``. Workers that start in this block can import those modules too."""
    before = sys.path[:]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        yield
    finally:
        sys.path[:] = before


def record_script(
    script: Path,
    args: Sequence[str],
    path: Path,
    address: str | None = None,
    *,
    embedded: bool = False,
    on_start: Callable[[], None] = lambda: None,
) -> ScriptRun:
    """With ``address``, every client of the script goes to that pool, which may be ``embedded``.

    ``on_start`` is called once, just before the first graph is sent, and its time does not count.
    """
    try:
        source = script.read_bytes()
    except OSError as error:
        raise LimitsError(f"Cannot read {script}: {error.strerror}. Give a Python file.") from error
    with importable_beside(script), contextlib.chdir("."), contextlib.ExitStack() as stack:
        session = _Session(stack, on_start)
        session.prepare(address, embedded)
        main = stack.enter_context(_as_main(script, args))
        watch = session.begin()
        ended = _execute(source, main)
        window = watch.end()
        trace = session.conclude(window, ended_by(ended))
        if isinstance(ended, LimitsError):
            raise ended
        status = _report(ended)
    if saved := bool(watch.graphs or not status):
        save(trace, path)
    return ScriptRun(trace, status, saved)


@contextlib.contextmanager
def _as_main(script: Path, args: Sequence[str]) -> Iterator[types.ModuleType]:
    main = types.ModuleType("__main__")
    main.__file__ = str(script.absolute())
    before = sys.modules["__main__"], sys.argv
    sys.modules["__main__"], sys.argv = main, [str(script), *args]
    try:
        yield main
    finally:
        sys.modules["__main__"], sys.argv = before


def _execute(source: bytes, main: types.ModuleType) -> BaseException | None:
    try:
        exec(compile(source, str(main.__file__), "exec", dont_inherit=True), vars(main))
    except BaseException as error:
        return error
    return None


def _report(error: BaseException | None) -> int:
    """Print what Python would, without the recorder's frames, and give its exit status."""
    if error is None:
        return 0
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    report = traceback.TracebackException.from_exception(error)
    ours = str(Path(__file__).parent)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    print("".join(report.format()), end="", file=sys.stderr)
    return 1


def _close_if_left_open(reference: "weakref.ref[Client]") -> None:
    client = reference()
    if client and client.status == "running" and not client.asynchronous:
        client.close()


class _Session:
    """Attaches to every pool that the script connects to, and records the first that it uses."""

    def __init__(self, stack: contextlib.ExitStack, on_start: Callable[[], None]) -> None:
        self._stack, self._on_start = stack, on_start
        self._links: dict[str, Link] = {}
        self._recorded: Link | None = None
        self._problems: set[str] = set()
        self._patches = Patches()
        self._opening = threading.Lock()
        stack.callback(self._patches.undo)

    def prepare(self, address: str | None, embedded: bool) -> None:
        self._patches.wrap(Client, "_start", self._attaching)
        if address is None:
            self._patches.wrap(dask.base, "get_scheduler", self._opening_a_pool)
            return
        pool = self._stack.enter_context(Client(address))
        # Entering a client pins it as the default, which would shut out the script's own.
        self._stack.callback(_current_client.reset, _current_client.set(None))
        self._stack.enter_context(dask.config.set(scheduler_address=address))
        redirect(self._patches, pool, embedded)
        keep_script_from_workers(self._patches)

    def begin(self) -> Watch:
        self._watch = Watch(self._link_of)
        for owner, names in _POOL_CARE.items():
            for name in names.split():
                self._patches.wrap(owner, name, self._pausing)
        self._patches.wrap(builtins, "__import__", self._pausing_imports)
        self._watch.begin()
        return self._watch

    def conclude(self, window: Window, problems: list[str]) -> Trace:
        self._patches.undo()
        link = self._recorded or next(iter(self._links.values()), None)
        for other in self._links.values():
            self._stack.callback(other.wait_until_detached)
            if other is not link:
                other.finish(0)
        if link is None:
            return build_empty(window, problems)
        return conclude(link, self._watch.graphs, window, [*problems, *self._problems], {})

    def _link_of(self, client: Client) -> Link | None:
        link = self._links.get(address_of(client))
        if link and self._recorded is None:
            self._recorded = link
            with self._watch.paused():
                self._on_start()
        if link is not self._recorded:
            self._problems.add(_OTHER_POOL)
            return None
        return link

    def _attaching(self, start: Callable[..., Any]) -> Callable[..., Any]:
        async def attached(client: Client, *args: Any, **kwargs: Any) -> Any:
            started = await start(client, *args, **kwargs)
            if not client.id.startswith("Client-worker-"):
                self._stack.callback(_close_if_left_open, weakref.ref(client))
                address = address_of(client)
                link = self._links.get(address)
                if link is None or link.ended:  # a new scheduler may have an old one's address
                    link = self._links[address] = Link(client)
                await asyncio.to_thread(link.wait_until_attached)
            return started

        return attached

    def _opening_a_pool(self, get_scheduler: Callable[..., Any]) -> Callable[..., Any]:
        """A compute that names no scheduler and has no client runs on an embedded pool."""

        def chosen(get: Any = None, scheduler: Any = None, *args: Any, **kwargs: Any) -> Any:
            if scheduler is None and getattr(thread_state, "key", None) is None:
                with self._opening:
                    if not dask.config.get("scheduler", None):
                        self._open_pool()
            return get_scheduler(get, scheduler, *args, **kwargs)

        return chosen

    def _open_pool(self) -> None:
        with self._watch.paused():
            from dasklimits.pools.connect import open_pool

            keep_script_from_workers(self._patches)
            self._stack.enter_context(open_pool())

    def _pausing(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def paused(*args: Any, **kwargs: Any) -> Any:
            with self._watch.paused():
                return method(*args, **kwargs)

        async def paused_coroutine(*args: Any, **kwargs: Any) -> Any:
            with self._watch.paused():
                return await method(*args, **kwargs)

        return paused_coroutine if inspect.iscoroutinefunction(method) else paused

    def _pausing_imports(self, load: Callable[..., Any]) -> Callable[..., Any]:
        """Imports before the first graph are start-up too."""
        paused = self._pausing(load)

        def imported(name: str, *args: Any, **kwargs: Any) -> Any:
            return (load if self._watch.graphs else paused)(name, *args, **kwargs)

        return imported
