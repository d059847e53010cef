"""A client that submits as results come, in the order that any pool allows.

On a small pool the stages of such a loop interleave, only because its first tasks had to queue.
"""

from dataclasses import replace

import numpy as np

from dasklimits.replay.job import Client, Job, next_among
from dasklimits.trace.model import Flags, Ints


def by_generation(job: Job) -> Job:
    """Put the client's reactions to its first tasks before its reactions to those reactions."""
    nodes, client = job.nodes, job.client
    rows = np.arange(len(client))
    fixed = np.isin(rows, nodes.awaited_by[~nodes.any_order]) | (rows == rows[-1])
    reacting = client.sends & ~fixed
    prompts = nodes.any_order & reacting[nodes.awaited_by]
    if not job.reacts or not prompts.any():
        return job

    # The results of a step that never led to a graph hold up nothing but the end of the loop.
    latest = np.zeros(len(client))
    ended = nodes.recorded_start + nodes.recorded_s
    np.maximum.at(latest, nodes.awaited_by[prompts], ended[prompts])
    leads = prompts & (ended == latest[nodes.awaited_by])
    leads[nodes.inputs[job.passed_on]] = True
    loop_end = next_among(fixed)[nodes.awaited_by]
    idle = nodes.any_order & ~np.isin(nodes.step, nodes.step[leads])
    idle &= np.isin(loop_end, loop_end[prompts])
    nodes = replace(
        nodes,
        awaited_by=np.where(idle, loop_end, nodes.awaited_by),
        any_order=nodes.any_order & ~idle,
    )

    order = np.argsort(_generations(replace(job, nodes=nodes), fixed), kind="stable")
    place = np.append(np.argsort(order), -1)
    return replace(
        job,
        nodes=replace(
            nodes, submission=place[nodes.submission], awaited_by=place[nodes.awaited_by]
        ),
        client=Client(**{name: column[order] for name, column in vars(client).items()}),
    )


def _generations(job: Job, fixed: Flags) -> Ints:
    """Per row: above the rows whose results it waits for, and no lower than those that it uses."""
    nodes = job.nodes
    awaited = nodes.awaited_by >= 0
    waits_for = _by_row(nodes.awaited_by[awaited], nodes.submission[awaited])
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
