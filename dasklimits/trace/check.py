"""What must hold of a trace before any number is drawn from it."""

import math
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import numpy as np

from dasklimits.trace import limits
from dasklimits.trace.model import Outcome, Trace

_ROUNDING_S = 1e-6
_MOST_BYTES = 2**53
_MEASURED_IF_POSSIBLE = (
    "transfer disk_read disk_write scheduler_cpu worker_cpu cpu core_wait native_cpu "
    "gil_samples gil_held gil_watched gil_asked lock_wait lock_held lock_retry packing "
    "seceded rejoining blocked"
)


class Damaged(Exception):
    """The message is a clause that says what is wrong."""


def typed(value: Any, kind: Any, name: str) -> Any:
    """A value from JSON, as the type that the model declares for it."""
    origin, args = _parts(kind)
    if kind is Any or (value is None and NoneType in args):
        return value
    if origin is UnionType:
        return typed(value, args[0], name)
    if origin is tuple and isinstance(value, list):
        return tuple(typed(item, args[0], name) for item in value)
    if origin is dict and isinstance(value, dict):
        return {key: typed(item, args[1], name) for key, item in value.items()}
    if isinstance(value, dict) and isinstance(kind, type) and is_dataclass(kind):
        return kind(**{f.name: typed(value.get(f.name), f.type, f.name) for f in fields(kind)})
    if type(value) is int and kind in (int, float) and abs(value) < 2**63:
        return kind(value)
    if type(value) is kind and kind is not int:
        return value.encode(errors="replace").decode() if isinstance(value, str) else value
    raise Damaged(f"its header has no proper '{name}'")


@cache
def _parts(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(kind), get_args(kind)


def check(trace: Trace) -> None:
    _check_header(trace)
    _check_indexes(trace)
    _check_graph(trace)
    _check_times(trace)
    _check_amounts(trace)


def _within(name: str, values: Any, low: Any, high: Any, *, optional: bool = False) -> None:
    values = np.asarray(values, dtype=float if isinstance(values, list) else None)
    outside = (values < low) | (values > high)
    if outside.any() or not (optional or (values == values).all()):
        raise Damaged(f"it holds an impossible {name}")


def _given(*values: float | None) -> list[float]:
    return [value for value in values if value is not None]


def _check_header(trace: Trace) -> None:
    settings, workers = trace.settings, trace.workers
    _within("wall time", trace.wall_s, 0, limits.SECONDS)
    _within("load of other clients", trace.other_work_s, 0, limits.SECONDS)
    _within("task estimate", _given(*(step.known_s for step in trace.steps)), 0, limits.SECONDS)
    _within("number of threads", [worker.threads for worker in workers], 1, limits.THREADS)
    _within("number of threads", sum(worker.threads for worker in workers), 0, limits.THREADS)
    _within("host", [worker.host for worker in workers], 0, len(workers))
    _within("host", _given(trace.client_host), 0, len(workers))
    _within("memory limit", [worker.memory_limit for worker in workers], 0, 2**63)
    _within("number of cores", _given(*(w.cores for w in workers)), 1, limits.THREADS)
    _within("CPU quota", _given(*(w.quota for w in workers)), 1e-6, limits.THREADS)
    _within("time for an item", _given(*(w.item_s for w in workers)), 0, limits.SECONDS)
    for worker in workers:
        _within("worker's time", _given(worker.joined, worker.left), 0, trace.wall_s)
    for resources in [w.resources for w in workers] + [r.resources for r in trace.restrictions]:
        _within("resource", list(resources.values()), 0, math.inf)
    for restriction in trace.restrictions:
        _within("restriction", list(restriction.workers or ()), 0, len(workers) - 1)
    _within("number of leases", [lock.leases for lock in trace.locks], 1, 2**63)
    _within("worker saturation", settings.saturation, 1e-9, math.inf)
    _within("stealing interval", settings.steal_interval_s, 1e-4, limits.SECONDS)
    _within("stealing phase", _given(settings.steal_phase_s), 0, limits.SECONDS)
    _within("bandwidth", settings.bandwidth, 1e-3, 1e18)
    _within("task estimate", settings.unknown_task_s, 0, limits.SECONDS)
    _within("spill fraction", _given(settings.spill_fraction), 0, 1e3)


def _check_indexes(trace: Trace) -> None:
    tasks, last_worker = trace.tasks, len(trace.workers) - 1
    if not len(trace.submissions):
        raise Damaged("it has no end")
    _within("outcome", tasks.outcome, min(Outcome), max(Outcome))
    least = np.where(tasks.outcome == Outcome.DATA, -1, 0)
    _within("step", tasks.step, 0, len(trace.steps) - 1)
    _within("submission", tasks.submission, least, len(trace.submissions) - 2)
    _within("worker", tasks.worker, least, last_worker)
    _within("thread", tasks.thread, least, limits.THREADS + len(tasks))
    _within("repeat", tasks.repeat, 0, len(tasks))
    _within("group", tasks.group, -1, limits.ROWS["tasks"])
    _within("restriction", tasks.restriction, -1, len(trace.restrictions) - 1)
    _within("lock", tasks.lock, -1, len(trace.locks) - 1)
    _within("wait", tasks.wait, -1, len(trace.waits) - 1)
    _within("set of results", trace.waits.among, 0, len(trace.waits), optional=True)
    _within("parent task", trace.submissions.parent, -1, len(tasks) - 1)
    _within("step", trace.cancellations.step, 0, len(trace.steps) - 1)
    _within("submission", trace.cancellations.submission, 0, len(trace.submissions) - 2)
    _within("cancelled task", trace.cancellations.task, -1, len(tasks) - 1)
    _within("worker", trace.transfers.source, -1, last_worker)
    _within("worker", trace.transfers.target, 0, last_worker)


def _check_graph(trace: Trace) -> None:
    tasks, parent = trace.tasks, trace.submissions.parent
    _within("list of inputs", tasks.input_start, 0, len(tasks.inputs))
    counts = np.diff(tasks.input_start)
    if tasks.input_start[0] or tasks.input_start[-1] != len(tasks.inputs) or (counts < 0).any():
        raise Damaged("it holds an impossible list of inputs")
    _within("input", tasks.inputs, 0, len(tasks) - 1)
    if (tasks.inputs >= np.repeat(np.arange(len(tasks)), counts)).any():
        raise Damaged("a task comes before its own input, as in a cycle")
    _within("awaited task", tasks.awaited, 0, np.arange(len(tasks)) - 1, optional=True)
    graphs = np.arange(len(parent))
    _within("graph after a wait", tasks.prompts, 0, graphs[-1] - 1, optional=True)
    _within("graph before another", trace.submissions.follows, 0, graphs - 1, optional=True)
    if np.bincount(np.nan_to_num(trace.submissions.follows + 1).astype(int))[1:].max(initial=0) > 1:
        raise Damaged("two graphs follow the same one")
    launched = np.flatnonzero(parent >= 0)
    if (tasks.submission[parent[launched]] >= launched).any():
        raise Damaged("a graph comes before the task that submitted it, as in a cycle")


def _check_times(trace: Trace) -> None:
    tasks, submissions, transfers = trace.tasks, trace.submissions, trace.transfers
    end = trace.wall_s + _ROUNDING_S
    _within("time of a task's end", tasks.reported, 0, end)
    _within("time of a task's assignment", tasks.assigned, 0, end)
    _within("task duration", tasks.duration, 0, end)
    latest = tasks.reported - tasks.duration + _ROUNDING_S
    _within("time of a task's start", tasks.start, tasks.assigned - _ROUNDING_S, latest)
    for times in (tasks.woke, tasks.collected):
        _within("time of a task's wait", times, 0, end, optional=True)
    _within("time of a result's release", tasks.released, 0, math.inf)
    for name in ("sent", "received", "ready", "woke", "busy"):
        _within("time of a submission", getattr(submissions, name), 0, end)
    for part in (
        submissions.fetching,
        submissions.prefetching,
        submissions.stalling,
        submissions.broadcasting,
        submissions.cpu,
        submissions.core_wait,
        submissions.strand_woke,
        submissions.strand_waited,
        submissions.strand_cpu,
    ):
        _within("time of the client", part, 0, end, optional=True)
    for times in (trace.waits.began, trace.waits.busy):
        _within("time of a wait", times, 0, end)
    _within("order of waits", np.diff(trace.waits.began), 0, end)
    _within("time of a cancellation", trace.cancellations.time, 0, end)
    _within("time of a transfer", transfers.start, 0, end)
    _within("transfer duration", transfers.duration, 0, limits.SECONDS)


def _check_amounts(trace: Trace) -> None:
    tasks = trace.tasks
    for table in (tasks, trace.submissions, trace.transfers):
        _within("size", table.nbytes, 0, _MOST_BYTES)
    for size in (tasks.shuffled, tasks.scratch, tasks.items, tasks.wire_bytes, tasks.takes):
        _within("size", size, 0, _MOST_BYTES, optional=True)
    _within("number of replicas", tasks.replicas, 0, math.inf, optional=True)
    _within("group size", tasks.group_size, 0, _MOST_BYTES)
    _within("shard", tasks.shard, 0, 1, optional=True)
    for priority in (tasks.user_priority, tasks.generation, tasks.order):
        _within("priority", priority, -math.inf, math.inf)
    for name in _MEASURED_IF_POSSIBLE.split():
        _within(f"value of '{name}'", getattr(tasks, name), 0, limits.SECONDS, optional=True)
