"""One recording on the scheduler: it turns the transitions of its own tasks into rows."""

import math
import time
from array import array
from typing import Any

import distributed

from . import layout
from .layout import DATA, NOT_PROBED, PACK, WITHDRAWN
from .pool import Pool
from .store import CHUNK_BYTES, CHUNK_TASKS, Store, lines

_pack_task, _pack_release = PACK["tasks"], PACK["releases"]
_NO_PRIORITY = (0, 0, 0)
_BARRIER = "shuffle-barrier-"
_FINE = 2**40  # workers of an imaginary pool, on which a shard's place is its fraction
_MOST_WITHDRAWN = 100_000


class Log:
    """``marks`` holds, for each key that the recording knows and the scheduler still has:

    - while it is unfinished, a tuple that grows: its submission; once it is ready, its shape; once
      it is on a worker, since when, which worker, and the rows of its inputs;
    - the row of its result, or ``~submission`` if it has none.

    It never holds a TaskState.
    """

    def __init__(self, scheduler: Any, client: str, descriptions: dict[str, Any]) -> None:
        self.client, self._scheduler_id = client, scheduler.id
        self.pool = Pool(scheduler, descriptions)
        self.store = Store()
        self.marks: dict[Any, Any] = {}
        self.opened = self.active = time.perf_counter()
        self.started = time.time()
        self.withdrew = -math.inf  # when a task was last taken back from a worker
        self.open = True
        self.limits: dict[str, int] = {}
        self.next_check = 0  # the number of rows at which limits are next checked
        self.rows = self.edges = self.submissions = self.given_up = self.unfinished = 0
        self.arrived = 0  # graphs of the watched client that are on the scheduler
        self.other_work_s = self.other_work_while_active_s = 0.0
        self.problems: list[str] = []
        self.flags: set[str] = set()
        self._wall_to_clock = self.opened - self.started
        self._group_limits = (
            getattr(scheduler, "rootish_tg_threshold", 5),
            getattr(scheduler, "rootish_tg_dependencies_threshold", 5),
        )
        self._submission_of = array("i")
        self._groups: dict[str, int] = {}
        self._shapes: dict[str, tuple[int, int, int, int]] = {}
        self._launched: dict[Any, list[int]] = {}
        self._withdrawn: dict[str, int] = {}

    def header(self) -> dict[str, Any]:
        self.pool.read_resources()
        return {
            "scheduler": self._scheduler_id,
            "now": time.perf_counter(),
            "active": self.active,
            "opened": self.opened,
            "arrived": self.arrived,
            "unfinished": self.unfinished,
            "other_work_s": self.other_work_s,
            "workers": tuple(self.pool.workers),
            "settings": self.pool.settings,
            "problems": tuple(self.problems),
            "flags": tuple(self.flags),
            "dask_version": distributed.__version__,
        }

    def limit_reached(self) -> str | None:
        """One task can add many rows and edges, so this stops a little short."""
        counts = {"tasks": self.rows, "edges": self.edges, "submissions": self.submissions}
        counts["cancellations"] = self.given_up
        for name, most in self.limits.items():
            if counts.get(name, 0) > 0.99 * most:
                return f"The recording stopped at its limit of {most:,} {name}."
        return None

    def close(self) -> None:
        self.open = False
        self.store.close()
        self.pool.read_resources()
        self.pool.states = {}
        self.marks, self._groups, self._shapes, self._launched, self._withdrawn = {}, {}, {}, {}, {}
        self._submission_of = array("i")

    def write(self, table: str, *values: Any) -> None:
        rows = self.store.tables[table]
        rows += PACK[table](*values)
        if len(rows) > CHUNK_BYTES:
            self.store.seal()

    # Submissions

    def receive(self, parent: Any) -> int:
        self.unfinished += 1
        self.submissions += 1
        if parent is not None:
            self._launched.setdefault(parent, []).append(self.submissions - 1)
        return self.submissions - 1

    def submitted(
        self, number: int, received: float, nbytes: int, watched: tuple[float, ...] | None
    ) -> None:
        self.unfinished -= 1
        self.arrived += watched is not None
        self.active = time.perf_counter()
        sent, *times = watched or (received, received, 0.0, 0.0, 0.0, 0.0, math.nan, math.nan)
        self.write("submissions", number, sent, received, self.active, *times, nbytes)

    def regroup(self) -> None:
        """A new graph may have added to any group."""
        self._shapes.clear()

    # Transitions

    def claim(self, key: Any, mark: tuple[int]) -> None:
        self.unfinished += type(self.marks.get(key)) is not tuple
        self.marks[key] = mark

    def disown(self, key: Any) -> None:
        self.unfinished -= type(self.marks.pop(key, None)) is tuple

    def rerun(self, key: Any, mark: Any) -> None:
        """The pool itself wants the task again, for the submission that first asked for it."""
        if type(mark) is not tuple:
            submission = ~mark if mark < 0 else self._submission_of[mark]
            if submission < 0:
                self.disown(key)
            else:
                self.claim(key, (submission,))

    def ready(self, task: Any, mark: tuple[Any, ...]) -> None:
        self.marks[task.key] = (mark[0], self._shape(task))

    def assign(self, task: Any, mark: tuple[Any, ...]) -> None:
        marks, inputs = self.marks, array("i")
        for source in task.dependencies:
            row = marks.get(source.key)
            inputs.append(row if type(row) is int and row >= 0 else self._data(source))
        shape = mark[1] if len(mark) > 1 else self._shape(task)
        worker = self.pool.numbers[task.processing_on.address]
        marks[task.key] = (mark[0], shape, time.perf_counter(), worker, inputs)

    def stolen(self, key: Any, thief: str) -> None:
        mark = self.marks.get(key)
        if type(mark) is tuple and len(mark) > 2:
            self.marks[key] = (*mark[:2], time.perf_counter(), self.pool.numbers[thief], mark[4])

    def abandon(self, key: Any, mark: tuple[Any, ...]) -> None:
        self.unfinished -= 1
        self.marks[key] = ~mark[0]

    def give_up(self, task: Any, mark: tuple[Any, ...], row: int) -> None:
        """Note a task that could have run, if it was released because nobody wants it any more."""
        if not (task.who_wants or task.waiters):
            self.given_up += 1
            self.write("given_up", row, mark[0], mark[1][0], time.perf_counter())

    def withdraw(self, task: Any, mark: tuple[Any, ...]) -> None:
        if len(self._withdrawn) >= _MOST_WITHDRAWN:
            self._withdrawn.clear()
        self._withdrawn[str(task.key)] = self.rows
        self.give_up(task, mark, self.rows)
        self.finish(task, mark, WITHDRAWN, {}, NOT_PROBED, 0.0)
        self.withdrew = self.active

    def cancelled(self, address: str, key: str, ident: int, duration: float) -> None:
        """A worker says that a task had started when it was withdrawn, and has run this long."""
        if (row := self._withdrawn.get(key)) is not None:
            thread = self.pool.thread(self.pool.numbers[address], ident)
            self.write("cancellations", row, thread, duration)

    def write_of_result(self, table: str, key: Any, *values: Any) -> None:
        row = self.marks.get(key)
        if type(row) is int and row >= 0:
            self.write(table, row, *values)

    def release(self, row: int) -> None:
        self.store.tables["releases"] += _pack_release(row, time.perf_counter())

    def finish(
        self,
        task: Any,
        mark: tuple[Any, ...],
        outcome: int,
        report: dict[str, Any],
        probed: bytes,
        scheduler_cpu: float,
    ) -> None:
        submission, (step, group, group_size, flags), assigned, worker, inputs = mark
        self.active = now = time.perf_counter()
        self.other_work_while_active_s = self.other_work_s
        worker = self.pool.numbers.get(report.get("worker", ""), worker)
        spans = report.get("startstops", ())
        if len(spans) == 1 and spans[0]["action"] == "compute":
            start, stop = spans[0]["start"], spans[0]["stop"]
            costs: Any = (0.0, 0.0, 0.0)
        else:
            start, stop, *costs = self._read_spans(spans, worker)
        if task.who_wants:
            flags |= layout.WANTED
        if getattr(task.run_spec, "data_producer", False):
            flags |= layout.DATA_PRODUCER
        if task.actor:
            self.flags.add("actors")
        restricted = (
            task.worker_restrictions or task.host_restrictions or task.resource_restrictions
        )
        ident = report.get("thread")
        priority = task.priority or _NO_PRIORITY
        row = _pack_task(
            outcome, flags, step, group, group_size, submission, worker,
            self.pool.thread(worker, ident) if ident else 0,
            self._restriction(task) if restricted else -1,
            len(inputs), max(report.get("nbytes") or 0, 0),
            assigned, start + self._wall_to_clock, now, stop - start,
            -priority[0], priority[1], priority[2], *costs, scheduler_cpu,
        )  # fmt: skip
        if self._launched:
            for number in self._launched.pop(task.key, ()):
                self.write("parents", number, self.rows)
        self.unfinished -= 1
        self._append(task.key, submission, row, probed, inputs)
        if outcome:
            self.marks[task.key] = ~submission

    def running(self) -> dict[str, bytes]:
        """A last chunk for a snapshot: the tasks that workers said were running, as far as now."""
        now, rows = time.perf_counter(), []
        for state in self.pool.states.values() if self.unfinished else ():
            for thread, (task, ran) in enumerate(state.executing.items()):
                mark = self.marks.get(task.key)
                if type(mark) is tuple and len(mark) > 2:
                    submission, (step, group, group_size, flags), assigned, worker, inputs = mark
                    ran += max(0.0, time.time() - state.last_seen)
                    row = _pack_task(
                        layout.LOST, flags, step, group, group_size, submission, worker, thread,
                        -1, len(inputs), 0, assigned, now - ran, now, ran,
                        *_NO_PRIORITY, 0, 0, 0, 0,
                    )  # fmt: skip
                    rows.append((lines([task.key]), row, NOT_PROBED, inputs.tobytes()))
        tables = ("keys", "tasks", "probed", "inputs")
        return dict(zip(tables, map(b"".join, zip(*rows, strict=True)), strict=False))

    # Rows

    def _append(self, key: Any, submission: int, row: bytes, measured: bytes, inputs: Any) -> None:
        tables, keys = self.store.tables, self.store.keys
        keys.append(key)
        tables["tasks"] += row
        tables["probed"] += measured
        if inputs:
            tables["inputs"] += inputs
            self.edges += len(inputs)
        self._submission_of.append(submission)
        self.marks[key] = self.rows
        self.rows += 1
        if len(keys) >= CHUNK_TASKS or (inputs and len(tables["inputs"]) > CHUNK_BYTES):
            self.store.seal()

    def _data(self, task: Any) -> int:
        """A row for an input that this recording did not compute."""
        self.disown(task.key)
        holders = [self.pool.numbers[worker.address] for worker in task.who_has or ()]
        present = len(self.pool.states) if holders[1:] else 0
        step, group, group_size, _ = self._shape(task)
        row = _pack_task(
            DATA, layout.WANTED if task.who_wants else 0, step, group, group_size, -1,
            -1 if len(holders) == present else min(holders), 0, -1, 0, max(task.nbytes, 0),
            -math.inf, -math.inf, -math.inf, 0, *_NO_PRIORITY, 0, 0, 0, 0,
        )  # fmt: skip
        self._append(task.key, -1, row, NOT_PROBED, ())
        return self.rows - 1

    def _shape(self, task: Any) -> tuple[int, int, int, int]:
        """The task's step and group, and what Scheduler.is_rootish reads of that group."""
        group = task.group
        shape = self._shapes.get(group.name)
        if shape is None:
            name, known = task.prefix.name, task.prefix.duration_average
            barrier = type(task.key) is str and task.key.startswith(_BARRIER)
            few = (
                len(group.dependencies) < self._group_limits[0]
                and sum(map(len, group.dependencies)) < self._group_limits[1]
            )
            shape = self._shapes[group.name] = (
                self.store.number("steps", name, (name, known if known >= 0 else None, barrier)),
                self._groups.setdefault(group.name, len(self._groups)),
                len(group),
                layout.FEW_INPUTS if few else 0,
            )
        return shape

    def _read_spans(self, spans: Any, worker: int) -> tuple[float, ...]:
        """A worker that runs a key again also repeats the spans of its earlier attempts."""
        runs = [i for i, span in enumerate(spans) if span["action"] == "compute"]
        start, stop = (spans[runs[-1]][end] for end in ("start", "stop")) if runs else (0.0, 0.0)
        costs = {"transfer": 0.0, "disk-read": 0.0, "disk-write": 0.0}
        for span in spans[runs[-2] + 1 if runs[1:] else 0 :]:
            duration = max(0.0, span["stop"] - span["start"])
            if span["action"] in costs:
                costs[span["action"]] += duration
            if "nbytes" in span:
                source = self.pool.numbers.get(span["source"], -1)
                began = span["start"] + self._wall_to_clock
                self.store.tables["transfers"] += PACK["transfers"](
                    began, duration, span["nbytes"], source, worker
                )
        return (start, stop, *costs.values())

    def write_extras(self, task: Any, extras: dict[str, Any]) -> None:
        """For the row that comes next."""
        tables = self.store.tables
        if "lease" in extras:
            name, leases, *times = extras["lease"]
            lock = self.store.number("locks", name, (leases, name.startswith(layout.SQLITE)))
            tables["leases"] += PACK["leases"](self.rows, lock, *times)
        if "items" in extras:
            tables["collections"] += PACK["collections"](self.rows, extras["items"])
        if "faults" in extras:
            tables["faults"] += PACK["faults"](self.rows, *extras["faults"])
        if "opaque" in extras:
            tables["opaque"] += PACK["opaque"](self.rows, extras["opaque"])
        if "coordination" in extras:
            *amounts, waits, got = extras["coordination"]
            counts = (len(waits) // 16, len(got) // 16)
            tables["coordination"] += PACK["coordination"](self.rows, *amounts, *counts)
            tables["task_waits"] += waits
            tables["got"] += got
        shard = _shard(task, extras["partition"]) if "partition" in extras else math.nan
        if shard >= 0 or "shuffled" in extras:
            tables["shuffles"] += PACK["shuffles"](self.rows, shard, extras.get("shuffled", 0.0))

    def _restriction(self, task: Any) -> int:
        workers = (task.annotations or {}).get(
            "shuffle_original_restrictions", task.worker_restrictions
        )
        places = tuple(sorted(map(str, {*(workers or ()), *(task.host_restrictions or ())})))
        needs = (task.resource_restrictions or {}).items()
        resources = tuple(sorted((str(name), float(amount)) for name, amount in needs))
        if not places and not resources:
            return -1
        entry = (places, bool(task.loose_restrictions), resources)
        return self.store.number("restrictions", entry, entry)


def compute_spans(report: dict[str, Any]) -> list[dict[str, Any]]:
    return [span for span in report.get("startstops", ()) if span["action"] == "compute"]


def _shard(task: Any, partition: Any) -> float:
    """Rounded up a hair, so that ``floor(shard * workers)`` is exactly Dask's choice."""
    for source in task.dependencies:
        if spec := getattr(source.run_spec, "spec", None):
            return (spec.pick_worker(partition, range(_FINE)) + 1) / _FINE
    return math.nan
