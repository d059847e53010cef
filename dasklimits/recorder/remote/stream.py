"""The scheduler's end of a recording's own connection. When it closes, the recording is freed."""

import asyncio
import importlib
import importlib.util
import logging
from asyncio import FIRST_COMPLETED
from collections import deque
from time import perf_counter
from typing import Any

import distributed
from distributed.comm import CommClosedError
from distributed.core import Status

from .handlers import moved_internals, uncache
from .layout import NAME
from .log import Log
from .plugin import Recorder, patiently
from .store import weight

logger = logging.getLogger("dasklimits")

_PERIOD_S = 0.5
_MOST_UNSENT_BYTES = 2**28
_GRAPH_PATIENCE_S = 5.0
_RELEASE_PATIENCE_S = 0.1


async def offer(token: str, probe: bytes, dask_scheduler: Any) -> None:
    """Add a handler named ``token``, which serves one recording."""
    scheduler = dask_scheduler

    async def serve(comm: Any, client: str, limits: dict[str, int]) -> Any:
        expiry.cancel()
        del scheduler.handlers[token]
        uncache(scheduler, token)
        if moved := moved_internals(scheduler):
            return {"moved": moved, "dask_version": distributed.__version__}
        history = await _history(scheduler)
        recorder = Recorder.acquire(scheduler, probe)
        recorder.history = recorder.history or history
        await _Stream(recorder, comm, token).serve(client, limits)
        return Status.dont_reply

    scheduler.handlers[token] = serve
    expiry = asyncio.get_running_loop().call_later(60, scheduler.handlers.pop, token, None)


async def _history(scheduler: Any) -> Any:
    """The live page's list of jobs, on a scheduler with a dashboard and this very package."""
    if not getattr(scheduler.http_application, "applications", None):
        return None
    try:
        if importlib.util.find_spec("dasklimits"):
            preload = await asyncio.to_thread(importlib.import_module, "dasklimits.preload")
            return await preload.history_for(scheduler, NAME)
    except Exception:
        logger.exception("Cannot add the Limits page to the dashboard")
    return None


class _Stream:
    def __init__(self, recorder: Recorder, comm: Any, token: str) -> None:
        self.recorder, self.comm, self.token = recorder, comm, token
        self.outbox: deque[dict[str, Any]] = deque()
        self.pending: set[asyncio.Future[Any]] = set()

    async def serve(self, client: str, limits: dict[str, int]) -> None:
        recorder = self.recorder
        served = asyncio.get_running_loop().create_future()
        recorder.streams.add(served)
        try:
            try:
                await patiently(recorder.probed)
                header = await self._record(client, limits)
                sending = self._start(self._send(header, end=True))
            finally:
                await recorder.release()  # the client builds its trace meanwhile
            await sending
            await self.comm.close()
        except CommClosedError:
            pass
        finally:
            # Cancelling a read spoils a comm, so nothing is cancelled before this point.
            for future in self.pending:
                future.cancel()
            self.comm.abort()
            recorder.streams.discard(served)
            served.set_result(None)

    async def _record(self, client: str, limits: dict[str, int]) -> dict[str, Any]:
        recorder, fetched = self.recorder, False
        log = recorder.watched[self.token] = recorder.open(client)
        log.store.outbox, log.limits = self.outbox, limits
        try:
            await self.comm.write({"header": log.header()})
            while await self.comm.read() == "clock":
                await self.comm.write(perf_counter())
            await self._follow(log)
            fetched = True
        finally:
            del recorder.watched[self.token]
            recorder.stop(log, None if fetched else "The recording client went away.")
            log.store.outbox = None
            if recorder.history:
                recorder.history.ended(recorder, log, fetched)
        return log.header()

    async def _follow(self, log: Log) -> None:
        """Send rows as they come, until the client says how many graphs it sent in all."""
        request = self._start(self.comm.read())
        ends = [request, self._start(self.recorder.closing.wait())]
        sending = self._start(asyncio.sleep(0))
        while not (await asyncio.wait(ends, timeout=_PERIOD_S, return_when=FIRST_COMPLETED))[0]:
            if sending.done():
                log.store.seal()
                sending = self._start(self._send(log.header()))
            elif sum(map(weight, self.outbox)) > _MOST_UNSENT_BYTES:
                self.recorder.stop(log, "The recording stopped because its client fell behind.")
        if request.done():
            # This connection can overtake the client's batches of graphs and releases.
            graphs = request.result()
            await _until(lambda: log.arrived >= graphs or not log.open, _GRAPH_PATIENCE_S)
            await _until(lambda: not log.unfinished or not log.open, _RELEASE_PATIENCE_S)
            # Only its worker can tell whether a task that was just released had started.
            await _until(
                lambda: perf_counter() > log.withdrew + _RELEASE_PATIENCE_S, _RELEASE_PATIENCE_S
            )
        await sending

    def _start(self, work: Any) -> "asyncio.Future[Any]":
        def forget(future: "asyncio.Future[Any]") -> None:
            self.pending.discard(future)
            if not future.cancelled():
                future.exception()  # a closed comm also ends the read that _follow waits for

        future = asyncio.ensure_future(work)
        self.pending.add(future)
        future.add_done_callback(forget)
        return future

    async def _send(self, header: dict[str, Any], end: bool = False) -> None:
        for _ in range(len(self.outbox)):
            await self.comm.write({"chunk": self.outbox.popleft()})
            await asyncio.sleep(0)
        await self.comm.write({"header": header, "end": end})


async def _until(condition: Any, patience: float) -> None:
    """Patience counts turns of the loop, so that a long stall of the scheduler uses little."""
    for _ in range(round(patience / 0.005)):
        if condition():
            return
        await asyncio.sleep(0.005)
