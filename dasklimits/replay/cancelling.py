"""Tasks that the client gave up. Another pool starts more or fewer of them, and some may win."""

from dataclasses import replace

import numpy as np

from dasklimits.replay.engine.clock import GOLDEN
from dasklimits.replay.job import DURATIONS, Job, Nodes, Unstarted
from dasklimits.trace.intervals import groups_of
from dasklimits.trace.model import Flags, Floats, Ints, Trace

_CUT_S = 0.001  # a task that ends this near to the end of the recording was cut off there
_OWN_LENGTHS = 0.2  # of the variance of a step's lengths, at most, lies within such graphs
_COSTS = (*DURATIONS, "width", "locked_cpu", "lock")


def follow_cancellations(
    trace: Trace, graph_row: Ints, awaited_by: Ints, had_by_row: Floats, until: Floats
) -> tuple[Ints, Unstarted]:
    """Per task, the client's row that cancels it, or -1; and the tasks that never started.

    ``graph_row`` is the row of each graph. The client had each row's results at ``had_by_row``,
    and left the row at ``until``.
    """
    tasks, given_up = trace.tasks, trace.cancellations
    row = np.minimum(np.searchsorted(np.maximum.accumulate(until), given_up.time), len(until) - 1)
    row -= had_by_row[row] > given_up.time  # it went on to wait for others
    submission = graph_row[given_up.submission]
    followed = trace.submissions.parent[given_up.submission] < 0
    followed &= row > submission

    plain = (awaited_by < 0) & (np.bincount(tasks.inputs, minlength=len(tasks)) == 0)
    plain &= ~trace.launching & np.isnan(tasks.collected) & ~_cut_off(trace)
    started = followed & np.append(plain, False)[given_up.task]
    cancelled_by = np.full(len(tasks), -1)
    cancelled_by[given_up.task[started]] = row[started]
    never = followed & (given_up.task < 0)
    return cancelled_by, Unstarted(given_up.step[never], submission[never], row[never])


def _cut_off(trace: Trace) -> Flags:
    cancelled = np.isin(np.arange(len(trace.tasks)), trace.cancellations.task)
    return cancelled & (trace.tasks.reported > trace.wall_s - _CUT_S)


def with_unstarted(job: Job, seed: int) -> Job:
    """More nodes, after the job's own: each is as long as some task of its step that ran whole.

    It has the inputs of the last such task before it, and comes just after that by priority.
    """
    nodes, unstarted = job.nodes, job.unstarted
    if not len(unstarted.step):
        return job
    first_rows = np.arange(job.copies)[:, None] * (len(job.client) // job.copies)
    step = np.tile(unstarted.step, job.copies)
    submission = (unstarted.submission + first_rows).ravel()
    like, drawn = _models(job, step, submission, seed)
    known = like >= 0
    like, drawn, count = like[known], drawn[known], len(nodes)

    widths = np.diff(nodes.input_start)[like]
    edges = np.repeat(nodes.input_start[like] - np.cumsum(widths) + widths, widths)
    more = nodes.rebuilt(
        np.append(np.arange(count), like),
        np.append(nodes.inputs, nodes.inputs[edges + np.arange(len(edges))]),
        np.append(nodes.users, np.repeat(count + np.arange(len(like)), widths)),
    )
    for name in _COSTS:
        getattr(more, name)[count:] = getattr(nodes, name)[drawn]
    more.submission[count:] = submission[known]
    more.freed_by[count:] = (unstarted.cancelled_by + first_rows).ravel()[known]
    more.awaited_by[count:], more.any_order[count:], more.cancelled[count:] = -1, False, True
    more.among[count:] = 0
    more.rank[:] = 2 * more.rank + (np.arange(len(more)) >= count)
    return replace(job, nodes=more)


def _models(job: Job, step: Ints, submission: Ints, seed: int) -> tuple[Ints, Ints]:
    """The node whose place each unstarted task takes, and the one whose length; -1 for none."""
    nodes, work_s = job.nodes, job.nodes.work_s
    like, drawn = np.full((2, len(step)), -1)
    usable = (nodes.submission >= 0) & ~nodes.aside
    whole = nodes.recorded_start + nodes.recorded_s < job.recorded_wall_s - _CUT_S
    ran = dict(groups_of(np.where(usable & np.isin(nodes.step, step), nodes.step, -1)))
    for number, rows in groups_of(np.where(np.isin(step, list(ran)), step, -1)):
        own = ran[number][np.lexsort((nodes.rank[ran[number]], nodes.submission[ran[number]]))]
        before = np.searchsorted(nodes.submission[own], submission[rows], side="right") - 1
        like[rows] = np.append(own, -1)[before]
        lengths = own[whole[own]] if whole[own].any() else own
        share = (0.5 + np.arange(len(rows)) * GOLDEN + seed * 2**0.5) % 1
        drawn[rows] = lengths[
            _draw(work_s[lengths], nodes.submission[lengths], submission[rows], share)
        ]
    return like, drawn


def _draw(work_s: Floats, graph: Ints, wanted: Ints, share: Floats) -> Ints:
    """Quantiles of the lengths: of the latest graph's alone, where each graph has its own."""
    graphs, graph, sizes = np.unique(graph, return_inverse=True, return_counts=True)
    within = ((work_s - (np.bincount(graph, work_s) / sizes)[graph]) ** 2).sum()
    if within >= _OWN_LENGTHS * work_s.var() * (len(work_s) - len(graphs)):
        return np.argsort(work_s, kind="stable")[(share * len(work_s)).astype(np.int64)]
    latest = np.maximum(np.searchsorted(graphs, wanted, side="right") - 1, 0)
    place = (np.cumsum(sizes) - sizes)[latest] + (share * sizes[latest]).astype(np.int64)
    return np.lexsort((work_s, graph))[place]


def standing_in(nodes: Nodes) -> Flags:
    """The cancelled tasks whose result would have done as well as one that the client took."""
    if not nodes.cancelled.any():
        return nodes.cancelled
    return nodes.cancelled & np.isin(nodes.step, nodes.step[nodes.any_order & (nodes.among == 0)])
