"""Traces made by calculation, of any size, for timing the replay and for testing its rules."""

import dataclasses

import numpy as np

from dasklimits.trace.model import (
    Cancellations,
    Step,
    Submissions,
    Tasks,
    Trace,
    Transfers,
    Waits,
    Worker,
)


def made_trace(duration, edges=(), step=0, names=None, **columns) -> Trace:
    """One graph of sleeping tasks, as one thread would have run it in order.

    ``edges`` are (input, user) pairs of rows. ``columns`` replace those of Tasks.
    """
    duration = np.asarray(duration, float)
    count = len(duration)
    inputs, users = np.asarray(edges, np.int64).reshape(-1, 2).T
    step = np.broadcast_to(step, count).astype(np.int64)
    sizes = np.bincount(step)
    feeding = np.unique(np.stack([step[users], step[inputs]]), axis=1)
    reported = np.cumsum(duration + 0.0005)
    values = {
        "key": np.arange(count).astype(str),
        "step": step,
        "input_start": np.concatenate([[0], np.cumsum(np.bincount(users, minlength=count))]),
        "inputs": inputs[np.argsort(users, kind="stable")],
        "nbytes": 28,
        "start": reported - duration - 0.0002,
        "duration": duration,
        "reported": reported,
        "released": np.inf,
        "wanted": np.bincount(inputs, minlength=count) == 0,
        "wait": -1,
        "order": np.arange(count),
        "group": step,
        "group_size": sizes[step],
        "few_inputs": (np.bincount(feeding[0], sizes[feeding[1]], len(sizes)) < 5)[step],
        "restriction": -1,
        "shard": np.nan,
        "lock": -1,
        "site": np.nan,
        "packing": np.nan,
        "wire_bytes": np.nan,
        "awaited": np.nan,
        "woke": np.nan,
        "collected": np.nan,
        "prompts": np.nan,
        "scheduler_cpu": 0.0003,
        "worker_cpu": 0.0003,
    } | columns
    wall_s = float(values["reported"].max(initial=0)) + 0.002
    ends = np.array([0, wall_s])
    return Trace(
        wall_s=wall_s,
        tasks=_table(Tasks, count, values),
        submissions=_table(
            Submissions,
            2,
            {
                "sent": ends,
                "received": ends,
                "ready": ends,
                "woke": ends,
                "parent": -1,
                "follows": np.nan,
            },
        ),
        waits=_table(Waits, 0, {}),
        transfers=_table(Transfers, 0, {}),
        cancellations=_table(Cancellations, 0, {}),
        steps=tuple(Step(name) for name in names or [f"step{i}" for i in range(len(sizes))]),
        workers=(Worker("0", threads=1),),
    )


def map_reduce(count: int, seed: int = 0) -> Trace:
    """About ``count`` tasks: read, transform with a neighbour's data, then sum by eights."""
    width = max(int(count / 2.143), 1)
    rows = np.arange(width)
    edges = [np.stack([rows, rows + width], 1), np.stack([rows[1:], rows[:-1] + width], 1)]
    step, order, level = [0] * width + [1] * width, [rows * 4.0, rows * 4.0 + 5], rows + width
    while len(level) > 1:
        merged = len(step) + np.arange(len(level)) // 8
        edges.append(np.stack([level, merged], 1))
        level = np.unique(merged)
        order.append(order[-1][::8] + 33)
        step += [step[-1] + 1] * len(level)
    duration = np.random.default_rng(seed).lognormal(np.log(0.03), 0.4, len(step))
    return made_trace(
        duration, np.concatenate(edges), step, order=np.concatenate(order), nbytes=100_000
    )


def _table(kind, count, values):
    columns = {}
    for field in dataclasses.fields(kind):
        value = np.asarray(values.get(field.name, 0))
        dtype = {"float64": float, "int64": np.int64, "bool": bool}.get(
            field.type.__args__[1].__args__[0].__name__
        )
        columns[field.name] = np.array(value if value.ndim else np.full(count, value), dtype)
    return kind(**columns)
