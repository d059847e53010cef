"""A recording's own connection to the scheduler, on a thread of its own.

It outlives the job's clients, and holds whatever the scheduler had sent if that dies.
"""

import asyncio
import pickle
import threading
import uuid
from concurrent.futures import Future, wait
from time import perf_counter
from typing import Any

from distributed import Client
from distributed.comm import connect
from distributed.core import send_recv

from dasklimits.errors import LimitsError
from dasklimits.recorder import ship
from dasklimits.trace import limits

_PATIENCE_S = 60.0  # for a scheduler that is connected and silent
_CLOCK_READINGS = 3
_BRISK_S = 0.002


def address_of(client: Client) -> str:
    return str(getattr(client.scheduler, "address", ""))


class Link:
    def __init__(self, client: Client) -> None:
        if client.status != "running" or client.scheduler is None:
            raise LimitsError(
                f"The client is {client.status}, so there is nothing to record. "
                "Give record() a connected Client."
            )
        self.token = uuid.uuid4().hex[:12]
        self.address = address_of(client)
        self.offset = 0.0  # from this process's clock to the scheduler's
        self.chunks: list[dict[str, Any]] = []
        self.header: dict[str, Any] = {}
        self.ended = False  # by the scheduler, which then has sent everything
        self._attached: Future[None] = Future()
        self._graphs: Future[int] = Future()
        self._all_heard = threading.Event()
        self._heard = perf_counter()
        self._thread = threading.Thread(
            target=asyncio.run,
            args=(self._run(client.id, client.connection_args),),
            name="dasklimits-link",
            daemon=True,
        )
        self._thread.start()

    def wait_until_attached(self) -> None:
        try:
            if not wait([self._attached], _PATIENCE_S).done:
                raise self._unreachable("it did not answer")
            self._attached.result()
        except BaseException:
            self._ask_for_the_rest(0)
            raise

    def _ask_for_the_rest(self, graphs: int) -> None:
        if not self._graphs.done():
            self._graphs.set_result(graphs)

    def finish(self, graphs: int) -> None:
        """Fetch the rest, once the scheduler has the ``graphs`` that were sent to it."""
        self._heard = perf_counter()
        self._ask_for_the_rest(graphs)
        while not self._all_heard.wait(0.1) and perf_counter() - self._heard < _PATIENCE_S:
            pass

    def wait_until_detached(self) -> None:
        self._thread.join(_PATIENCE_S if self.ended else 0)

    def _unreachable(self, reason: str) -> LimitsError:
        return LimitsError(
            f"Cannot attach the recorder to the scheduler at {self.address}: {reason}. "
            "Check that it is running and lets clients run functions on it."
        )

    async def _run(self, client: str, connection_args: dict[str, Any]) -> None:
        comm = None
        try:
            comm = await connect(self.address, **connection_args)
            await self._attach(comm, client)
            self._attached.set_result(None)
            await self._listen(comm)
            self._all_heard.set()
            await comm.read()  # the scheduler hangs up once the probes are gone
        except Exception as error:
            if not self._attached.done():
                ours = isinstance(error, LimitsError)
                self._attached.set_exception(error if ours else self._unreachable(repr(error)))
        finally:
            self._all_heard.set()
            if comm:
                comm.abort()

    async def _attach(self, comm: Any, client: str) -> None:
        offered = await send_recv(
            comm,
            op="run_function",
            function=ship.shipped("stream.offer"),
            args=pickle.dumps((self.token, ship.PROBE)),
        )
        if offered["status"] != "OK":
            raise self._unreachable(offered["exception_text"])
        answer = await send_recv(comm, op=self.token, client=client, limits=limits.ROWS)
        if "moved" in answer:
            raise LimitsError(cannot_follow(answer["dask_version"], answer["moved"]))
        self.header = answer["header"]
        self.offset = await _offset(comm)
        await comm.write("follow")

    async def _listen(self, comm: Any) -> None:
        async def pass_on_the_request() -> None:
            await comm.write(await asyncio.shield(asyncio.wrap_future(self._graphs)))

        asking = asyncio.ensure_future(pass_on_the_request())
        try:
            while not self.ended:
                message = await comm.read()
                self._heard = perf_counter()
                if "chunk" in message:
                    self.chunks.append(message["chunk"])
                self.header = message.get("header", self.header)
                self.ended = message.get("end", False)
        finally:
            asking.cancel()
            await asyncio.gather(asking, return_exceptions=True)


async def _offset(comm: Any) -> float:
    readings = []
    for _ in range(_CLOCK_READINGS):
        asked = perf_counter()
        await comm.write("clock")
        theirs = await comm.read()
        trip, ahead = perf_counter() - asked, theirs - asked
        if 0 <= ahead <= trip < _BRISK_S:  # on one machine the two clocks are the same clock
            return 0.0
        readings.append((trip, ahead))
    trip, ahead = min(readings)
    return 0.0 if 0 <= ahead <= trip else float(ahead - trip / 2)


def cannot_follow(dask_version: str, moved: list[str]) -> str:
    return (
        f"The scheduler runs Dask {dask_version}, where the recorder cannot find "
        f"{', '.join(moved)}. Use a Dask release from 2025.1 to 2027.1, or upgrade dasklimits."
    )
