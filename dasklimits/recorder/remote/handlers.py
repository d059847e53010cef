"""Wrappers around the scheduler's handlers, which know what no plugin hook is told."""

import functools
import inspect
import math
from collections.abc import Callable
from time import perf_counter, time
from typing import Any

from distributed.scheduler import TaskGroup, TaskPrefix, TaskState
from distributed.utils import nbytes

from .layout import MARK
from .log import Log, compute_spans
from .patches import Patches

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


def uncache(scheduler: Any, op: str) -> None:
    """From Dask 2027.1, a server keeps each handler that it has called, and never looks again."""
    getattr(scheduler, "_get_handler_cache", {}).pop(op, None)


def guarded(hook: Callable[..., Any]) -> Callable[..., Any]:
    """An error of ours ends the recordings, and never reaches the scheduler."""

    @functools.wraps(hook)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return hook(self, *args, **kwargs)
        except Exception as error:
            self.failed(error)

    return call


def _copies(message: dict[str, Any]) -> float:
    counts = (message.get("n"), len(message.get("workers") or ()))
    return min((count for count in counts if count), default=math.inf)


class Handlers:
    def __init__(self, recorder: Any) -> None:
        self.graphs: dict[str, list[tuple[Log, tuple[int]]]] = {}  # being read, by their stimulus
        self.erred: dict[str, Any] = {}  # the report of a failure, while the scheduler handles it
        self.failed = recorder.failed
        self.patches = Patches()
        self._recorder, self._scheduler = recorder, recorder.scheduler
        self.patches.wrap(self._scheduler.stream_handlers, "update-graph", self._timing_graphs)
        self.patches.wrap(self._scheduler.stream_handlers, "task-erred", self._keeping_failures)
        self.patches.wrap(self._scheduler.handlers, "replicate", self._noting_replicas)
        self.patches.wrap(self._scheduler, "replicate", self._noting_replicas)  # for scatter
        uncache(self._scheduler, "replicate")

    def remove(self) -> None:
        self.patches.undo()
        uncache(self._scheduler, "replicate")

    def expect_late_reports(self) -> None:
        """A task may have ended just as it was withdrawn. The scheduler drops that report."""
        self.patches.wrap(self._scheduler.stream_handlers, "task-finished", self._noting_late)

    def _timing_graphs(self, update_graph: Callable[..., Any]) -> Callable[..., Any]:
        async def timed(**message: Any) -> None:
            finish = self._receive(message) if self._recorder.users else None
            try:
                await update_graph(**message)
            finally:
                if finish:
                    finish(self)

        return timed

    @guarded
    def _receive(self, message: dict[str, Any]) -> Callable[["Handlers"], None]:
        received = perf_counter()
        stimulus = message["stimulus_id"] = message.get("stimulus_id") or f"update-graph-{time()}"
        frames = message.get("graph_frames") or getattr(message.get("expr_ser"), "frames", ())
        size = sum(map(nbytes, frames))
        owners = self._owners(stimulus, message["client"], message.get("submitting_task"))
        claims = [(log, (log.receive(parent),)) for log, parent, _ in owners]
        self.graphs[stimulus] = claims

        @guarded
        def finish(self: Handlers) -> None:
            self.graphs.pop(stimulus, None)
            for (log, (number,)), (_, _, watched) in zip(claims, owners, strict=True):
                if log.open:
                    log.submitted(number, received, size, watched)
                    if number % 128 == 127:
                        self._recorder.keep_to_limits(log)

        return finish

    def _owners(self, stimulus: str, client: str, parent: Any) -> list[tuple[Log, Any, Any]]:
        """Each recording that a graph belongs to, its parent task, and its client's times."""
        recorder = self._recorder
        owners: dict[Log, tuple[Any, Any]] = {}
        if parent is not None:
            owners = {log: (parent, None) for log in recorder.logs if parent in log.marks}
        for mark in stimulus.split(MARK)[1:]:
            token, *times = mark.split(",")
            if (log := recorder.watched.get(token)) and log.open:
                owners[log] = (None, tuple(map(float, times)))
        if history := recorder.history:
            if not owners and (log := history.passive_log(recorder, client)):
                owners[log] = (None, None)
            for log in owners:
                history.show(recorder, log)
        return [(log, *facts) for log, facts in owners.items()]

    def _keeping_failures(self, task_erred: Callable[..., Any]) -> Callable[..., Any]:
        def kept(**message: Any) -> None:
            self.erred = message
            try:
                task_erred(**message)
            finally:
                self.erred = {}

        return kept

    def _noting_replicas(self, replicate: Callable[..., Any]) -> Callable[..., Any]:
        async def noted(*comm: Any, **message: Any) -> Any:
            began = perf_counter()
            self._replicating(message)
            try:
                return await replicate(*comm, **message)
            finally:
                self._replicated(message, began)

        return noted

    @guarded
    def _replicating(self, message: dict[str, Any]) -> None:
        copies = _copies(message)
        for log in self._recorder.logs:
            for key in message["keys"]:
                log.write_of_result("replications", key, copies)

    @guarded
    def _replicated(self, message: dict[str, Any], began: float) -> None:
        if _copies(message) >= len(self._scheduler.workers):
            for log in self._recorder.logs:
                log.write("broadcasts", began, perf_counter() - began)

    def _noting_late(self, task_finished: Callable[..., Any]) -> Callable[..., Any]:
        def noted(**message: Any) -> None:
            task = self._scheduler.tasks.get(message.get("key"))
            if task is None or task.processing_on is None:
                self._ended_anyway(message)
            task_finished(**message)

        return noted

    @guarded
    def _ended_anyway(self, message: dict[str, Any]) -> None:
        runs = compute_spans(message)
        if runs and message["worker"] in self._scheduler.workers:
            ran = (str(message["key"]), message["thread"], runs[-1]["stop"] - runs[-1]["start"])
            for log in self._recorder.logs:
                log.cancelled(message["worker"], *ran)
