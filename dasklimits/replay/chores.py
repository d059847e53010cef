"""What Dask's loops had to do in a recording, counted and weighed."""

import numpy as np

from dasklimits.replay.engine.data import BULK_KEYS, BULK_SHARE
from dasklimits.trace.intervals import groups_of
from dasklimits.trace.model import Floats, Ints, Trace

# The least spacing of batches, fixed in Dask's source.
TO_WORKER_S = 0.005
TO_SCHEDULER_S = 0.002

# From a regression of each loop's CPU time on these counts, over jobs and pools of many shapes.
WORKER = {
    "task": 0.18,
    "input": 0.05,
    "batch_to_worker": 0.5,
    "batch_to_scheduler": 0.1,
    "fetch": 0.87,
    "fetch_key": 0.39,
    "graph": 0.34,
    "gather": 0.92,
    "shard": 1.5,
    "worker_second": 28.0,
}
# What only some tasks cost a worker's loop. Unlike batches and rest, it is the same on any pool.
PARTICULAR = {"computed_ms": 0.25, "shuffle_output": 1.0, "launch": 1.2, "secession": 0.4}
COOLING_MS = 3  # after a task has computed for so long, the loop's caches are cold
SCHEDULER = {
    "task": 0.05,
    "input": 0.02,
    "batch_to_worker": 0.12,
    "batch_to_scheduler": 0.28,
    "fetch": 0.08,
    "graph": 0.73,
    "gather": 0.35,
}
RESTING_SCHEDULER = {"second": 28.0, "worker_second": 7.0}


def weigh(trace: Trace, rows: Ints, fetched_keys: Ints) -> list[Floats]:
    """By each table above, the chores that fell between each of these rows and the one before."""
    counts = _count(trace, rows, fetched_keys)
    return [
        np.sum([weight * counts[name] for name, weight in table.items()], axis=0)
        for table in (WORKER, PARTICULAR, SCHEDULER, RESTING_SCHEDULER)
    ]


def _count(trace: Trace, rows: Ints, fetched_keys: Ints) -> dict[str, Floats]:
    tasks = trace.tasks
    worker, reported = tasks.worker[rows], tasks.reported[rows]
    elapsed = np.diff(reported, prepend=0)
    own_elapsed, sent = np.zeros((2, len(rows)))
    for _, own in groups_of(worker):
        own_elapsed[own] = np.diff(reported[own], prepend=0)
        own = own[np.argsort(tasks.assigned[rows[own]])]
        sent[own] = np.diff(tasks.assigned[rows[own]] // TO_WORKER_S, prepend=-1) > 0
    heard = (np.diff(worker, prepend=-1) != 0) | (elapsed > TO_SCHEDULER_S / 2)
    fetched = fetched_keys[rows] * min(len(trace.transfers), 1.0)
    in_bulk = np.maximum(fetched - BULK_KEYS * (len(trace.workers) - 1), 0)
    evenly = np.full(len(rows), 1 / len(rows))
    return {
        "task": np.ones(len(rows)),
        "input": np.diff(tasks.input_start)[rows] * 1.0,
        "batch_to_worker": sent,
        "batch_to_scheduler": heard * 1.0,
        "fetch": fetched * len(trace.transfers) / max(fetched.sum(), 1),
        "fetch_key": fetched - (1 - BULK_SHARE) * in_bulk,
        "shard": (tasks.shuffled[rows] > 0) * 1.0 * len(trace.workers),
        "graph": evenly * (len(trace.submissions) - 1),
        "gather": evenly * _gathers(trace),
        "computed_ms": np.minimum(np.nan_to_num(tasks.cpu[rows]) * 1000, COOLING_MS),
        "shuffle_output": (tasks.shard[rows] >= 0) * 1.0,
        "launch": evenly * (trace.submissions.parent >= 0).sum(),
        "secession": (tasks.seceded[rows] > 0) * 1.0,
        "second": elapsed,
        "worker_second": own_elapsed,
    }


def _gathers(trace: Trace) -> int:
    """How often the client asked a worker for results."""
    tasks, graphs = trace.tasks, trace.submissions
    graph_after = np.searchsorted(np.maximum.accumulate(graphs.sent[:-1]), trace.waits.began)
    fetches = (graphs.fetching != 0) | (graphs.prefetching > 0)
    fetched = np.append(fetches[graph_after], False)[tasks.wait]
    wait = np.where(fetched, tasks.wait, np.nan) if len(trace.waits) else tasks.prompts
    asked = wait * len(trace.workers) + tasks.worker
    return len(np.unique(asked[np.isfinite(asked)]))
