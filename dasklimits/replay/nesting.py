"""Tasks that launch tasks: cut each parent where it waits, so that its wait is not work."""

import dataclasses
import graphlib
import heapq

import numpy as np

from dasklimits.errors import LimitsError
from dasklimits.replay.intervals import groups_of
from dasklimits.replay.job import RESULT_SIZES, Nodes
from dasklimits.trace.model import Flags, Floats, Ints, Trace

ASKING_S = np.array([0.003, 0.006])


def cut_parents(trace: Trace, nodes: Nodes) -> Nodes:
    """A parent becomes a piece before each round of its children, and a last piece after them."""
    tasks, submissions = trace.tasks, trace.submissions
    parent_of = np.where(tasks.submission >= 0, submissions.parent[tasks.submission], -1)
    if (parent_of < 0).all():
        return nodes

    source = list(range(len(nodes)))
    start, held = nodes.recorded_start.tolist(), nodes.recorded_s.tolist()
    inputs = {row: set(part.tolist()) for row, part in enumerate(_input_lists(nodes))}
    launched_by: dict[int, int] = {}
    first_piece: dict[int, int] = {}
    for parent, children in groups_of(parent_of):
        now, end = start[parent], start[parent] + held[parent]
        for members in _rounds(trace, children):
            piece = len(source)
            first_piece.setdefault(parent, piece)
            sent = min(max(submissions.sent[tasks.submission[members]].min(), now), end)
            source.append(parent)
            start.append(now)
            held.append(sent - now)
            launched_by.update(dict.fromkeys(members.tolist(), piece))
            awaited = members[members < parent]
            inputs[piece], inputs[parent] = inputs[parent], {piece, *awaited.tolist()}
            now = min(tasks.reported[awaited].max(initial=sent), end)
        start[parent], held[parent] = now, end - now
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
    length = lengths[order]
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
    )


def _drop_rejoining(trace: Trace, row: Ints, holding: Flags, start: Floats, length: Floats) -> None:
    """Take out of each last piece the time that its parent waited to get a thread back.

    ``holding`` marks the tasks and pieces that are known to have held a thread.
    """
    stop = start + length
    for worker, own in groups_of(trace.tasks.worker[row]):
        threads, others = trace.workers[worker].threads, own[holding[own] & (length[own] > 0)]
        starts, stops = np.sort(start[others]), np.sort(stop[others])
        last = own[(own == row[own]) & ~holding[own]]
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


def _rounds(trace: Trace, children: Ints) -> list[Ints]:
    """A new round begins with a submission that came after all earlier children had ended."""
    children = children[np.argsort(trace.tasks.submission[children], kind="stable")]
    sent = trace.submissions.sent[trace.tasks.submission[children]]
    ended = np.maximum.accumulate(trace.tasks.reported[children])
    return np.split(children, np.flatnonzero(sent[1:] > ended[:-1]) + 1)
