"""From what the scheduler sent to a Trace. This runs on the client, or off the scheduler's loop."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from dasklimits.recorder.attempts import (
    Columns,
    fill_trivial,
    link_repeats,
    place_in_time,
    settle_withdrawn,
)
from dasklimits.recorder.notes import notes
from dasklimits.recorder.remote import layout
from dasklimits.recorder.strands import Sequel
from dasklimits.recorder.waiters import Wait
from dasklimits.recorder.waits import (
    STRAND_COLUMNS,
    follow_task_waits,
    match_collected,
    match_sequels,
    match_waits,
)
from dasklimits.trace import model
from dasklimits.trace.model import Ints, Outcome, Trace

Chunks = Sequence[dict[str, Any]]


class Stretch(NamedTuple):
    """A client's time from one graph to the next, as in the columns of Submissions."""

    busy: float = 0.0
    fetching: float = 0.0
    prefetching: float = 0.0
    stalling: float = 0.0
    cpu: float = np.nan
    core_wait: float = np.nan


@dataclass(frozen=True)
class Window:
    """A recording's bounds, its client's last stretch, and its client's waits."""

    start: float
    end: float
    woke: float
    last: Stretch
    waits: Sequence[Wait] = ()
    singly: bool = False  # the client asked for batches of results, and got one at a time
    sequels: Sequence[Sequel] = ()
    offset: float = 0.0  # from the clock of the waits to that of the rest
    machine: str | None = None  # the client's
    has_scheduler: bool | None = None  # in the client's process

    def shifted(self, offset: float) -> "Window":
        start, end, woke = self.start + offset, self.end + offset, self.woke + offset
        return replace(self, start=start, end=end, woke=woke, offset=offset)


def build(
    chunks: Chunks,
    header: dict[str, Any],
    window: Window | None = None,
    problems: Iterable[str] = (),
    facts: dict[str, Any] | None = None,
    count_unfinished: bool = False,
) -> Trace:
    """Without a window, the trace runs from the first graph to the last activity."""
    graphs = _table(chunks, "submissions")
    graphs = _rows(graphs, np.argsort(graphs["number"]))
    tasks = _task_columns(chunks)
    # The recorder waits a moment for the last reports. A job that outlasts that ends on time.
    in_time = tasks["reported"] <= (window.end if window and header["unfinished"] else np.inf)
    if count_unfinished and header["unfinished"]:
        count = header["unfinished"] + (~in_time & (tasks["outcome"] != layout.WITHDRAWN)).sum()
        problems = [*problems, f"The recording ended with {count:,} of its tasks unfinished."]
    window = window or _active_window(graphs, header)
    start = min(window.start, graphs["received"].min(initial=np.inf))
    events = (tasks["reported"][in_time], graphs["ready"])
    end = max(window.end, *(times.max(initial=start) for times in events))
    wall_s = float(end - start)

    def clock(times: Any) -> Any:
        return np.clip(times - start, 0, wall_s)

    ran = tasks["outcome"] != Outcome.DATA
    tasks["submission"][ran] = np.searchsorted(graphs["number"], tasks["submission"][ran])
    # The scheduler sends nothing to a worker until the whole graph is in place.
    ready = np.append(graphs["ready"], -np.inf)[tasks["submission"]]
    tasks["assigned"] = np.minimum(np.maximum(tasks["assigned"], ready), tasks["reported"])
    attempts = settle_withdrawn(tasks, _table(chunks, "cancellations"), header["workers"], end)
    attempts &= in_time
    for name in ("assigned", "reported"):
        tasks[name] = np.maximum(tasks[name], start)
    place_in_time(tasks)
    for name in ("assigned", "start", "reported"):
        tasks[name] = clock(tasks[name])
    failed = ran & (tasks["outcome"] != Outcome.DONE)
    released = np.where(tasks["released"] <= end, clock(tasks["released"]), np.inf)
    tasks["released"] = np.where(failed, tasks["reported"], released)

    parents, broadcasts = _table(chunks, "parents"), _table(chunks, "broadcasts")
    follow_task_waits(tasks, _table(chunks, "task_waits"), graphs, parents, start)
    match_collected(tasks, _table(chunks, "got"), attempts)
    tasks, new_row = _keep(tasks, attempts, _table(chunks, "inputs")["row"])
    transfers = _table(chunks, "transfers")
    transfers["start"] = clock(transfers["start"])
    first_graph = graphs["received"].min(initial=end)
    workers, new_worker = _present(header["workers"], tasks, first_graph, end)
    tasks["worker"] = new_worker[tasks["worker"]]
    for name in ("source", "target"):
        transfers[name] = new_worker[transfers[name]]
    if "probed earlier" in header["flags"]:
        _forget_idle_cpu(tasks)
    used, tasks["step"] = np.unique(tasks["step"], return_inverse=True)
    steps = _list(chunks, "steps")
    waits, tasks["wait"] = match_waits(window.waits, tasks, start - window.offset, wall_s)
    match_sequels(window.sequels, tasks, graphs, window.offset, start)
    pool = _workers(workers, first_graph, header["active"], clock)
    hosts = {found.get("machine", ""): w.host for found, w in zip(workers, pool, strict=True)}

    return Trace(
        wall_s=wall_s,
        tasks=model.Tasks(**{f.name: tasks[f.name] for f in fields(model.Tasks)}),
        submissions=_submissions(graphs, parents, broadcasts, new_row, window, clock, wall_s),
        waits=waits,
        transfers=model.Transfers(**transfers),
        cancellations=_cancellations(_table(chunks, "given_up"), graphs, new_row, used, clock),
        steps=tuple(model.Step(*steps[number]) for number in used),
        workers=pool,
        restrictions=tuple(
            _restriction(workers, *entry) for entry in _list(chunks, "restrictions")
        ),
        locks=tuple(
            model.Lock(max(1, abs(n)), n < 0, n == layout.BY_PROCESS, sqlite)
            for n, sqlite in _list(chunks, "locks")
        ),
        settings=_settings(header["settings"], workers, start),
        dask_version=header["dask_version"],
        other_work_s=header["other_work_s"],
        client_host=hosts.get(window.machine),
        client_has_scheduler=window.has_scheduler,
        problems=(*problems, *header["problems"], *_restarts(header)),
        notes=tuple(notes(header["flags"], workers, tasks, window.singly)),
        facts=facts or {},
    )


def build_empty(window: Window, problems: Iterable[str]) -> Trace:
    """The trace of a job that never connected to a pool."""
    header = {
        "active": window.end,
        "unfinished": 0,
        "workers": (),
        "settings": {"steal_due": None},
        "dask_version": version("distributed"),
        "other_work_s": 0.0,
        "problems": (),
        "flags": (),
    }
    return build((), header, window, problems)


def _table(chunks: Chunks, name: str) -> Columns:
    dtype = np.dtype([(column, f"<{code}") for column, code in layout.columns(name)])
    rows = np.frombuffer(b"".join(chunk.get(name, b"") for chunk in chunks), dtype)
    return {
        column: rows[column].astype(np.float64 if code in "fd" else np.int64)
        for column, code in layout.columns(name)
    }


def _list(chunks: Chunks, name: str) -> list[Any]:
    return [entry for chunk in chunks for entry in chunk.get(name, ())]


def _rows(table: Columns, which: Any) -> Columns:
    return {name: column[which] for name, column in table.items()}


def _active_window(graphs: Columns, header: dict[str, Any]) -> Window:
    end = header["now" if header["unfinished"] else "active"]
    start = (graphs["sent"] - graphs["busy"])[0] if len(graphs["sent"]) else end
    return Window(start, end, end, Stretch())


def _task_columns(chunks: Chunks) -> Columns:
    tasks = _table(chunks, "tasks") | _table(chunks, "probed")
    keys = b"".join(chunk.get("keys", b"") for chunk in chunks).decode().split("\n")[:-1]
    tasks["key"] = np.array(keys, dtype=object)
    fill_trivial(tasks)
    for name in ("wanted", "few_inputs", "data_producer"):
        tasks[name] = (tasks["flags"] & getattr(layout, name.upper())) > 0
    nothing = np.where(np.isnan(tasks["cpu"]), np.nan, 0.0)
    defaults: dict[str, dict[str, Any]] = {
        "releases": {"time": np.inf},
        "shuffles": {"shard": np.nan, "shuffled": nothing},
        "collections": {"items": nothing},
        "coordination": dict.fromkeys(("seceded", "rejoining", "takes"), nothing)
        | {"since": 0.0, "wait_count": 0, "got_count": 0},
        "faults": {"faults": 0.0, "kernel_cpu": 0.0},
        "opaque": {"wire_bytes": np.nan},
        "sends": {"packing": np.nan, "wire_bytes": np.nan},
        "replications": {"replicas": 1.0},
        "leases": {"lock": -1} | dict.fromkeys(("lock_wait", "lock_held", "lock_retry"), nothing),
    }
    for table, columns in defaults.items():
        sparse = _table(chunks, table)
        for name, default in columns.items():
            tasks.setdefault(name, np.full(len(keys), default))
            tasks[name][sparse["row"]] = sparse[name]
    tasks["released"] = tasks.pop("time")
    return tasks


def _keep(tasks: Columns, attempts: Any, inputs: Ints) -> tuple[Columns, Ints]:
    """The rows that are attempts, with their inputs, and each old row's new number."""
    new_row = np.where(attempts, np.cumsum(attempts) - 1, -1)
    inputs = new_row[inputs[np.repeat(attempts, tasks["input_count"])]]
    tasks = tasks if attempts.all() else _rows(tasks, attempts)
    known = np.flatnonzero(tasks["awaited"] >= 0)
    tasks["awaited"][known] = new_row[tasks["awaited"][known].astype(np.int64)]
    tasks["repeat"], previous = link_repeats(tasks)
    again = previous >= 0
    tasks["inputs"] = np.insert(inputs, np.cumsum(tasks["input_count"])[again], previous[again])
    tasks["input_start"] = np.append(0, np.cumsum(tasks["input_count"] + again))
    return tasks, new_row


def _present(
    workers: Sequence[Any], tasks: Columns, first_graph: float, end: float
) -> tuple[list[Any], Ints]:
    """The workers that were there for the job, and each old worker's new number."""
    used = set(np.unique(tasks["worker"]).tolist())
    numbers = [
        number
        for number, worker in enumerate(workers)
        if number in used
        or ((worker["left"] or np.inf) > first_graph and (worker["joined"] or -np.inf) < end)
    ]
    new_worker = np.full(len(workers) + 1, -1)
    new_worker[numbers] = np.arange(len(numbers))
    return [workers[number] for number in numbers], new_worker


def _forget_idle_cpu(tasks: Columns) -> None:
    """A worker's first row would hold its loop's CPU since some earlier job."""
    probed = np.flatnonzero(~np.isnan(tasks["worker_cpu"]))
    tasks["worker_cpu"][probed[np.unique(tasks["worker"][probed], return_index=True)[1]]] = np.nan


def _submissions(
    graphs: Columns,
    parents: Columns,
    broadcasts: Columns,
    new_row: Ints,
    window: Window,
    clock: Any,
    wall_s: float,
) -> model.Submissions:
    parent = np.full(len(graphs["number"]) + 1, -1)
    known = np.isin(parents["number"], graphs["number"])
    launched = np.searchsorted(graphs["number"], parents["number"][known])
    parent[launched] = new_row[parents["row"][known]]
    received = np.append(clock(graphs["received"]), wall_s)
    sent = np.minimum(np.append(clock(graphs["sent"]), wall_s), received)

    def part(name: str, most: Any) -> Any:
        return np.clip(np.append(graphs[name], getattr(window.last, name)), 0, most)

    busy = part("busy", sent)
    cpu = part("cpu", busy)
    own = np.flatnonzero(parent < 0)
    after = own[np.searchsorted(np.maximum.accumulate(sent[own]), clock(broadcasts["start"]))]
    follows, *times = (np.append(graphs[name], np.nan) for name in STRAND_COLUMNS)
    return model.Submissions(
        sent=sent,
        received=received,
        ready=np.append(clock(graphs["ready"]), wall_s),
        woke=np.minimum(clock(np.append(graphs["woke"], window.woke)), sent),
        busy=busy,
        fetching=part("fetching", busy),
        prefetching=part("prefetching", sent),
        stalling=part("stalling", busy),
        broadcasting=np.minimum(np.bincount(after, broadcasts["duration"], len(sent)), busy),
        cpu=cpu,
        core_wait=part("core_wait", busy - cpu),
        nbytes=np.append(graphs["nbytes"], 0),
        parent=parent,
        **dict(zip(STRAND_COLUMNS, (follows, *np.clip(times, 0, sent)), strict=True)),
    )


def _cancellations(
    given_up: Columns, graphs: Columns, new_row: Ints, steps: Ints, clock: Any
) -> model.Cancellations:
    known = np.isin(given_up["step"], steps) & np.isin(given_up["submission"], graphs["number"])
    given_up = _rows(given_up, known)
    return model.Cancellations(
        time=clock(given_up["time"]),
        step=np.searchsorted(steps, given_up["step"]),
        submission=np.searchsorted(graphs["number"], given_up["submission"]),
        task=np.append(new_row, -1)[given_up["row"]],
    )


def _workers(
    workers: Sequence[Any], first_graph: float, last_activity: float, clock: Any
) -> tuple[model.Worker, ...]:
    """One that came before the first graph, or left after the last task, was there throughout."""
    machines = {w["host"]: w["machine"] for w in workers if "machine" in w}
    hosts: dict[str, int] = {}
    return tuple(
        model.Worker(
            name=w["name"],
            threads=w["threads"],
            host=hosts.setdefault(w.get("machine", machines.get(w["host"], w["host"])), len(hosts)),
            cores=w.get("cores"),
            quota=w.get("quota"),
            item_s=w.get("item_s"),
            memory_limit=int(w["memory_limit"]),
            resources=dict(w["resources"]),
            joined=float(clock(w["joined"])) if (w["joined"] or -np.inf) > first_graph else 0.0,
            left=float(clock(w["left"])) if (w["left"] or np.inf) < last_activity else None,
        )
        for w in workers
    )


def _restriction(workers: Any, places: Any, loose: bool, resources: Any) -> model.Restriction:
    allowed = tuple(
        number
        for number, worker in enumerate(workers)
        if not {worker["address"], worker["name"], worker["host"]}.isdisjoint(places)
    )
    return model.Restriction(allowed if places else None, loose, dict(resources))


def _settings(settings: dict[str, Any], workers: Sequence[Any], start: float) -> model.Settings:
    settings = dict(settings)
    due = settings.pop("steal_due")
    phase = None if due is None else float((due - start) % settings["steal_interval_s"])
    for worker in workers:
        settings["spill_fraction"] = worker.get("spill_fraction", settings["spill_fraction"])
    return model.Settings(steal_phase_s=phase, **settings)


def _restarts(header: dict[str, Any]) -> list[str]:
    return ["The pool was restarted during the recording."] * ("restarted" in header["flags"])
