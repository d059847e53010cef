"""The scheduler's end of a recording's own connection. When it closes, the recording is freed."""

import asyncio
import importlib
import importlib.util
import logging
from collections import deque
from time import perf_counter
from typing import Any

import distributed
from distributed.comm import CommClosedError
from distributed.core import Status

from .layout import NAME
from .log import Log
from .plugin import Recorder, moved_internals, patiently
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
        if moved := moved_internals(scheduler):
            return {"moved": moved, "dask_version": distributed.__version__}
        history = await _history(scheduler)
        recorder = Recorder.acquire(scheduler, probe)
        recorder.history = recorder.history or history
        await _Stream(recorder, comm, token, limits).serve(client)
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
    def __init__(self, recorder: Recorder, comm: Any, token: str, limits: dict[str, int]) -> None:
        self.recorder, self.comm, self.token, self.limits = recorder, comm, token, limits
        self.outbox: deque[dict[str, Any]] = deque()

    async def serve(self, client: str) -> None:
        recorder, log, heard = self.recorder, None, False
        served = asyncio.get_running_loop().create_future()
        recorder.streams.add(served)
        try:
            try:
                await patiently(recorder.probed)
                log = recorder.watched[self.token] = recorder.open(client)
                log.store.outbox = self.outbox
                await self.comm.write({"header": log.header()})
                while await self.comm.read() == "clock":
                    await self.comm.write(perf_counter())
                await self._follow(log)
                heard = True
            finally:
                recorder.watched.pop(self.token, None)
                if log:
                    recorder.stop(log, None if heard else "The recording client went away.")
                    log.store.outbox = None
                    if recorder.history:
                        recorder.history.ended(recorder, log, heard)
                    header = log.header()
                await recorder.release()
            await self._send(header)
            await self.comm.write({"end": "closed" if recorder.closing.is_set() else "asked"})
        except CommClosedError:
            pass
        finally:
            recorder.streams.discard(served)
            served.set_result(None)

    async def _follow(self, log: Log) -> None:
        """Send rows as they come, until the client says how many graphs it sent in all."""
        request = asyncio.ensure_future(self.comm.read())
        closing = asyncio.ensure_future(self.recorder.closing.wait())
        sending: asyncio.Future[None] | None = None
        try:
            while not (
                await asyncio.wait(
                    [request, closing], timeout=_PERIOD_S, return_when=asyncio.FIRST_COMPLETED
                )
            )[0]:
                self._keep_to_limits(log)
                if sending is None or sending.done():
                    if sending:
                        sending.result()
                    log.store.seal()
                    sending = asyncio.ensure_future(self._send(log.header()))
            if request.done():
                # This connection can overtake the client's batches of graphs and releases.
                graphs = request.result()
                await _until(lambda: log.arrived >= graphs or not log.open, _GRAPH_PATIENCE_S)
                await _until(lambda: not log.unfinished or not log.open, _RELEASE_PATIENCE_S)
            if sending:
                await sending
        finally:
            for future in (request, closing, sending):
                if future and not future.cancel() and not future.cancelled():
                    future.exception()

    async def _send(self, header: dict[str, Any]) -> None:
        for _ in range(len(self.outbox)):
            await self.comm.write({"chunk": self.outbox.popleft()})
            await asyncio.sleep(0)
        await self.comm.write({"header": header})

    def _keep_to_limits(self, log: Log) -> None:
        counts = {"tasks": log.rows, "edges": log.edges, "submissions": log.submissions}
        for name, count in counts.items():
            # Checked only now and then, so stop short of the limit.
            if count > 0.99 * self.limits[name]:
                limit = f"{self.limits[name]:,} {name}"
                self.recorder.stop(log, f"The recording stopped at its limit of {limit}.")
        if sum(map(weight, self.outbox)) > _MOST_UNSENT_BYTES:
            self.recorder.stop(log, "The recording stopped because its client fell behind.")


async def _until(condition: Any, patience: float) -> None:
    """Patience counts turns of the loop, so that a long stall of the scheduler uses little."""
    for _ in range(round(patience / 0.005)):
        if condition():
            return
        await asyncio.sleep(0.005)
