"""Predictions: several replays of a job on one pool, for one user or many."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from dasklimits.errors import LimitsError
from dasklimits.replay.build import build_job
from dasklimits.replay.engine.running import THRASHING_S
from dasklimits.replay.job import CHORE_COSTS, Client, Job, Pool, Prediction, Schedule
from dasklimits.replay.runner import expect, simulate
from dasklimits.trace.model import Ints, Trace

MAX_NODES = 20_000_000  # of all users together
# A few replays do not reach as far as many runs, and any run meets some noise of its own.
REACH = 1.6
NOISE = 0.06

# One replay in each forecast meets a machine on a good day, and one on a bad day: the factors on
# the tasks' CPU time, on what Dask itself costs, and on stretches too short to measure well.
PACES = {1: (0.96, 0.72, 4.0), 2: (1.04, 1.25, 0.25)}
_PACED = (*CHORE_COSTS, "fetch_s", "fetch_byte_s")


def predict(traces: Sequence[Trace], pool: Pool, users: int = 1) -> Prediction:
    return forecast(for_users(build_job(traces), users), pool)


class Replayed(NamedTuple):
    """What a forecast needs of a schedule."""

    wall_s: float
    peak_bytes: float
    spills: bool

    @classmethod
    def of(cls, schedule: Schedule) -> Self:
        return cls(schedule.wall_s, schedule.peak_bytes, schedule.spills)


def forecast(job: Job, pool: Pool, first: Replayed | None = None) -> Prediction:
    """The mean of the middle replays, which differ by chance, and the range to expect.

    ``first`` is the replay with seed 0, if the caller has it.
    """
    runs = 9 if len(job.nodes) <= 300 else 5 if len(job.nodes) <= 900 else 3
    expect(job, runs)
    schedules = [first or Replayed.of(simulate(job, pool, 0))]
    schedules += [Replayed.of(simulate(_rerun(job, n, runs), pool, n)) for n in range(1, runs)]
    walls = [schedule.wall_s for schedule in schedules]
    extremes = (runs + 1) // 4
    wall_s = float(np.mean(sorted(walls)[extremes:-extremes]))
    below = math.log(wall_s / min(walls)) if min(walls) else 0.0
    above = max(walls) / wall_s - 1 if wall_s else 0.0
    return Prediction(
        pool=pool,
        wall_s=wall_s,
        low_s=wall_s / math.exp(math.hypot(NOISE, REACH * below)),
        high_s=wall_s * (1 + math.hypot(NOISE, REACH * above)),
        peak_bytes=max(schedule.peak_bytes for schedule in schedules),
        spills=any(schedule.spills for schedule in schedules),
    )


def _rerun(job: Job, seed: int, runs: int) -> Job:
    """The job as another run of it may turn out."""
    on_tasks, on_dask, on_stretches = PACES.get(seed, (1.0, 1.0, 1.0))
    stretch_s = job.nodes.stretch_s
    nodes = dataclasses.replace(
        job.nodes,
        rank=_reordered(job, seed / runs),
        gil_s=job.nodes.gil_s * on_tasks,
        cpu_s=job.nodes.cpu_s * on_tasks,
        pack_s=job.nodes.pack_s * on_tasks,
        stretch_s=np.where(stretch_s < THRASHING_S, stretch_s * on_stretches, stretch_s),
    )
    costs = {name: getattr(job.overheads, name) * on_dask for name in _PACED}
    client = dataclasses.replace(job.client, broadcast_s=job.client.broadcast_s * on_dask)
    overheads = dataclasses.replace(job.overheads, **costs)
    return dataclasses.replace(job, nodes=nodes, client=client, overheads=overheads)


def _reordered(job: Job, turn: float) -> Ints:
    """dask.order breaks ties by key. With random keys, any of a graph's like roots may be first.

    Like roots are those of one step that become ready together. Their order turns as a wheel does,
    which keeps neighbours together.
    """
    nodes = job.nodes
    inside = nodes.submission[nodes.inputs] == nodes.submission[nodes.users]
    waits = np.bincount(nodes.users[inside], minlength=len(nodes))
    waits_for = np.bincount(nodes.users[inside], nodes.inputs[inside] + 1.0, len(nodes))
    rows = np.flatnonzero(job.steps.random_keys[nodes.step] & (waits <= 1))
    keys = np.array([nodes.rank, waits_for, nodes.step, nodes.submission])[:, rows]
    order = np.lexsort(keys)
    rows, alike = rows[order], (np.diff(keys[1:, order], prepend=-2) == 0).all(axis=0)
    family = np.cumsum(~alike) - 1
    first, size = np.flatnonzero(~alike)[family], np.bincount(family)[family]
    place = (np.arange(len(rows)) - first + (size * turn).astype(int)) % size
    rank = nodes.rank.copy()
    rank[rows] = nodes.rank[rows[first + place]]
    return rank


def for_users(job: Job, users: int) -> Job:
    """The job as ``users`` clients run it at once, each with keys of its own."""
    if users == 1:
        return job
    nodes, count, rows = job.nodes, len(job.nodes), len(job.client)
    if (count + rows) * users > MAX_NODES:
        raise LimitsError(
            f"{users:,} users would run over {MAX_NODES:,} tasks, the most that a replay takes. "
            "Ask for fewer users."
        )
    user = np.repeat(np.arange(users), count)
    shift = np.repeat(np.arange(users) * count, len(nodes.inputs))
    copies = nodes.rebuilt(
        np.tile(np.arange(count), users),
        np.tile(nodes.inputs, users) + shift,
        np.tile(nodes.users, users) + shift,
    )
    ties: dict[str, Any] = {
        name: np.where(getattr(copies, name) < 0, -1, getattr(copies, name) + user * rows)
        for name in ("submission", "awaited_by", "freed_by")
    }
    copies = dataclasses.replace(copies, **ties)
    client = Client(*(np.tile(column, users) for column in dataclasses.astuple(job.client)))
    return dataclasses.replace(job, nodes=copies, client=client, copies=job.copies * users)
