"""Tasks that give up their thread, wait for a future, or share the work in a queue."""

import numpy as np

from dasklimits.replay.durations import Costs
from dasklimits.replay.job import Job, Nodes, Pool
from dasklimits.trace.intervals import groups_of
from dasklimits.trace.model import Flags, Floats, Trace

_UNEVEN = 4  # times as many takes as another task of the step


def take_waits(trace: Trace, costs: Costs) -> None:
    """What a task spent without a thread becomes ``away_s``. Waits for the pool are taken out."""
    tasks, own = trace.tasks, ~trace.launching
    there_s = tasks.reported[np.nan_to_num(tasks.awaited).astype(np.int64)] - tasks.start
    awaiting_s = np.where(_awaits(trace), np.clip(there_s, 0, np.nan_to_num(tasks.blocked)), 0)
    # Waits for a core or the GIL are out already, and fell on all of a task's parts alike.
    kept = np.minimum(costs.work_s / np.fmax(tasks.duration, 1e-9), 1) * own
    dropped_s = (np.nan_to_num(tasks.rejoining) + awaiting_s) * kept
    costs.idle_s = np.maximum(costs.idle_s - dropped_s, 0)
    costs.away_s = np.clip((np.nan_to_num(tasks.seceded) - awaiting_s) * kept, 0, costs.idle_s)
    costs.idle_s -= costs.away_s
    for _, rows in groups_of(np.where(_consumers(trace), tasks.step, -1)):
        work_s = costs.idle_s[rows] + costs.gil_s[rows] + costs.cpu_s[rows] + costs.away_s[rows]
        costs.drawn[rows] = 1 - work_s.min() / max(work_s.mean(), 1e-9)
        for column in (costs.idle_s, costs.gil_s, costs.cpu_s, costs.away_s):
            column[rows] = column[rows].mean()


def portions(job: Job, pool: Pool) -> Floats:
    """Per node, the factor on its time: the consumers that get a thread first empty a queue."""
    nodes, factors = job.nodes, np.ones(len(job.nodes))
    drawing = (nodes.drawn > 0) & (nodes.away_s == 0)
    if not drawing.any():
        return factors
    user = nodes.submission // (len(job.client) // job.copies)
    for _, rows in groups_of(np.where(drawing, nodes.step * job.copies + user, -1)):
        at_once = min(len(rows), max(pool.size // job.copies, 1))
        rows = rows[np.lexsort((nodes.rank[rows], nodes.submission[rows]))]
        first = np.arange(len(rows)) < at_once
        factors[rows] += nodes.drawn[rows] * (first * len(rows) / at_once - 1)
    return factors


def with_awaited(trace: Trace, nodes: Nodes) -> Nodes:
    """A task follows the future that it waited for.

    The scheduler did not know of that, so an empty node between them hides where the result is.
    """
    waiting = np.flatnonzero(_awaits(trace))
    awaited = trace.tasks.awaited[waiting].astype(np.int64)
    ran = trace.tasks.submission[awaited] >= 0
    if not ran.any():
        return nodes
    last = np.zeros(len(trace.tasks), np.int64)
    last[nodes.row] = np.arange(len(nodes))
    sources, users = last[awaited[ran]], last[waiting[ran]]
    relayed = np.unique(sources)
    copies = 1 + np.isin(np.arange(len(nodes)), relayed)
    place = np.cumsum(copies) - copies
    joined = nodes.rebuilt(
        np.repeat(np.arange(len(nodes)), copies),
        np.concatenate([place[nodes.inputs], place[relayed], place[sources] + 1]),
        np.concatenate([place[nodes.users], place[relayed] + 1, place[users]]),
    )
    return joined.set_aside(np.isin(np.arange(len(joined)), place[relayed] + 1), 0.0)


def unexplained_s(trace: Trace) -> Floats:
    """Per task, its waits for others that the replay keeps as they were."""
    explained = _awaits(trace) | _consumers(trace) | trace.launching
    return np.nan_to_num(trace.tasks.blocked) * ~explained


def _awaits(trace: Trace) -> Flags:
    return (trace.tasks.awaited >= 0) & ~trace.launching


def _consumers(trace: Trace) -> Flags:
    """Those that ran first emptied the queue. With a thread each they would share it evenly."""
    takes, found = trace.tasks.takes, np.zeros(len(trace.tasks), bool)
    for _, rows in groups_of(np.where((takes > 0) & ~trace.launching, trace.tasks.step, -1)):
        found[rows] = takes[rows].max() >= _UNEVEN * takes[rows].min()
    return found
