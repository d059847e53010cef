"""The worker plugin. Its measurements reach the scheduler in each task's own metadata."""

import asyncio
import inspect
import logging
import math
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any
from weakref import WeakSet

import distributed.protocol
import distributed.worker
from distributed import Scheduler, Worker, WorkerPlugin
from distributed.core import Status
from distributed.metrics import context_meter
from distributed.shuffle._core import ShuffleRun
from distributed.worker_state_machine import WorkerState

from .coordination import watch_coordination
from .holds import Holds
from .layout import EXTRAS, NAME, PACK
from .locks import executor_shares, main_lease, watch_locks
from .patches import Patches
from .sampler import Sampler, Tally
from .sending import ItemTimer, describe_result, timing_replies
from .threads import ProcFile, TaskThread, cpu_clock, current, extras, machine, read_text

logger = logging.getLogger("dasklimits")

_pack = PACK["probed"]
_UNSEEN = Tally()
_probes: dict[Any, "Probe"] = {}  # by worker: one process may hold several
_patches = Patches()
_patching = threading.Lock()


class Probe(WorkerPlugin):
    name = NAME

    def setup(self, worker: Any) -> None:
        """Never raises, because that would keep a new worker from joining the pool."""
        self._worker = worker
        self._patches = Patches()
        self._sampler: Sampler | None = None
        self._threads: WeakSet[TaskThread] = WeakSet()
        self._memory = ProcFile("statm")
        self._items = ItemTimer()
        self._modules = 0  # that were loaded when it last looked for kinds of locks
        try:
            self._start()
        except Exception:
            logger.exception("The dasklimits probe cannot run on this worker")
            self.teardown(worker)

    def _start(self) -> None:
        worker = self._worker
        self._loop_cpu = cpu_clock()
        self._loop_counted = self._loop_cpu()
        servers = [*Scheduler._instances, *Worker._instances]
        self._alone = not any(s is not worker and s.status != Status.closed for s in servers)
        # Whoever turns Dask's profiler off wants no thread to read another's frames.
        may_read_frames = "profile" in worker.periodic_callbacks
        self._sampler = Sampler(self._loop_cpu, may_read_frames, Holds(worker))
        if not _probes:
            _patch_process()
        _probes[worker] = self
        self._patches.wrap(worker, "_update_metrics_received_data", self._sizing_transfers)
        if self._alone:
            self._patches.wrap(distributed.protocol, "dumps", partial(timing_replies, worker))
        description = _describe(worker, self._alone) | {"item_s": self._items.read()}
        worker.loop.add_callback(self._announce, description)

    def teardown(self, worker: Any) -> None:
        _probes.pop(worker, None)
        self._patches.undo()
        with _patching:
            if not _probes:
                _patches.undo()
        if self._sampler:
            self._sampler.stop()
        self._memory.close()
        while self._threads:
            self._threads.pop().close()

    async def _announce(self, description: dict[str, Any]) -> None:
        while self._worker in _probes and self._worker.status == Status.init:
            await asyncio.sleep(0.01)
        self._worker.log_event(NAME, {"description": description})

    def cancelled(self, key: Any) -> None:
        assert self._sampler
        for thread in tuple(self._sampler.running):
            if thread.key == key:
                self._tell_of_cancelled(thread)

    def _tell_of_cancelled(self, thread: TaskThread) -> None:
        """Once when it is cancelled and once at its end, as nothing can stop a running task."""
        ran = (str(thread.key), thread.ident, perf_counter() - thread.start)
        self._worker.log_event(NAME, {"cancelled": ran})

    def _sizing_transfers(self, update: Callable[..., None]) -> Callable[..., None]:
        def sized(*args: Any, **kwargs: Any) -> None:
            update(*args, **kwargs)
            with suppress(LookupError):
                nbytes = self._worker.transfer_incoming_log[-1]["total"]
                kwargs["cause"].startstops[-1]["nbytes"] = nbytes

        return sized

    def begin(self, key: Any) -> TaskThread:
        thread = getattr(current, "own", None)
        if thread is None or thread.closed:
            thread = current.own = TaskThread(self._loop_cpu, self._memory)
            self._threads.add(thread)
        sampler = self._sampler
        assert sampler
        if len(sys.modules) != self._modules:
            self._modules = len(sys.modules)
            with _patching:
                if _probes:
                    watch_locks(_patches)
        current.thread = thread
        thread.begin(key)
        sampler.running.add(thread)
        if sampler.parked:
            sampler.wake()
        return thread

    def end(self, thread: TaskThread) -> None:
        sampler = self._sampler
        assert sampler
        sampler.running.discard(thread)
        current.thread = None
        task = self._worker.state.tasks.get(thread.key)
        if task and task.state == "cancelled":
            self._tell_of_cancelled(thread)
        if task and not task.metadata and thread.may_pass():
            return
        cpu, core_wait, unseen = thread.end()
        sampler.finished_cpu += unseen
        loop = self._loop_cpu()
        loop_cpu, self._loop_counted = max(loop - self._loop_counted, 0.0), loop
        seen, native_cpu = _UNSEEN, 0.0 if sampler.works else math.nan
        scratch = site = math.nan
        shares = {}
        if thread.seen or not thread.trivial:
            step = task.prefix if task else ""
            seen = sampler.settle(thread, step, unseen, loop) or _UNSEEN
            shares = sampler.holds.shares(thread, step) | executor_shares(self._worker, task)
            native_cpu, thread.native_cpu = sampler.take_children_cpu() + thread.native_cpu, 0.0
            scratch, site = thread.take_scratch(), thread.take_site()
        if not self._alone:
            loop_cpu = native_cpu = scratch = math.nan
        # Dask walks through each message to weigh it, so the usual report is one flat value.
        metadata = task.metadata if task else {}
        metadata[NAME] = _pack(
            thread.start, cpu, core_wait, loop_cpu, native_cpu, scratch,
            seen.samples, seen.held, seen.watched, seen.asked, site,
        )  # fmt: skip
        if coordination := thread.extras.get("coordination"):
            thread.extras["coordination"] = coordination.report(thread.start)
        leases = thread.extras.pop("leases", {})
        if (leases or shares) and (lease := main_lease(leases, shares, thread.stop - thread.start)):
            thread.extras["lease"] = lease
        if thread.extras:
            if self._items.due(thread.extras.get("items", 0)):
                self._worker.log_event(NAME, {"description": {"item_s": self._items.read()}})
            metadata[EXTRAS], thread.extras = thread.extras, {}
        elif EXTRAS in metadata:  # of an earlier attempt
            del metadata[EXTRAS]


def _patch_process() -> None:
    parameters = list(inspect.signature(distributed.worker._run_task).parameters)
    if parameters[:4] != ["task", "data", "execution_state", "key"]:
        raise TypeError(f"distributed.worker._run_task now takes {parameters}")
    _patches.wrap(distributed.worker, "_run_task", _measuring)
    # A plugin's transition hook would be called several times for every task.
    for start in ("executing", "long-running"):
        _patches.wrap(WorkerState._TRANSITIONS_TABLE, (start, "released"), _telling_of_cancels)
    _patches.wrap(ShuffleRun, "add_partition", _weighing_shards)
    _patches.wrap(ShuffleRun, "get_output_partition", _noting_partition)
    watch_coordination(_patches)


def _measuring(run_task: Callable[..., Any]) -> Callable[..., Any]:
    def measured(task: Any, data: Any, state: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            probe = _probes[state["worker"]]
            thread = probe.begin(key)
        except Exception:  # the task then shows as not probed
            thread = None
        try:
            report = run_task(task, data, state, key, *args, **kwargs)
            if thread:
                describe_result(report, thread.extras)
            return report
        finally:
            if thread:
                try:
                    probe.end(thread)
                except Exception:
                    logger.debug("The dasklimits probe failed", exc_info=True)

    return measured


def _telling_of_cancels(release: Callable[..., Any]) -> Callable[..., Any]:
    def told(state: Any, task: Any, *args: Any, **kwargs: Any) -> Any:
        with suppress(Exception):  # an error here would close the worker
            for worker, probe in _probes.items():
                if worker.state is state:
                    probe.cancelled(task.key)
        return release(state, task, *args, **kwargs)

    return told


def _weighing_shards(add_partition: Callable[..., Any]) -> Callable[..., Any]:
    def weighed(*args: Any, **kwargs: Any) -> Any:
        noted = extras()

        def count(label: Any, value: float, unit: str) -> None:
            if label == "p2p-shards" and unit == "bytes":
                noted["shuffled"] = noted.get("shuffled", 0.0) + float(value)

        with context_meter.add_callback(count):
            return add_partition(*args, **kwargs)

    return weighed


def _noting_partition(get_output: Callable[..., Any]) -> Callable[..., Any]:
    def noted(self: Any, partition_id: Any, *args: Any, **kwargs: Any) -> Any:
        with suppress(TypeError, ValueError):
            many = isinstance(partition_id, tuple)
            extras()["partition"] = tuple(map(int, partition_id)) if many else int(partition_id)
        return get_output(self, partition_id, *args, **kwargs)

    return noted


def _describe(worker: Any, alone: bool) -> dict[str, Any]:
    affinity = getattr(os, "sched_getaffinity", None)
    return {
        "machine": machine(),
        "cores": len(affinity(0)) if affinity else os.cpu_count(),
        "quota": _cpu_quota(),
        "alone": alone,
        "sampled": Sampler.works,
        "spill_fraction": worker.memory_manager.memory_target_fraction or None,
    }


def _cpu_quota() -> float | None:
    """The container's limit in cores, under either version of cgroups."""
    words = read_text("/sys/fs/cgroup/cpu.max").split() or [
        read_text(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us") for name in ("quota", "period")
    ]
    return int(words[0]) / int(words[1]) if all(map(str.isdigit, words)) else None
