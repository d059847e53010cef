"""The clients' part of the engine's starting state, and what another pool adds to their time."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasklimits.replay.engine import state as engine
from dasklimits.replay.engine.state import NEVER, NONE, records_of
from dasklimits.replay.job import Job, Pool, next_among
from dasklimits.trace.model import Floats, Ints

SENDING = 0.75  # the share of a single copy's time for which either end is on a core


def lay_out_clients(job: Job) -> tuple[NDArray[Any], dict[str, Ints]]:
    """Also the columns of Submission that join rows and clients."""
    apart, rows = job.client.apart, len(job.client) // job.copies
    next_apart = np.append(apart[1:], False)
    forks = next_apart & ~apart
    fork, copy = job.copies + np.cumsum(forks) - 1, np.arange(job.copies)
    following = np.where(apart, np.arange(len(apart)), next_among(~next_apart)) + 1
    links = {
        "client": np.where(apart, fork, np.repeat(copy, rows)),
        "following": np.where(apart & ~next_apart, NONE, following),
        "fork": np.where(forks, fork, NONE),
    }
    first = np.append(copy * rows, np.flatnonzero(forks) + 1)
    clients = records_of(
        engine.Client, len(first), row=first, flush=-NEVER, last_row=(first // rows + 1) * rows - 1
    )
    return clients, links


def lay_out_choices(job: Job) -> tuple[NDArray[Any], Ints, Ints]:
    """Also each node's choice, and the nodes in the order of their turns."""
    nodes, each = job.nodes, int(job.nodes.among.max(initial=0)) + 1
    user = np.maximum(nodes.submission, 0) // (len(job.client) // job.copies)
    choice, in_turn = user * each + nodes.among, np.flatnonzero(nodes.any_order)
    in_turn = in_turn[np.lexsort((nodes.awaited_by[in_turn], choice[in_turn]))]
    bounds = np.searchsorted(choice[in_turn], np.arange(job.copies * each + 1))
    choices = records_of(engine.Choice, len(bounds) - 1, turn=bounds[:-1], end_turn=bounds[1:])
    return choices, choice, in_turn


def lay_out_rows(job: Job, pool: Pool, links: dict[str, Ints]) -> tuple[NDArray[Any], Ints, Ints]:
    nodes, client = job.nodes, job.client
    bounds = np.arange(len(client) + 1)
    submitted = nodes.by_priority
    freed = np.flatnonzero(nodes.freed_by >= 0)
    freed = freed[np.argsort(nodes.freed_by[freed], kind="stable")]
    task_bounds = np.searchsorted(nodes.submission[submitted], bounds)
    freed_bounds = np.searchsorted(nodes.freed_by[freed], bounds)
    longer_s = _longer_fetch_s(job, pool) + broadcasting_s(job, pool) - client.broadcast_s
    rows = records_of(
        engine.Submission,
        len(client),
        busy_s=np.maximum(client.busy_s + longer_s, 0),
        missing=job.awaited_by_row,
        think_s=np.maximum(client.think_s + longer_s, 0),
        batch_s=client.batch_s,
        cpu_share=client.cpu_share * (pool.cores is not None),
        gil_share=client.gil_share,
        stall_share=client.stall_share,
        python_ahead_s=job.python_ahead_s,
        fetch_turns=client.fetch_turns,
        asks=np.minimum(job.awaited_by_row, pool.workers)
        * ((client.fetch_turns > 0) & ~client.prefetches),
        prefetches=client.prefetches,
        lag_s=client.lag_s,
        unpack_s=client.unpack_s,
        first_task=task_bounds[:-1],
        end_task=task_bounds[1:],
        first_freed=freed_bounds[:-1],
        end_freed=freed_bounds[1:],
        **links,
    )
    return rows, submitted, freed


def _longer_fetch_s(job: Job, pool: Pool) -> Floats:
    """On more workers the client has more to ask, but they serialise its results side by side."""
    client, results = job.client, job.awaited_by_row
    further = np.maximum(np.minimum(results, pool.workers) - job.pool.workers, 0)
    now, before = (np.clip(results, 1, min(p.workers, p.cores or NEVER)) for p in (pool, job.pool))
    asking_s = job.overheads.gather_s * further * (client.fetch_turns > 0) * ~client.prefetches
    return asking_s + client.packed_s * (1 / now - 1 / before)


def broadcasting_s(job: Job, pool: Pool) -> Floats:
    """Per client row."""
    return job.client.broadcast_s * _copying(pool) / max(_copying(job.pool), 1)


def _copying(pool: Pool) -> float:
    """The length of a broadcast, in single copies.

    In each round of Scheduler.replicate, every holder serves up to two more workers.
    """
    holders, length = 1, 0.0
    while holders < pool.workers:
        copies = min(2 * holders, pool.workers - holders)
        in_turns = math.ceil(copies / holders) * SENDING
        length += max(1.0, in_turns, copies * 2 * SENDING / (pool.cores or NEVER))
        holders += copies
    return length
