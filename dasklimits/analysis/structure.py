"""Which steps stream and which block, the stages that follow, and the bytes between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dasklimits.analysis.results import Edge, Stage
from dasklimits.trace.model import Ints, Outcome, Tasks, Trace


@dataclass(frozen=True)
class Structure:
    blocking: Sequence[bool]  # per step
    stage: Sequence[int]
    edges: tuple[Edge, ...]
    stages: tuple[Stage, ...]


def structure(trace: Trace, place: Ints, count: int) -> Structure:
    """``place`` numbers each task's step from 0 to ``count`` in the order of flow; data is -1."""
    edges = _edges(trace, place, count)
    blocking = [False] * count
    stage = [1] * count
    for edge in edges:
        blocking[edge.target] |= edge.wide
        if edge.source < edge.target:
            stage[edge.target] = max(stage[edge.target], stage[edge.source] + edge.wide)
    for step in np.unique(place[~np.isnan(trace.tasks.shard) & (place >= 0)]):
        blocking[step] = True
    members: dict[int, list[int]] = {}
    for step, number in enumerate(stage):
        members.setdefault(number, []).append(step)
    bytes_in = dict.fromkeys(members, 0)
    for edge in edges:
        if stage[edge.source] < stage[edge.target]:
            bytes_in[stage[edge.target]] += edge.nbytes
    stages = tuple(Stage(n, tuple(members[n]), bytes_in[n]) for n in sorted(members))
    return Structure(blocking, stage, edges, stages)


def _edges(trace: Trace, place: Ints, count: int) -> tuple[Edge, ...]:
    """An edge is wide where a task gathers several partitions, or several are each dealt out.

    One result that every task reads, such as a plan, is no partition: its edge is narrow.
    """
    tasks = trace.tasks
    sources, users = _dependencies(tasks, place)
    pairs, pair = np.unique(place[users] * count + place[sources], return_inverse=True)
    total = np.bincount(pair, minlength=len(pairs))

    def distinct(rows: Ints) -> tuple[Ints, Ints]:
        return np.divmod(np.unique(pair * len(tasks) + rows), max(len(tasks), 1))

    readers = np.bincount(distinct(users)[0], minlength=len(pairs))
    of_pair, read = distinct(sources)
    partitions = np.bincount(of_pair, minlength=len(pairs))
    wide = (readers < total) | ((partitions < total) & (partitions > 1))
    weights = np.maximum(np.nan_to_num(tasks.shuffled[read]), tasks.nbytes[read])
    nbytes = np.bincount(of_pair, np.maximum(weights, 0), minlength=len(pairs))

    barriers = np.array([step.barrier for step in trace.steps], dtype=bool)
    wide[pair[barriers[tasks.step[sources]]]] = False  # the edge into it is the shuffle
    return tuple(
        Edge(int(code % count), int(code // count), bool(is_wide), int(size))
        for code, is_wide, size in zip(pairs, wide, nbytes, strict=True)
    )


def _dependencies(tasks: Tasks, place: Ints) -> tuple[Ints, Ints]:
    """The edges between tasks, without those that join one attempt of a key to the next."""
    sources = tasks.inputs
    users = np.repeat(np.arange(len(tasks)), np.diff(tasks.input_start))
    keep = (place[sources] >= 0) & (place[users] >= 0) & (tasks.outcome[sources] == Outcome.DONE)
    again = np.flatnonzero(keep & (tasks.repeat[users] > 0))
    keep[again] = tasks.key[sources[again]] != tasks.key[users[again]]
    return sources[keep], users[keep]
