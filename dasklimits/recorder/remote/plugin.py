"""The scheduler plugin. One instance serves every recording, asked for or passive."""

import asyncio
import functools
import inspect
import logging
import math
from collections.abc import Callable
from time import perf_counter, thread_time, time
from typing import Any

from distributed import SchedulerPlugin
from distributed.scheduler import TaskGroup, TaskPrefix, TaskState
from distributed.utils import nbytes

from .layout import DONE, ERRED, EXTRAS, MARK, NAME, NOT_PROBED
from .log import Log
from .patches import Patches

logger = logging.getLogger("dasklimits")

_PROBE_PATIENCE_S = 3.0
_LEAST_READING_S, _MOST_READING_S = 0.002, 0.1
_TASK_FIELDS = (
    "actor annotations dependencies group host_restrictions loose_restrictions metadata nbytes "
    "prefix priority processing_on resource_restrictions run_spec waiters who_has who_wants "
    "worker_restrictions"
)
_HANDLERS = "update-graph task-erred task-finished replicate"
_SCHEDULER_FIELDS = (
    "UNKNOWN_TASK_DURATION WORKER_SATURATION bandwidth periodic_callbacks worker_plugins"
)


def moved_internals(scheduler: Any) -> list[str]:
    """What the plugin reads of Dask and cannot find in this release."""
    needs = [
        ("Scheduler", scheduler, _SCHEDULER_FIELDS),
        ("TaskState", TaskState, _TASK_FIELDS),
        ("TaskGroup", TaskGroup, "__len__ dependencies name"),
        ("TaskPrefix", TaskPrefix, "duration_average name"),
    ]
    moved = [
        f"{title}.{n}" for title, of, names in needs for n in names.split() if not hasattr(of, n)
    ]
    handlers = {**scheduler.handlers, **getattr(scheduler, "stream_handlers", {})}
    moved += [f"the {op} handler" for op in _HANDLERS.split() if op not in handlers]
    parameters = inspect.signature(scheduler.update_graph).parameters
    wanted = ("client", "stimulus_id", "submitting_task")
    return moved + [f"update_graph({name})" for name in wanted if name not in parameters]


def _guarded(hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(hook)
    def guarded(self: "Recorder", *args: Any, **kwargs: Any) -> Any:
        try:
            return hook(self, *args, **kwargs)
        except Exception as error:
            self._failed(error)

    return guarded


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
        self._graphs: dict[str, list[tuple[Log, tuple[int]]]] = {}
        self._erred: dict[str, Any] = {}
        self._cpu, self._next_reading = thread_time(), 0.0
        self._opened_before = False
        self._patches = Patches()
        self._patches.wrap(scheduler.stream_handlers, "update-graph", self._timing_graphs)
        self._patches.wrap(scheduler.stream_handlers, "task-erred", self._keeping_failures)
        self._patches.wrap(scheduler.handlers, "replicate", self._noting_replicas)
        scheduler.add_plugin(self, name=NAME)
        scheduler.worker_plugins[NAME] = probe
        self.probed = self._tell_workers({"op": "plugin-add", "plugin": probe, "name": NAME})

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
        self._patches.undo()
        scheduler.plugins.pop(NAME, None)
        scheduler.worker_plugins.pop(NAME, None)
        if not self.closing.is_set():
            await patiently(self._tell_workers({"op": "plugin-remove", "name": NAME}))

    def _tell_workers(self, message: dict[str, Any]) -> "asyncio.Future[None]":
        """In turn, so that one recording's farewell cannot overtake the next one's probe."""
        scheduler, before = self.scheduler, _last_broadcast.get(id(self.scheduler))

        async def tell() -> None:
            try:
                if before:
                    await patiently(before)
                await scheduler.broadcast(msg=message, on_error="ignore")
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

    def _failed(self, error: Exception) -> None:
        logger.exception("The dasklimits recorder failed, and has stopped its recordings")
        for log in self.logs:
            self.stop(
                log,
                f"The recorder failed with {type(error).__name__} and stopped early; "
                "the scheduler's log has the details.",
            )

    # Some of the scheduler's handlers know what no plugin hook is told.

    def _timing_graphs(self, update_graph: Callable[..., Any]) -> Callable[..., Any]:
        async def timed(**message: Any) -> None:
            finish = self._receive(message) if self.users else None
            try:
                await update_graph(**message)
            finally:
                if finish:
                    finish(self)

        return timed

    @_guarded
    def _receive(self, message: dict[str, Any]) -> Callable[["Recorder"], None]:
        received = perf_counter()
        stimulus = message["stimulus_id"] = message.get("stimulus_id") or f"update-graph-{time()}"
        frames = message.get("graph_frames") or getattr(message.get("expr_ser"), "frames", ())
        size = sum(map(nbytes, frames))
        owners = self._owners(stimulus, message["client"], message.get("submitting_task"))
        claims = [(log, (log.receive(parent),)) for log, parent, _ in owners]
        self._graphs[stimulus] = claims

        @_guarded
        def finish(self: Recorder) -> None:
            self._graphs.pop(stimulus, None)
            for (log, (number,)), (_, _, watched) in zip(claims, owners, strict=True):
                if log.open:
                    log.submitted(number, received, size, watched)
                    if number % 128 == 127:
                        self._keep_to_limits(log)

        return finish

    def _owners(self, stimulus: str, client: str, parent: Any) -> list[tuple[Log, Any, Any]]:
        """Each recording that a graph belongs to, its parent task, and its client's times."""
        owners: dict[Log, tuple[Any, Any]] = {}
        if parent is not None:
            owners = {log: (parent, None) for log in self.logs if parent in log.marks}
        for mark in stimulus.split(MARK)[1:]:
            token, *times = mark.split(",")
            if (log := self.watched.get(token)) and log.open:
                owners[log] = (None, tuple(map(float, times)))
        if self.history:
            if not owners and (log := self.history.passive_log(self, client)):
                owners[log] = (None, None)
            for log in owners:
                self.history.show(self, log)
        return [(log, *facts) for log, facts in owners.items()]

    def _keeping_failures(self, task_erred: Callable[..., Any]) -> Callable[..., Any]:
        def kept(**message: Any) -> None:
            self._erred = message
            try:
                task_erred(**message)
            finally:
                self._erred = {}

        return kept

    def _noting_replicas(self, replicate: Callable[..., Any]) -> Callable[..., Any]:
        async def noted(*comm: Any, **message: Any) -> Any:
            self._replicating(message)
            return await replicate(*comm, **message)

        return noted

    @_guarded
    def _replicating(self, message: dict[str, Any]) -> None:
        counts = (message.get("n"), len(message.get("workers") or ()))
        count = min((count for count in counts if count), default=math.inf)
        for log in self.logs:
            for key in message["keys"]:
                log.write_of_result("replications", key, count)

    def _late(self, task_finished: Callable[..., Any]) -> Callable[..., Any]:
        """A task may have ended just as it was withdrawn. The scheduler drops that report."""

        def noted(**message: Any) -> None:
            task = self.scheduler.tasks.get(message.get("key"))
            if task is None or task.processing_on is None:
                self._ended_anyway(message)
            task_finished(**message)

        return noted

    @_guarded
    def _ended_anyway(self, message: dict[str, Any]) -> None:
        runs = [span for span in message.get("startstops", ()) if span["action"] == "compute"]
        if runs and message["worker"] in self.scheduler.workers:
            ran = (str(message["key"]), message["thread"], runs[-1]["stop"] - runs[-1]["start"])
            for log in self.logs:
                log.cancelled(message["worker"], *ran)

    # Plugin hooks

    @_guarded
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
            if finish == "waiting" and (claims := self._graphs.get(stimulus_id)) is not None:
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
        except Exception as error:
            self._failed(error)

    def _left_worker(self, key: Any, finish: str, stimulus: str, report: dict[str, Any]) -> None:
        task = self.scheduler.tasks[key]
        probed, extras = NOT_PROBED, None
        if finish == "memory":
            outcome = DONE
            if metadata := task.metadata:
                probed, extras = metadata.pop(NAME, NOT_PROBED), metadata.pop(EXTRAS, None)
                task.metadata = metadata or None
        elif self._erred.get("key") == key:
            outcome, report = ERRED, self._erred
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
                    self._keep_to_limits(log)
            else:
                _count_as_other(log, task, report)

    def _read_cpu(self, now: float) -> float:
        """Linux may take the core from a thread that asks, so a longer job asks less often."""
        age = now - max((log.opened for log in self.logs), default=now)
        self._next_reading = now + min(max(age / 40, _LEAST_READING_S), _MOST_READING_S)
        before, self._cpu = self._cpu, thread_time()
        return self._cpu - before

    def _keep_to_limits(self, log: Log) -> None:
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
                self._patches.wrap(self.scheduler.stream_handlers, "task-finished", self._late)
            else:
                log.abandon(task.key, mark)

    @_guarded
    def log_event(self, topic: str, msg: Any) -> None:
        if topic == "stealing" and isinstance(msg, tuple) and msg[:1] == ("confirm",):
            for log in self.logs:
                log.stolen(msg[1], msg[4])
        elif topic == "all" and isinstance(msg, dict) and msg.get("action") == "rebalance":
            for log in self.logs:
                log.flags.add("rebalanced")
        elif topic == NAME and msg["worker"] in self.scheduler.workers:
            if "description" in msg:
                self._descriptions[msg["worker"]] = msg["description"]
            for log in self.logs:
                if "description" in msg:
                    log.pool.describe(msg["worker"], msg["description"])
                elif "cancelled" in msg:
                    log.cancelled(msg["worker"], *msg["cancelled"])
                for result in msg.get("sent", ()):
                    log.write_of_result("sends", *result)

    @_guarded
    def add_worker(self, scheduler: Any, worker: str) -> None:
        for log in self.logs:
            log.pool.add(scheduler.workers[worker], perf_counter())

    @_guarded
    def remove_worker(self, scheduler: Any, worker: str, **kwargs: Any) -> None:
        self._descriptions.pop(worker, None)
        for log in self.logs:
            log.pool.describe(worker, {"left": perf_counter()})

    @_guarded
    def remove_client(self, scheduler: Any, client: str) -> None:
        if self.history:
            self.history.client_left(self, client)

    @_guarded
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
    for span in report.get("startstops", ()):
        if span["action"] == "compute":
            ran = max(0.0, span["stop"] - span["start"])
            log.other_work_s += min(ran, perf_counter() - log.opened)
    if log.submissions and "borrowed" not in log.flags:
        needed = log.unfinished and any(
            type(log.marks.get(t.key)) is tuple for t in task.waiters or ()
        )
        if needed or any(client.client_key == log.client for client in task.who_wants or ()):
            log.flags.add("borrowed")
