"""The scheduler plugin. One instance serves every recording, asked for or passive."""

import asyncio
import logging
from time import perf_counter, thread_time
from typing import Any

from distributed import SchedulerPlugin

from .handlers import Handlers, guarded
from .layout import DONE, ERRED, EXTRAS, NAME, NOT_PROBED
from .log import Log, compute_spans

logger = logging.getLogger("dasklimits")

_PROBE_PATIENCE_S = 3.0
_LEAST_READING_S, _MOST_READING_S = 0.002, 0.1


class Recorder(SchedulerPlugin):
    name = NAME

    def __init__(self, scheduler: Any, probe: bytes) -> None:
        self.scheduler = scheduler
        self.logs: tuple[Log, ...] = ()
        self.watched: dict[str, Log] = {}  # by the token that their clients put on graphs
        self.history: Any = None  # a dasklimits.recorder.history.History, if anything shows one
        self.users = 0
        self.closing = asyncio.Event()
        self.streams: set[asyncio.Future[None]] = set()
        self._descriptions: dict[str, Any] = {}
        self._cpu, self._next_reading = thread_time(), 0.0
        self._opened_before = False
        self._handlers = Handlers(self)
        scheduler.add_plugin(self, name=NAME)
        scheduler.worker_plugins[NAME] = probe
        self.probed = self._tell_workers("plugin-add", plugin=probe)

    @classmethod
    def acquire(cls, scheduler: Any, probe: bytes) -> "Recorder":
        recorder = scheduler.plugins.get(NAME) or cls(scheduler, probe)
        recorder.users += 1
        return recorder

    async def release(self) -> None:
        """The last user takes the plugin and the probes away."""
        self.users -= 1
        if self.users:
            return
        scheduler = self.scheduler
        self._handlers.remove()
        scheduler.plugins.pop(NAME, None)
        scheduler.worker_plugins.pop(NAME, None)
        if not self.closing.is_set():
            await patiently(self._tell_workers("plugin-remove"))

    def _tell_workers(self, op: str, **message: Any) -> "asyncio.Future[None]":
        """In turn, so that one recording's farewell cannot overtake the next one's probe."""
        scheduler, before = self.scheduler, _last_broadcast.get(id(self.scheduler))

        async def tell() -> None:
            try:
                if before:
                    await patiently(before)
                # Scheduler.broadcast would open a new connection to each worker, every time.
                calls = [getattr(scheduler.rpc(address), op) for address in scheduler.workers]
                replies = [call(name=NAME, **message) for call in calls]
                await asyncio.gather(*replies, return_exceptions=True)
            finally:
                if _last_broadcast.get(id(scheduler)) is told:
                    del _last_broadcast[id(scheduler)]

        told = _last_broadcast[id(scheduler)] = asyncio.ensure_future(tell())
        return told

    def open(self, client: str) -> Log:
        if not any(log.unfinished for log in self.logs):
            self._cpu = thread_time()
        log = Log(self.scheduler, client, self._descriptions)
        if self._opened_before or (self.history and self.history.passive):
            log.flags.add("probed earlier")
        self._opened_before, self._next_reading = True, 0.0
        self.logs += (log,)
        return log

    def stop(self, log: Log, problem: str | None = None) -> None:
        if log.open:
            log.problems += [problem] if problem else []
            self.logs = tuple(other for other in self.logs if other is not log)
            log.close()

    def failed(self, error: Exception) -> None:
        logger.exception("The dasklimits recorder failed, and has stopped its recordings")
        for log in self.logs:
            self.stop(
                log,
                f"The recorder failed with {type(error).__name__} and stopped early; "
                "the scheduler's log has the details.",
            )

    # Plugin hooks

    @guarded
    def update_graph(self, scheduler: Any, **kwargs: Any) -> None:
        for log in self.logs:
            log.regroup()

    def transition(  # type: ignore[override]
        self, key: Any, start: str, finish: str, stimulus_id: str = "", **report: Any
    ) -> None:
        try:
            if start == "processing":
                self._left_worker(key, finish, stimulus_id, report)
                return
            if (
                finish == "waiting"
                and (claims := self._handlers.graphs.get(stimulus_id)) is not None
            ):
                if len(claims) != len(self.logs):
                    for log in self.logs:
                        log.disown(key)
                for log, claim in claims:
                    if log.open:
                        log.claim(key, claim)
                return
            for log in self.logs:
                mark = log.marks.get(key)
                if mark is None:
                    continue
                if type(mark) is not tuple:
                    if start == "memory" and mark >= 0:
                        log.release(mark)
                    if finish == "forgotten":
                        del log.marks[key]
                    elif finish == "waiting":
                        log.rerun(key, mark)
                elif finish == "processing":
                    log.assign(self.scheduler.tasks[key], mark)
                elif finish == "queued" or finish == "no-worker":
                    log.ready(self.scheduler.tasks[key], mark)
                elif finish == "forgotten":
                    log.disown(key)
                elif finish != "waiting":
                    log.abandon(key, mark)
                    if finish == "released" and start == "queued":
                        log.give_up(self.scheduler.tasks[key], mark, -1)
                        self.keep_to_limits(log)
        except Exception as error:
            self.failed(error)

    def _left_worker(self, key: Any, finish: str, stimulus: str, report: dict[str, Any]) -> None:
        task = self.scheduler.tasks[key]
        probed, extras = NOT_PROBED, None
        if finish == "memory":
            outcome = DONE
            if metadata := task.metadata:
                probed, extras = metadata.pop(NAME, NOT_PROBED), metadata.pop(EXTRAS, None)
                task.metadata = metadata or None
        elif self._handlers.erred.get("key") == key:
            outcome, report = ERRED, self._handlers.erred
        else:
            self._withdrawn(task, stimulus)
            return
        now, cpu = perf_counter(), 0.0
        if now > self._next_reading:
            cpu = self._read_cpu(now)
        for log in self.logs:
            mark = log.marks.get(key)
            if type(mark) is tuple and len(mark) > 2:
                if extras:
                    log.write_extras(task, extras)
                log.finish(task, mark, outcome, report, probed, cpu)
                if log.rows >= log.next_check:
                    self.keep_to_limits(log)
            else:
                _count_as_other(log, task, report)

    def _read_cpu(self, now: float) -> float:
        """Linux may take the core from a thread that asks, so a longer job asks less often."""
        age = now - max((log.opened for log in self.logs), default=now)
        self._next_reading = now + min(max(age / 40, _LEAST_READING_S), _MOST_READING_S)
        before, self._cpu = self._cpu, thread_time()
        return self._cpu - before

    def keep_to_limits(self, log: Log) -> None:
        log.next_check = log.rows + 1 + min([64, *(most // 128 for most in log.limits.values())])
        if problem := log.limit_reached():
            self.stop(log, problem)
        if self.history:
            self.history.trim(self)

    def _withdrawn(self, task: Any, stimulus: str) -> None:
        for log in self.logs:
            mark = log.marks.get(task.key)
            if type(mark) is not tuple:
                continue
            if len(mark) > 2 and not stimulus.startswith(("reschedule", "steal")):
                log.withdraw(task, mark)
                self._handlers.expect_late_reports()
            else:
                log.abandon(task.key, mark)

    @guarded
    def log_event(self, topic: str, msg: Any) -> None:
        if topic == "stealing" and isinstance(msg, tuple) and msg[:1] == ("confirm",):
            for log in self.logs:
                log.stolen(msg[1], msg[4])
        elif topic == "all" and isinstance(msg, dict) and msg.get("action") == "rebalance":
            for log in self.logs:
                log.flags.add("rebalanced")
        elif topic == NAME and msg["worker"] in self.scheduler.workers:
            if "description" in msg:
                self._descriptions.setdefault(msg["worker"], {}).update(msg["description"])
            for log in self.logs:
                if "description" in msg:
                    log.pool.describe(msg["worker"], msg["description"])
                elif "cancelled" in msg:
                    log.cancelled(msg["worker"], *msg["cancelled"])
                for result in msg.get("sent", ()):
                    log.write_of_result("sends", *result)

    @guarded
    def add_worker(self, scheduler: Any, worker: str) -> None:
        for log in self.logs:
            log.pool.add(scheduler.workers[worker], perf_counter())

    @guarded
    def remove_worker(self, scheduler: Any, worker: str, **kwargs: Any) -> None:
        self._descriptions.pop(worker, None)
        for log in self.logs:
            log.pool.describe(worker, {"left": perf_counter()})

    @guarded
    def remove_client(self, scheduler: Any, client: str) -> None:
        if self.history:
            self.history.client_left(self, client)

    @guarded
    def restart(self, scheduler: Any) -> None:
        for log in self.logs:
            log.marks.clear()
            log.unfinished = 0
            if log.submissions:
                log.flags.add("restarted")

    async def before_close(self) -> None:
        self.closing.set()
        if self.streams:
            await asyncio.wait(self.streams, timeout=_PROBE_PATIENCE_S)


_last_broadcast: dict[int, "asyncio.Future[None]"] = {}


async def patiently(broadcast: "asyncio.Future[None]") -> None:
    """A worker that is too busy to answer holds nothing up, and gets the message later."""
    await asyncio.wait([broadcast], timeout=_PROBE_PATIENCE_S)


def _count_as_other(log: Log, task: Any, report: dict[str, Any]) -> None:
    for span in compute_spans(report):
        ran = max(0.0, span["stop"] - span["start"])
        log.other_work_s += min(ran, perf_counter() - log.opened)
    if log.submissions and "borrowed" not in log.flags:
        needed = log.unfinished and any(
            type(log.marks.get(t.key)) is tuple for t in task.waiters or ()
        )
        if needed or any(client.client_key == log.client for client in task.who_wants or ()):
            log.flags.add("borrowed")
