"""``record()``: a job's block of code, recorded."""

import asyncio
import json
import warnings
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from distributed import Client, Scheduler, default_client

from dasklimits.errors import LimitsError
from dasklimits.files import PathLike, check_writable
from dasklimits.recorder.build import Window, build
from dasklimits.recorder.link import Link
from dasklimits.recorder.remote.threads import machine
from dasklimits.recorder.watch import Watch
from dasklimits.trace import Trace, save


def record(path: PathLike | None = None, client: Client | None = None) -> "Recording":
    """Record what a client computes inside a ``with`` or ``async with`` block.

    The trace is saved to ``path`` if one is given, also when the job raises. Without ``client``
    the current client is recorded, and if there is none, an embedded pool runs the block.
    """
    if isinstance(path, Client):
        raise LimitsError("The first argument of record() is a path. Write record(client=client).")
    return Recording(path, client)


class Recording:
    """Inside the block, ``facts`` takes counts for the trace. After it, see ``analysis``."""

    def __init__(self, path: PathLike | None, client: Client | None) -> None:
        self.path = None if path is None else Path(path).expanduser().absolute()
        self.facts: dict[str, Any] = {}
        self._client = client
        self._trace: Trace | None = None
        self._entered = False
        self._pool = ExitStack()

    @property
    def trace(self) -> Trace:
        if self._trace is None:
            raise LimitsError("The recording has not ended. Read it after its `with` block.")
        return self._trace

    @cached_property
    def analysis(self) -> Any:
        """A ``dasklimits.views.result.Result``, which prints well and shows in a notebook."""
        from dasklimits.views.result import Result

        return Result(self.trace)

    def __enter__(self) -> "Recording":
        client = self._prepare()
        with ExitStack() as pool:
            if client is None:
                from dasklimits.pools.connect import open_pool

                client = pool.enter_context(open_pool())
            elif client.asynchronous:
                raise LimitsError("This client is asynchronous. Write `async with record(...)`.")
            self._link = Link(client)
            self._link.wait_until_attached()
            self._pool = pool.pop_all()
        return self._begin(client)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._pool:
            self._finish(self._watch.end(), error)

    async def __aenter__(self) -> "Recording":
        client = self._prepare()
        if client is None:
            raise LimitsError("There is no client to record. Write record(client=client).")
        self._link = Link(client)
        await asyncio.to_thread(self._link.wait_until_attached)
        return self._begin(client)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await asyncio.to_thread(self._finish, self._watch.end(), error)

    def _prepare(self) -> Client | None:
        if self._entered:
            raise LimitsError("A recording is used once. Call record() again.")
        self._entered = True
        if self.path:
            check_writable(self.path)
        try:
            return self._client or default_client()
        except ValueError:
            return None

    def _begin(self, client: Client) -> "Recording":
        link, self._client, name = self._link, None, client.id
        self._watch = Watch(lambda other: link if other.id == name else None)
        self._watch.begin()
        return self

    def _finish(self, window: Window, error: BaseException | None) -> None:
        """A trace that cannot be saved is a warning: the job keeps its own result or exception."""
        facts = _storable(self.facts)
        self._trace = conclude(self._link, self._watch.graphs, window, ended_by(error), facts)
        if self.path:
            try:
                save(self._trace, self.path)
            except LimitsError as failure:
                warnings.warn(f"{failure} The trace is still in recording.trace.", stacklevel=3)
        self._link.wait_until_detached()
        del self._link, self._watch


def conclude(
    link: Link, graphs: int, window: Window, problems: list[str], facts: dict[str, Any]
) -> Trace:
    """End the link, and build the trace from all that it holds."""
    link.finish(graphs)
    header, chunks = link.header, link.chunks[:]
    inside = any(scheduler.id == header["scheduler"] for scheduler in Scheduler._instances)
    window = replace(window.shifted(link.offset), machine=machine(), has_scheduler=inside)
    if not link.ended:
        problems = [*problems, "The scheduler was lost; the trace holds what it had sent by then."]
    elif not header["problems"] and header["arrived"] < graphs:
        problems = [*problems, "Some of the job's graphs had not reached the scheduler."]
    elif not header["problems"]:
        return build(chunks, header, window, problems, facts, count_unfinished=True)
    return build(chunks, header, window, problems, facts)


def ended_by(error: BaseException | None) -> list[str]:
    """Only the type of an exception is kept, because its text may hold the user's data."""
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return []
    if isinstance(error, KeyboardInterrupt | asyncio.CancelledError):
        return ["The job was interrupted."]
    if isinstance(error, SystemExit):
        return ["The job exited with a failure."]
    return [f"The job raised {type(error).__name__}."]


def _storable(facts: dict[str, Any]) -> dict[str, Any]:
    stored = {}
    for name, value in facts.items():
        try:
            stored[str(name)] = json.loads(json.dumps(value, default=lambda v: v.tolist()))
        except (AttributeError, TypeError, ValueError):
            warnings.warn(f"The fact {name!r} is left out, because it is not JSON.", stacklevel=4)
    return stored
