"""A client that submits as results come, in the order that any pool allows.

On a small pool the stages of such a loop interleave, only because its first tasks had to queue.
"""

from dataclasses import replace

import numpy as np

from dasklimits.replay.job import Client, Job, Nodes, next_among
from dasklimits.trace.model import Flags, Ints

_FRESH_S = 0.02  # a result that ended so soon before the latest one has also just come


def by_generation(job: Job) -> Job:
    """Put the client's reactions to its first tasks before its reactions to those reactions."""
    nodes, client = job.nodes, job.client
    graph_of = next_among(client.sends)  # a pause stays with the graph that follows it
    taken_by = graph_of[nodes.awaited_by]
    fixed = np.isin(np.arange(len(client)), [*np.unique(taken_by[~nodes.any_order]), graph_of[-1]])
    prompts = nodes.any_order & ~fixed[taken_by]
    if client.apart.any() or not prompts.any():
        return job

    # The results of a step that never led to a graph hold up nothing but the end of the loop.
    latest = np.zeros(len(client))
    ended = nodes.recorded_start + nodes.recorded_s
    np.maximum.at(latest, taken_by[prompts], ended[prompts])
    # A graph that uses a result which has just come follows that, whatever else came with it.
    user = nodes.submission[nodes.users]
    fresh = prompts[nodes.inputs] & (taken_by[nodes.inputs] <= user)
    fresh &= ended[nodes.inputs] > np.maximum.accumulate(latest)[user] - _FRESH_S
    leads = prompts & (ended == latest[taken_by]) & ~np.isin(taken_by, user[fresh])
    leads[nodes.inputs[fresh | job.passed_on]] = True
    idle = nodes.any_order & np.isin(
        nodes.step, np.setdiff1d(nodes.step[prompts], nodes.step[leads])
    )
    nodes = replace(
        nodes,
        awaited_by=np.where(idle & prompts, next_among(fixed)[taken_by], nodes.awaited_by),
        any_order=nodes.any_order & ~idle,
    )

    order = np.argsort(_generations(nodes, graph_of, fixed)[graph_of], kind="stable")
    return in_order(replace(job, nodes=nodes), order)


def in_order(job: Job, order: Ints) -> Job:
    """The client's rows in another order. It lets go of results at the same places as before."""
    nodes, client, place = job.nodes, job.client, np.append(np.argsort(order), -1)
    submission, unstarted = place[nodes.submission], job.unstarted

    def cancelled_by(row: Ints, sent: Ints) -> Ints:
        return np.maximum(place[row], place[sent] + 1)

    freed_by = np.where(
        nodes.cancelled, cancelled_by(nodes.freed_by, nodes.submission), nodes.freed_by
    )
    return replace(
        job,
        nodes=replace(
            nodes, submission=submission, awaited_by=place[nodes.awaited_by], freed_by=freed_by
        ),
        unstarted=replace(
            unstarted,
            submission=place[unstarted.submission],
            cancelled_by=cancelled_by(unstarted.cancelled_by, unstarted.submission),
        ),
        client=Client(**{name: column[order] for name, column in vars(client).items()}),
    )


def _generations(nodes: Nodes, graph_of: Ints, fixed: Flags) -> Ints:
    """Per row: above the rows whose results it waits for, and no lower than those that it uses."""
    awaited = nodes.awaited_by >= 0
    waits_for = _by_row(graph_of[nodes.awaited_by[awaited]], nodes.submission[awaited])
    uses = _by_row(nodes.submission[nodes.users], nodes.submission[nodes.inputs])
    generations: list[int] = []
    floor = top = level = 0
    for row, is_fixed in enumerate(fixed.tolist()):
        if is_fixed:
            floor = level = top + 1
        elif row in waits_for:
            level = 1 + max(floor, *(generations[other] for other in waits_for[row]))
        level = max([level, *(generations[other] for other in uses.get(row, ()))])
        top = max(top, level)
        generations.append(level)
    return np.array(generations)


def _by_row(rows: Ints, earlier: Ints) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    between = (earlier >= 0) & (earlier < rows)
    for row, other in np.unique([rows[between], earlier[between]], axis=1).T.tolist():
        found.setdefault(row, []).append(other)
    return found
