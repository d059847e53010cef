"""The client's part of a job: when it sends each graph, and which results that waits for."""

from dataclasses import dataclass

import numpy as np

from dasklimits.replay.durations import Costs
from dasklimits.replay.engine.clock import SWITCH_INTERVAL_S
from dasklimits.replay.intervals import covered
from dasklimits.replay.job import Client
from dasklimits.trace.model import Flags, Floats, Ints, Outcome, Trace

_LEAST_PAUSE_S = 0.001
_MOST_PAUSES = 1000
_QUICK_FETCH_S = 0.001
FETCH_TURNS = 1.4


@dataclass(frozen=True)
class Ties:
    """Per task. The columns of the same names in Nodes."""

    submission: Ints
    awaited_by: Ints
    any_order: Flags
    freed_by: Ints


def follow_client(trace: Trace, costs: Costs) -> tuple[Client, Ties]:
    """A graph that a task submitted counts with the client's graph before it."""
    tasks, graphs, waits = trace.tasks, trace.submissions, trace.waits
    own = np.flatnonzero(graphs.parent < 0)
    sent, received, ready = graphs.sent[own], graphs.received[own], graphs.ready[own]
    busy = np.cumsum(np.clip(graphs.busy[own], 0, np.maximum(np.diff(sent, prepend=0), 0)))
    # Graphs that arrive together are unpacked side by side: count each stretch of time once.
    unpacked = np.concatenate([[0], np.maximum.accumulate(ready)[:-1]])

    graph_after = np.searchsorted(np.maximum.accumulate(sent[:-1]), waits.began, side="right")
    pause = _pauses(trace, graph_after)
    places = graph_after[pause]

    def rows(of_graphs: Floats | Ints | Flags, of_pauses: Floats | int = 0) -> np.ndarray:
        return np.insert(of_graphs, places, of_pauses)

    sends = rows(np.ones(len(own), bool))
    row_of_graph = np.flatnonzero(sends)
    data = (tasks.outcome == Outcome.DATA) | (tasks.submission < 0)
    graph = np.maximum(np.searchsorted(own, tasks.submission, side="right") - 1, 0)
    submission = np.where(data, -1, row_of_graph[np.minimum(graph, len(own) - 2)])
    wanted = tasks.wanted & ~data & (graphs.parent[tasks.submission] < 0)

    if len(waits):
        awaited = (tasks.wait >= 0) & ~data
        awaited_by = (graph_after + np.cumsum(pause))[tasks.wait]
        any_order = waits.any_order[tasks.wait]
        had = np.maximum(tasks.reported, waits.began[tasks.wait])
    else:
        # All that is known is how many results there were when the client woke.
        woke = np.maximum.accumulate(np.minimum(graphs.woke[own], sent))
        awaited_by = np.searchsorted(woke, tasks.reported)
        awaited = any_order = wanted & (awaited_by < len(own))
        had = tasks.reported
    awaited_by = np.where(awaited, np.maximum(awaited_by, submission + 1), -1)
    had_by_row = np.zeros(len(sends))
    np.maximum.at(had_by_row, awaited_by[awaited], had[awaited])

    busy_until = np.clip(waits.busy[pause], np.append(0, busy)[places], busy[places])
    busy_s = np.maximum(np.diff(rows(busy, busy_until), prepend=0), 0)
    until = rows(sent, waits.began[pause])
    fetching = np.nan_to_num(graphs.fetching[own]) / np.maximum(graphs.busy[own], 1e-9)
    fetch_s = busy_s * np.minimum(rows(fetching, fetching[places]), 1)
    stalled_s = _behind_python_s(trace, costs, fetch_s, until - busy_s, until)
    taken = np.bincount(awaited_by[awaited & any_order], minlength=len(sends)) * ~sends
    batch_s = _per_batch_s(busy_s - stalled_s, taken)
    client = Client(
        sends=sends,
        busy_s=busy_s - stalled_s - batch_s,
        think_s=np.maximum(until - np.maximum.accumulate(had_by_row) - stalled_s - batch_s, 0),
        batch_s=batch_s,
        fetch_turns=FETCH_TURNS * (fetch_s > _QUICK_FETCH_S / 4),
        lag_s=rows(np.maximum(received - sent, 0)),
        unpack_s=rows(np.maximum(ready - np.maximum(received, unpacked), 0)),
        nbytes=rows(graphs.nbytes[own]),
    )
    freed_by = row_of_graph[np.minimum(np.searchsorted(ready, tasks.released), len(own) - 1)]
    freed_by = np.where(wanted | data, freed_by, -1)
    return client, Ties(submission, awaited_by, any_order & awaited, freed_by)


def _behind_python_s(
    trace: Trace, costs: Costs, fetch_s: Floats, begin: Floats, end: Floats
) -> Floats:
    """How much of each fetch was a worker's loop waiting for the GIL, which depends on the pool."""
    tasks, python = trace.tasks, np.flatnonzero(costs.gil_s > costs.work_s / 2)
    if not len(python) or not fetch_s.any():
        return np.zeros(len(fetch_s))
    share = costs.gil_s[python] / costs.work_s[python] / len(trace.workers)
    busy_s = covered(tasks.start[python], tasks.duration[python], begin, end, share)
    usual_s = FETCH_TURNS * SWITCH_INTERVAL_S * busy_s / np.maximum(end - begin, 1e-9)
    slower_s = np.maximum(fetch_s - _QUICK_FETCH_S, 0)
    # A far slower fetch was slow of itself.
    return np.where(slower_s < 4 * usual_s, slower_s, usual_s)


def _per_batch_s(busy_s: Floats, taken: Ints) -> Floats:
    """The part of each row that a client spends once for a batch of results, whatever its size."""
    fewest = taken[taken > 0].min(initial=taken.max() + 1)
    larger = taken > fewest
    if larger.sum() < 2:
        return np.zeros(len(taken))
    least_s = np.median(busy_s[taken == fewest])
    each_s = max(np.median((busy_s[larger] - least_s) / (taken[larger] - fewest)), 0)
    once_s = least_s - each_s * fewest
    return np.minimum(busy_s, once_s) * (taken > 0) * (once_s > _LEAST_PAUSE_S)


def _pauses(trace: Trace, graph_after: Ints) -> Flags:
    """The waits that follow another wait, after enough of the client's own time to matter."""
    ticks = trace.waits.busy // max(_LEAST_PAUSE_S, trace.wall_s / _MOST_PAUSES)
    return (np.diff(graph_after, prepend=-1) == 0) & (np.diff(ticks, prepend=0) > 0)
