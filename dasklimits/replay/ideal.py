"""The schedule on unlimited threads with no overhead. It does not depend on the recorded pool."""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasklimits.replay.job import Job, Nodes
from dasklimits.trace.model import Floats, Ints


@dataclass(frozen=True)
class Ideal:
    """The arrays are per node."""

    start: Floats
    stop: Floats
    alone_s: Floats  # while it is the only task that runs
    span_s: float
    path: Ints  # the nodes of the critical path, first to last
    peak: int  # the most tasks that run at once


@dataclass(frozen=True)
class Overlap:
    """How many of some intervals are open, between each of their ends and the next."""

    lengths: Floats
    counts: Ints
    opens: Ints  # per interval, into lengths and counts
    closes: Ints

    def totals(self, rates: Floats) -> Floats:
        """The running sum of ``rates`` over time, to be read at ``opens`` and ``closes``."""
        return np.concatenate([[0.0], np.cumsum(rates * self.lengths)])


def overlap(start: Floats, stop: Floats) -> Overlap:
    times, places = np.unique(np.concatenate([start, stop]), return_inverse=True)
    opens, closes = places[: len(start)], places[len(start) :]
    change = np.bincount(opens, minlength=len(times)) - np.bincount(closes, minlength=len(times))
    return Overlap(np.diff(times), np.cumsum(change)[:-1], opens, closes)


def ideal_schedule(job: Job) -> Ideal:
    """Start every task as soon as its inputs exist and the client has sent it."""
    work = np.where(job.nodes.submission >= 0, job.nodes.work_s, 0.0)
    start, done, gates, end_s = _earliest(job, work + job.nodes.away_s)
    stop = start + work
    running = overlap(start, stop)
    alone = running.totals((running.counts == 1).astype(float))
    last = gates[-1]
    if done.max(initial=0) > end_s:
        last, end_s = int(done.argmax()), float(done.max())
    return Ideal(
        start=start,
        stop=stop,
        alone_s=np.minimum(alone[running.closes] - alone[running.opens], work),
        span_s=end_s,
        path=_path(job.nodes, start, done, gates, last),
        peak=int(running.counts.max(initial=0)),
    )


def _earliest(job: Job, work: Floats) -> tuple[Floats, Floats, list[int], float]:
    """Also, for each client row, the last result that held it up; and when the job ends."""
    nodes, client = job.nodes, job.client
    rounds = _rounds(nodes)
    order = np.argsort(rounds, kind="stable")
    bounds = np.searchsorted(rounds[order], np.arange(len(client) + 1)).tolist()
    start, stop = np.zeros(len(nodes)), np.zeros(len(nodes))
    starts, stops, works, queue = map(_items, (start, stop, work, order))
    # What the client passes on is there by the time that it sends. Such an edge binds nothing.
    binding = np.where(job.passed_on, nodes.users, nodes.inputs)
    first, inputs, submission, awaited_by, any_order, among = map(
        _items,
        (
            nodes.input_start,
            binding,
            nodes.submission,
            nodes.awaited_by,
            nodes.any_order,
            nodes.among,
        ),
    )
    turns: defaultdict[int, list[int]] = defaultdict(list)  # by row: the set of each
    for node in np.flatnonzero(nodes.any_order).tolist():
        turns[awaited_by[node]].append(among[node])
    untaken: defaultdict[int, list[tuple[float, int]]] = defaultdict(list)  # by set
    had = (0.0, -1)
    latest = [had] * len(client)  # of the results that a row names
    arrived: list[float] = []
    gates: list[int] = []
    sent, gate = 0.0, -1
    main = (sent, gate, had)  # after the last row that was not apart
    columns = (client.busy_s, client.think_s, client.lag_s + client.unpack_s, client.apart)
    for row, (busy, think, way, apart) in enumerate(
        zip(*(column.tolist() for column in columns), strict=True)
    ):
        if not apart:
            sent, gate, had = main
        for number in turns.get(row, ()):
            if untaken[number]:
                had = max(had, heapq.heappop(untaken[number]))
        woke, result = had = max(had, latest[row])
        sent, gate = (woke + think, result) if woke + think > sent + busy else (sent + busy, gate)
        if not apart:
            main = (sent, gate, had)
        arrived.append(sent + way)
        gates.append(gate)
        for node in queue[bounds[row] : bounds[row + 1]]:
            begin = arrived[submission[node]]
            for other in inputs[first[node] : first[node + 1]]:
                if stops[other] > begin:
                    begin = stops[other]
            starts[node] = begin
            stops[node] = begin + works[node]
            if any_order[node]:
                heapq.heappush(untaken[among[node]], (stops[node], node))
            elif (by := awaited_by[node]) >= 0:
                latest[by] = max(latest[by], (stops[node], node))
    return start, stop, gates, sent


def _items(column: NDArray[Any]) -> Any:
    """A view that plain Python indexes as fast as a list, without a list's memory."""
    return np.ascontiguousarray(column).data


def _rounds(nodes: Nodes) -> Ints:
    """Each node's submission, or the latest one among all that it depends on."""
    rounds, users = nodes.submission.copy(), nodes.users
    if (rounds[nodes.inputs] > rounds[users]).any():
        latest = _items(rounds)
        for source, user in zip(nodes.inputs.tolist(), users.tolist(), strict=True):
            if latest[source] > latest[user] >= 0:
                latest[user] = latest[source]
    return rounds


def _path(nodes: Nodes, start: Floats, stop: Floats, gates: list[int], node: int) -> Ints:
    users = nodes.users
    binding = np.flatnonzero(
        (stop[nodes.inputs] == start[users]) & (nodes.submission[nodes.inputs] >= 0)
    )
    before = np.array(gates)[nodes.submission]
    before[users[binding]] = nodes.inputs[binding]
    previous, submission = before.tolist(), nodes.submission.tolist()
    path = []
    while node >= 0 and submission[node] >= 0:
        path.append(node)
        node = previous[node]
    return np.array(path[::-1], dtype=np.int64)
