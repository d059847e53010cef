"""Why a task leaves the rest of a pool with nothing to do, as far as the graph alone can tell."""

from dataclasses import dataclass

import numpy as np

from dasklimits.analysis.results import Cause
from dasklimits.replay.ideal import Ideal
from dasklimits.replay.job import Job, Nodes
from dasklimits.trace.model import Flags, Floats, Ints

SHAPES = (Cause.FEW_PARTITIONS, Cause.SKEW, Cause.SERIAL_STEP, Cause.DEPENDENCIES)
_OUTLIER = 2  # times the step's median task
_JITTER_S = 0.005
_CHAIN = 3  # tasks of one step in a row
_CHAIN_OF_STEPS = 6  # steps of one task in a row
_MANY_ROUNDS = 10
_FEW_ROUNDS = 3


@dataclass(frozen=True)
class Shapes:
    shape: Ints  # per node, into SHAPES
    tasks: Ints  # per step
    median_s: Floats  # per step

    def of(self, cause: Cause) -> Flags:
        return self.shape == SHAPES.index(cause)


def classify(job: Job, ideal: Ideal) -> Shapes:
    nodes, steps = job.nodes, len(job.steps.name)
    ran = (nodes.submission >= 0) & ~nodes.aside
    work = ideal.stop - ideal.start
    tasks = np.bincount(nodes.step[ran], minlength=steps)
    ordered = np.append(work[ran][np.lexsort((work[ran], nodes.step[ran]))], 0.0)
    median = ordered[np.cumsum(tasks) - tasks + np.maximum(tasks - 1, 0) // 2]
    mostly_alone = np.bincount(nodes.step[ideal.alone_s > work / 2], minlength=steps)
    serial = (tasks == 1) | (2 * mostly_alone > tasks)
    outlier = work > np.maximum(_OUTLIER * median, median + _JITTER_S)[nodes.step]
    shape = np.select(
        [_chained(nodes, ideal, tasks), serial[nodes.step], outlier],
        [SHAPES.index(cause) for cause in (Cause.DEPENDENCIES, Cause.SERIAL_STEP, Cause.SKEW)],
        SHAPES.index(Cause.FEW_PARTITIONS),
    )
    return Shapes(shape, tasks, median)


def _chained(nodes: Nodes, ideal: Ideal, tasks: Ints) -> Flags:
    """Tasks that wait for their like. A step that gathers a wide step in each round does not."""
    follows = np.zeros(len(nodes), dtype=bool)
    alike = (nodes.step[nodes.inputs] == nodes.step[nodes.users]) & (
        nodes.submission[nodes.inputs] >= 0
    )
    follows[nodes.users[alike]] = True
    steps = (tasks >= _CHAIN) & (
        2 * np.bincount(nodes.step[follows], minlength=len(tasks)) >= tasks
    )

    path = ideal.path
    size, work = tasks[nodes.step[path]], (ideal.stop - ideal.start)[path]
    before = np.full(len(nodes), -1)
    before[path[1:]] = path[:-1]
    fed = np.zeros(len(nodes), dtype=bool)
    fed[nodes.users[before[nodes.users] == nodes.inputs]] = True
    previous = np.roll(size, 1)
    run = np.cumsum(~(fed[path] & (size <= 2 * previous) & (previous <= 2 * size)))
    codes, repeats = np.unique(run * len(tasks) + nodes.step[path], return_counts=True)
    steps[codes[repeats >= _CHAIN] % max(len(tasks), 1)] = True

    chained = steps[nodes.step]
    single = size == 1
    long_run = np.bincount(run, single)[run] >= _CHAIN_OF_STEPS
    chained[path[single & long_run & (3 * work < np.bincount(run, work)[run])]] = True
    return chained


def loop_rows(job: Job, threads: int) -> Flags:
    """The client's rows that only repeat an earlier round of submitting and waiting.

    A few rounds that each fill the pool are no such loop: what limits them lies within a round.
    """
    nodes, steps = job.nodes, max(len(job.steps.name), 1)
    round_of = np.cumsum(np.diff(job.awaited, prepend=0) > 0)
    looped = np.zeros(round_of[-1] + 1, dtype=bool)
    if len(looped) >= _FEW_ROUNDS:
        ran = np.flatnonzero(nodes.submission >= 0)
        node_round = round_of[nodes.submission[ran]]
        heaviest = np.full(len(looped), steps)
        by_work = np.argsort(nodes.work_s[ran], kind="stable")
        heaviest[node_round[by_work]] = nodes.step[ran[by_work]]
        _, first, kind, repeats = np.unique(
            heaviest, return_index=True, return_inverse=True, return_counts=True
        )
        narrow = np.bincount(node_round, minlength=len(looped)) <= 2 * threads
        looped = (heaviest < steps) & (repeats[kind] >= np.where(narrow, _FEW_ROUNDS, _MANY_ROUNDS))
        looped[first] = False
    return np.append(looped[round_of[:-1]], False)
