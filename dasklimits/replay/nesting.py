"""Tasks that launch tasks: cut each parent where it waits, so that its wait is not work."""

import dataclasses
import graphlib
import heapq
from typing import NamedTuple

import numpy as np

from dasklimits.errors import LimitsError
from dasklimits.replay.job import RESULT_SIZES, Nodes
from dasklimits.trace.intervals import groups_of
from dasklimits.trace.model import Flags, Floats, Ints, Trace

ASKING_S = np.array([0.003, 0.006])
_WAKING_S = 0.005  # from a result to the end of the wait for it; or a piece's way to a worker
_CLOCKS_S = 0.001


class _Leg(NamedTuple):
    """A parent's way to a graph of its own, or to its end."""

    before_s: float  # of its own time, before it waits
    awaited: list[int]
    start: float
    after_s: float
    lag_s: float  # the part of that in which its graph was on the way, and it had gone on
    overlaps: bool  # with children that it has yet to wait for
    launched: Ints


def cut_parents(trace: Trace, nodes: Nodes) -> Nodes:
    """A parent becomes a piece before each graph of its own, and a last piece after them all.

    What it does while its children run takes none of the pool's threads.
    """
    tasks, submissions = trace.tasks, trace.submissions
    parent_of = np.where(tasks.submission >= 0, submissions.parent[tasks.submission], -1)
    if (parent_of < 0).all():
        return nodes

    source, aside = list(range(len(nodes))), [False] * len(nodes)
    start, held = nodes.recorded_start.tolist(), nodes.recorded_s.tolist()
    inputs = {row: set(part.tolist()) for row, part in enumerate(_input_lists(nodes))}
    launched_by: dict[int, int] = {}
    first_piece: dict[int, int] = {}

    def add_piece(parent: int, begin: float, length: float, threadless: bool) -> int:
        piece = len(source)
        source.append(parent)
        start.append(begin)
        held.append(length)
        aside.append(threadless)
        inputs[piece], inputs[parent] = inputs[parent], {piece}
        return piece

    for parent, children in groups_of(parent_of):
        first, *legs, last = _legs(trace, parent, children)
        piece = first_piece[parent] = add_piece(parent, first.start, first.after_s, False)
        launched_by.update(dict.fromkeys(first.launched.tolist(), piece))
        # One that never rejoins between its rounds waits for no thread. CPU work stays a task.
        stays_out = tasks.seceded[parent] >= tasks.woke[parent] - first.start - first.after_s
        stays_out &= tasks.cpu[parent] < (tasks.duration[parent] - tasks.blocked[parent]) / 2
        for leg in (*legs, last):
            if leg.before_s > _CLOCKS_S:
                add_piece(parent, leg.start, leg.before_s, True)
            inputs[parent].update(leg.awaited)
            if leg is not last:
                threadless = leg.overlaps or leg.after_s < 2 * _WAKING_S or stays_out
                length = leg.after_s - (leg.lag_s if threadless else _WAKING_S)
                piece = add_piece(parent, leg.start, length, threadless)
                if leg.lag_s > 0:
                    went_on, piece = piece, add_piece(parent, leg.start, leg.lag_s, True)
                    inputs[parent] = {went_on}
                launched_by.update(dict.fromkeys(leg.launched.tolist(), piece))
        start[parent], held[parent] = last.start, last.after_s
    starts, lengths = np.array(start), np.array(held)
    holding = np.append(~trace.launching, np.zeros(len(source) - len(nodes), bool))
    holding[list(first_piece.values())] = True
    _drop_rejoining(trace, np.array(source), holding, starts, lengths)
    for child, piece in launched_by.items():
        inputs[first_piece.get(child, child)].add(piece)

    try:
        order = np.array(list(graphlib.TopologicalSorter(inputs).static_order()))
    except graphlib.CycleError:
        raise LimitsError("The trace holds a task that launched itself. Record again.") from None
    position = np.argsort(order)
    edges = np.array([(i, user) for user, own in inputs.items() for i in sorted(own)]).T
    cut = nodes.rebuilt(np.array(source)[order], position[edges[0]], position[edges[1]])

    # The pieces share the parent's CPU time by their length, and the rest of each is idle.
    threadless = np.array(aside)[order]
    length = lengths[order] * ~threadless
    is_piece, is_last = np.isin(cut.row, list(first_piece)), order < len(nodes)
    total = np.maximum(np.bincount(cut.row, length)[cut.row], cut.gil_s + cut.cpu_s + 1e-12)
    share = np.where(is_piece, length / total, 1.0)
    gil_s, cpu_s = cut.gil_s * share, cut.cpu_s * share
    return dataclasses.replace(
        cut,
        recorded_start=starts[order],
        recorded_s=length,
        idle_s=np.where(is_piece, np.maximum(length - gil_s - cpu_s, 0), cut.idle_s),
        gil_s=gil_s,
        cpu_s=cpu_s,
        lock=np.where(is_piece, -1, cut.lock),
        locked_s=np.where(is_piece, 0.0, cut.locked_s),
        **{name: getattr(cut, name) * is_last for name in RESULT_SIZES},
        awaited_by=np.where(is_last, cut.awaited_by, -1),
        any_order=cut.any_order & is_last,
    ).set_aside(threadless, lengths[order])


def _drop_rejoining(trace: Trace, row: Ints, holding: Flags, start: Floats, length: Floats) -> None:
    """Take out of each last piece the time that its parent waited to get a thread back.

    That is for traces that did not measure it.
    ``holding`` marks the tasks and pieces that are known to have held a thread.
    """
    stop = start + length
    for worker, own in groups_of(trace.tasks.worker[row]):
        threads, others = trace.workers[worker].threads, own[holding[own] & (length[own] > 0)]
        starts, stops = np.sort(start[others]), np.sort(stop[others])
        last = own[(own == row[own]) & ~holding[own] & np.isnan(trace.tasks.rejoining[row[own]])]
        free = [0.0] * threads  # of the parents that rejoined earlier
        for piece in last[np.argsort(stop[last])]:
            # The parent asks just after its results, perhaps between two of the worker's tasks.
            asked = start[piece] + ASKING_S
            ended = np.searchsorted(stops, asked)
            full = (np.searchsorted(starts, asked) - ended >= threads) & (asked < stop[piece])
            if full.any():
                start[piece] = stops[ended[full][0]]
            start[piece] = min(max(start[piece], heapq.heapreplace(free, stop[piece])), stop[piece])
            length[piece] = stop[piece] - start[piece]


def _input_lists(nodes: Nodes) -> list[Ints]:
    return np.split(nodes.inputs, nodes.input_start[1:-1])


def _legs(trace: Trace, parent: int, children: Ints) -> list[_Leg]:
    """A parent that wakes has waited for the children that it named, or else all that had ended.

    If its waits were not seen, it wakes for each graph that came after all of them had ended.
    """
    tasks, graphs = trace.tasks, trace.submissions
    numbers, places = np.unique(tasks.submission[children], return_inverse=True)
    launched = [children[own] for _, own in groups_of(places)]
    begin, duration = tasks.start[parent], tasks.duration[parent]
    sent = np.clip(np.append(graphs.sent[numbers], np.inf), begin, begin + duration)
    seen, rejoining_s = tasks.woke[parent] >= 0, np.nan_to_num(tasks.rejoining[parent])
    if seen:
        woke, busy = np.append(graphs.woke[numbers], tasks.woke[parent]), graphs.busy[numbers]
        busy = np.append(busy, duration - tasks.blocked[parent] - busy.sum())
    else:
        ended = np.maximum.accumulate([tasks.reported[own].max() for own in launched])
        woke = np.concatenate([[0], np.where(sent[1:-1] > ended[:-1], sent[1:-1], 0), [np.inf]])
        busy = np.zeros(len(sent))

    named, now = np.isfinite(tasks.collected[children]).any(), begin
    legs: list[_Leg] = []
    pending: list[tuple[float, int]] = []
    for until, waking, own_s, own in zip(sent, woke, busy, [*launched, children[:0]], strict=True):
        awaited = []
        while pending and pending[0][0] <= waking + _CLOCKS_S:
            awaited.append(heapq.heappop(pending)[1])
        if awaited or not legs or not len(own):
            had = tasks.reported[awaited].max(initial=max(now, waking - _WAKING_S) if seen else now)
            start = min(had if legs else now, until)
        else:
            start = until - max(own_s, 0)
        after_s = until - start
        lag_s = max(after_s - own_s, 0) if seen and pending else 0.0
        before_s = own_s - after_s
        # Time that ends just after the children do was a wait of a kind that is not seen.
        if -_WAKING_S < now + before_s - tasks.reported[awaited].max(initial=-1) < before_s / 10:
            before_s = 0.0
        legs.append(_Leg(before_s, awaited, start, after_s, lag_s, bool(pending), own))
        now = until
        for child in own.tolist():
            had = np.fmin(tasks.collected[child], woke[-1]) if named else 0.0
            if child < parent:
                heapq.heappush(pending, (max(had, tasks.reported[child]), child))
    kept = max(1 - rejoining_s / max(sum(leg.after_s for leg in legs[1:]), 1e-9), 0)
    return legs[:1] + [
        leg._replace(after_s=leg.after_s * kept, lag_s=leg.lag_s * kept) for leg in legs[1:]
    ]
