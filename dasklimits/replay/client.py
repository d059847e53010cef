"""The client's part of a job: when it sends each graph, and which results that waits for."""

from dataclasses import dataclass

import numpy as np

from dasklimits.replay.job import Client
from dasklimits.trace.model import Flags, Floats, Ints, Outcome, Trace

_LEAST_PAUSE_S = 0.001
_MOST_PAUSES = 1000


@dataclass(frozen=True)
class Ties:
    """Per task. The columns of the same names in Nodes."""

    submission: Ints
    awaited_by: Ints
    any_order: Flags
    freed_by: Ints


def follow_client(trace: Trace) -> tuple[Client, Ties]:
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
    client = Client(
        sends=sends,
        busy_s=np.maximum(np.diff(rows(busy, busy_until), prepend=0), 0),
        think_s=np.maximum(rows(sent, waits.began[pause]) - np.maximum.accumulate(had_by_row), 0),
        lag_s=rows(np.maximum(received - sent, 0)),
        unpack_s=rows(np.maximum(ready - np.maximum(received, unpacked), 0)),
        nbytes=rows(graphs.nbytes[own]),
    )
    freed_by = row_of_graph[np.minimum(np.searchsorted(ready, tasks.released), len(own) - 1)]
    freed_by = np.where(wanted | data, freed_by, -1)
    return client, Ties(submission, awaited_by, any_order & awaited, freed_by)


def _pauses(trace: Trace, graph_after: Ints) -> Flags:
    """The waits that follow another wait, after enough of the client's own time to matter."""
    ticks = trace.waits.busy // max(_LEAST_PAUSE_S, trace.wall_s / _MOST_PAUSES)
    return (np.diff(graph_after, prepend=-1) == 0) & (np.diff(ticks, prepend=0) > 0)
