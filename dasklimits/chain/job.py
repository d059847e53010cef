"""The chain as a Dask graph, and the client's part in running it."""

import pickle
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dask import annotate
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from dask.utils import key_split
from distributed import Client, Future, KilledWorker

from dasklimits.chain import steps
from dasklimits.chain.planning import Capacity, Plan, check_partitions, make_plan
from dasklimits.chain.query import Query
from dasklimits.chain.schema import read_schema
from dasklimits.chain.sources import Unseen, absolute, find_files
from dasklimits.chain.table import output_format
from dasklimits.errors import LimitsError
from dasklimits.files import PathLike, atomic_write, check_writable

STEPS = ("schema", "plan", "filter", "local-reduce", "shuffle", "final-reduce", "write")


@dataclass(frozen=True)
class Result:
    facts: dict[str, Any]  # counts alone, fit to be stored in a trace
    notes: tuple[str, ...]  # what the user should know of their files


class Chain:
    """The report chain, checked and ready on a pool, so that ``run`` is the job alone."""

    def __init__(
        self,
        client: Client,
        sources: Iterable[PathLike],
        out: PathLike,
        query: Query | None = None,
        partitions: int | None = None,
    ) -> None:
        self.client = client
        self.sources = [absolute(source) for source in sources]
        self.out = Path(out)
        self.query = query or Query()
        self.partitions = partitions
        self.extension = output_format(self.out)
        check_partitions(partitions)
        check_writable(out, keep=local_inputs(self.sources, [self.out]))
        self.capacity = prepare(client)

    def run(self) -> Result:
        """Two submissions, because the plan decides how many tasks the rest has."""
        graph = _Graph()
        schema = graph.add("schema", (), read_schema, self.sources, self.query)
        plan = graph.add("plan", (), make_plan, schema, self.capacity, self.partitions)
        planned = graph.submit(self.client, plan)
        layout: Plan = _result(planned)
        written = _result(graph.submit(self.client, graph.add_rest(plan, layout, self.extension)))
        with atomic_write(self.out) as scratch:
            scratch.write_bytes(written.data)
        return Result(_facts(layout, written), _notes(layout, written))


def prepare(client: Client) -> Capacity:
    """Have the pool import what the tasks need, and learn its size."""
    try:
        # By name, because a function of ours could not be unpickled where the import fails.
        on_workers(client, exec, f"import {__name__}", {})
        client.run_on_scheduler(exec, f"import {__name__}", {})
    except ImportError as error:
        raise LimitsError(
            f"The pool cannot run the chain: {error}. "
            "Install this version of dasklimits on its scheduler and its workers."
        ) from None
    workers = list(on_workers(client, _warm_worker).values())
    if not workers:
        raise LimitsError("The pool has no workers. Start one, then run this again.")
    limits = [memory // threads for threads, memory in workers if memory]
    return Capacity(sum(threads for threads, _ in workers), min(limits, default=0))


def on_workers(client: Client, function: Callable[..., Any], *inputs: Any) -> dict[str, Any]:
    """Each worker's answer. A worker that dies meanwhile is left out, as Dask leaves it out."""
    answers = client.run(function, *inputs, on_error="return")
    for answer in answers.values():
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise answer
    return {worker: a for worker, a in answers.items() if not isinstance(a, OSError)}


def local_inputs(sources: Iterable[PathLike], outputs: Iterable[Path | None]) -> list[str]:
    """The input files that one of ``outputs`` could replace. None, unless an output exists."""
    paths: list[str] = []
    if any(output and output.exists() for output in outputs):
        for source in sources:
            with suppress(LimitsError):  # perhaps only the workers can see it
                files, _ = find_files([absolute(source)])
                paths += [file.path for file in files if file.is_local]
    return paths


class _Graph:
    def __init__(self) -> None:
        self.token = uuid.uuid4().hex  # Dask would reuse the results of an earlier run's keys
        self.tasks: dict[Key, Task] = {}

    def add(
        self,
        step: str,
        index: tuple[int, ...],
        function: Callable[..., Any],
        *inputs: Any,
        spread: bool = False,
    ) -> TaskRef:
        """All but the last number of ``index`` go into the name, and so set the task's group."""
        name = "-".join(map(str, (step, self.token, *index[:-1])))
        key = (name, index[-1]) if index else name
        self.tasks[key] = Task(key, steps.attempt, function, *inputs, _data_producer=spread)
        return TaskRef(key)

    def add_rest(self, plan: TaskRef, layout: Plan, extension: str) -> TaskRef:
        partials = []
        for p in range(len(layout.partitions)):
            # A data producer is a root task on any pool, and goes to the least busy worker. Any
            # other task would go to the one worker that holds the plan.
            rows = self.add("filter", (p,), steps.filter_rows, plan, p, spread=True)
            partials.append(
                self.add("local-reduce", (p,), steps.local_reduce, rows, layout.reducers)
            )
        merged = []
        for r in range(layout.reducers):
            # A group for each reducer. One large group with few inputs would count as root tasks,
            # which leave their input's worker and so move whole partial tables.
            parts = [
                self.add("shuffle", (r, p), steps.shuffle, partial, r)
                for p, partial in enumerate(partials)
            ]
            merged.append(self._add_merges(r, parts, layout.fan_in))
        return self.add("write", (), steps.write, plan, extension, *merged)

    def submit(self, client: Client, wanted: TaskRef) -> Future:
        tasks, self.tasks = self.tasks, {}
        with annotate(priority=_priority):
            return client.get(tasks, wanted.key, sync=False)

    def _add_merges(
        self, reducer: int, parts: list[TaskRef], fan_in: int, level: int = 0
    ) -> TaskRef:
        """A tree, so that partial tables are merged and freed while later ones are being made."""
        merged = [
            self.add("final-reduce", (reducer, level, at), steps.final_reduce, *parts[at:][:fan_in])
            for at in range(0, len(parts), fan_in)
        ]
        if len(merged) == 1:
            return merged[0]
        return self._add_merges(reducer, merged, fan_in, level + 1)


def _priority(key: Key) -> int:
    """Dask's own order finishes one reducer before the next, which keeps every partial table."""
    return int(key_split(key) in ("shuffle", "final-reduce"))


def _result(future: Future) -> Any:
    try:
        result = future.result()
    except (KilledWorker, MemoryError):
        raise LimitsError(
            "Workers kept failing on one task of the chain, most likely for lack of memory. "
            "Give them more, or ask for more --partitions."
        ) from None
    if isinstance(result, Unseen) and _is_here(result.path):
        raise LimitsError(
            f"The workers cannot see {result.path}. Put the data in a folder that has the same "
            "path on every worker, or give a URL that they can read."
        )
    if isinstance(result, LimitsError):
        raise result
    return result


def _is_here(source: str) -> bool:
    if "://" in source and not source.startswith("file://"):
        return False
    try:
        return bool(find_files([source])[0])
    except LimitsError:
        return False


def _facts(layout: Plan, written: steps.Part[Any]) -> dict[str, Any]:
    """The schema step's rows are files, and the plan's are partitions."""
    files = layout.schema.files
    counts = written.counts.copy()
    counts["schema", "rows_in"] = counts["schema", "rows_out"] = len(files)
    counts["schema", "bytes_in"] = sum(file.described_bytes for file in files)
    counts["schema", "bytes_out"] = len(pickle.dumps(layout.schema))
    counts["plan", "rows_out"] = len(layout.partitions)
    counts["plan", "bytes_out"] = len(pickle.dumps(layout))
    flow = []
    for before, step in zip(("", *STEPS), STEPS, strict=False):
        reads_files = step in ("schema", "filter")
        entry: dict[str, Any] = {"step": step}
        for measure in ("rows", "bytes"):
            source = (step, f"{measure}_in") if reads_files else (before, f"{measure}_out")
            entry[f"{measure}_in"] = counts[source]
            entry[f"{measure}_out"] = counts[step, f"{measure}_out"]
        flow.append(entry)
    return {
        "rows": counts["filter", "rows_in"],
        "skipped_rows": sum(file.skipped_rows for file in files),
        "input_bytes": sum(file.location.size for file in files if file.length),
        "partitions": len(layout.partitions),
        "reducers": layout.reducers,
        "shuffled_records": counts["shuffle", "rows_out"],
        "flow": flow,
    }


def _notes(layout: Plan, written: steps.Part[Any]) -> tuple[str, ...]:
    notes = [*layout.schema.notes, *written.notes]
    files = layout.schema.files
    largest = max(files, key=lambda file: file.rows)
    if not largest.splits and 2 * largest.rows > sum(file.rows for file in files):
        notes.append(
            f"{largest.location} cannot be split, so one task reads all of it. "
            "Plain UTF-8 CSV, Parquet or several files are read in parallel."
        )
    return tuple(notes)


def _warm_worker(dask_worker: Any) -> tuple[int, int]:
    import pyarrow

    pyarrow.array([0]).to_numpy()  # Arrow imports pandas on its first use
    return dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit or 0
