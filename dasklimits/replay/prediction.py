"""Predictions: several replays of a job on one pool, for one user or many."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from dasklimits.errors import LimitsError
from dasklimits.replay.build import build_job
from dasklimits.replay.job import Client, Job, Pool, Prediction
from dasklimits.replay.runner import expect, simulate
from dasklimits.trace.model import Trace

MAX_NODES = 20_000_000  # of all users together
NOISE = 0.03


def predict(traces: Sequence[Trace], pool: Pool, users: int = 1) -> Prediction:
    return forecast(for_users(build_job(traces), users), pool)


def forecast(job: Job, pool: Pool) -> Prediction:
    """The median of replays that differ by Dask's own chance, and the range to expect."""
    runs = 7 if len(job.nodes) < 2000 else 3
    expect(job, runs)
    schedules = [simulate(job, pool, seed) for seed in range(runs)]
    walls = [schedule.wall_s for schedule in schedules]
    return Prediction(
        pool=pool,
        wall_s=float(np.median(walls)),
        low_s=min(walls) * (1 - NOISE),
        high_s=max(walls) * (1 + NOISE),
        peak_bytes=max(schedule.peak_bytes for schedule in schedules),
        spills=any(schedule.spills for schedule in schedules),
    )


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
    copies = dataclasses.replace(
        copies,
        submission=np.where(copies.submission < 0, -1, copies.submission + user * rows),
        freed_by=np.where(copies.freed_by < 0, -1, copies.freed_by + user * rows),
    )
    client = Client(*(np.tile(column, users) for column in dataclasses.astuple(job.client)))
    return dataclasses.replace(job, nodes=copies, client=client, copies=job.copies * users)
