"""Lay a job and a pool out as the engine's starting state."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasklimits.replay.cancelling import standing_in
from dasklimits.replay.coordination import portions
from dasklimits.replay.engine import state as engine
from dasklimits.replay.engine.clock import GOLDEN
from dasklimits.replay.engine.state import (
    MOST_STEALS,
    NEVER,
    NONE,
    SHUFFLE_COMMS,
    State,
    dtype_of,
    parts_of,
    records_of,
)
from dasklimits.replay.job import Job, Pool
from dasklimits.replay.layout_clients import lay_out_choices, lay_out_clients, lay_out_rows
from dasklimits.trace.model import Flags, Ints

# Dask's `default-task-durations` marks these as too quick to steal.
NEVER_STOLEN = {"rechunk-split", "split-shuffle", "split-taskshuffle", "split-stage"}
_RECORDS = {
    "world": engine.World,
    "tasks": engine.Task,
    "workers": engine.Worker,
    "loops": engine.Loop,
    "streams": engine.Stream,
    "steps": engine.Step,
    "groups": engine.Group,
    "restrictions": engine.Restriction,
    "submissions": engine.Submission,
    "clients": engine.Client,
    "choices": engine.Choice,
}
# Parts that the engine writes before it reads them, but for the first item; by what they hold.
_ROOM: dict[str, dict[str, type]] = {
    "replicas": {"replica_worker": int, "replica_arrival": float, "next_replica": int},
    "placings": {"load_step": int, "load_count": int, "next_load": int},
    "events": {"wall_times": float, "wall_events": int, "cpu_times": float, "cpu_events": int},
}
UNSET = frozenset(name for parts in _ROOM.values() for name in parts)


def lay_out(job: Job, pool: Pool, seed: int, steal_phase_s: float) -> State:
    """The state as arrays of records, which the compiled engine runs on."""
    nodes, workers = job.nodes, pool.workers
    choices, choice, in_turn = lay_out_choices(job)
    tasks = _tasks(job, pool, seed, choice)
    kinds = np.zeros(len(job.steps.name), np.int64)
    warm = (job.steps.warm_idle_s + job.steps.warm_gil_s > 0)[nodes.step]
    np.maximum.at(kinds, nodes.step[warm], nodes.warm_kind[warm] + 1)
    restrictions, allowed = _restrictions(job, pool)
    resources = int(restrictions["resource"].max(initial=0)) + 1
    counts = [
        min(-n, pool.threads) * workers if n < 0 else min(n or pool.threads, pool.size)
        for n in job.leases
    ]
    leases = np.where(np.arange(max(counts, default=1)) < np.c_[counts], 0.0, NEVER)

    turn = np.zeros(len(nodes), np.int64)
    turn[in_turn] = np.arange(len(in_turn))

    clients, links = lay_out_clients(job)
    rows, submitted, freed = lay_out_rows(job, pool, links)
    parts: dict[str, Any] = {
        "world": _world(job, pool, seed, steal_phase_s),
        "tasks": tasks,
        "workers": records_of(
            engine.Worker,
            workers,
            idle=True,
            period_phase=(np.arange(workers) + seed) * GOLDEN % 1,
            **dict.fromkeys(
                ("first_task", "first_load", "ready", "constrained", "gil_tasks"), NONE
            ),
        ),
        "loops": records_of(engine.Loop, 2 * workers + 1 + len(clients)),
        "streams": records_of(
            engine.Stream,
            2 * workers,
            flush=-NEVER,
            spacing_s=np.repeat([job.overheads.to_worker_s, job.overheads.to_scheduler_s], workers),
        ),
        "steps": _steps(job, kinds),
        "groups": _groups(job, pool),
        "restrictions": restrictions,
        "submissions": rows,
        "clients": clients,
        "choices": choices,
        "inputs": np.where(job.passed_on, ~turn[nodes.inputs], nodes.inputs),
        "held": np.ascontiguousarray(nodes.inputs, np.int64),
        "user": nodes.users,
        "next_user": np.zeros(len(nodes.inputs), np.int64),
        "submitted": submitted,
        "freed": freed,
        "turns": nodes.awaited_by[in_turn],
        "taken": np.zeros(len(in_turn), np.int64),
        "allowed": allowed.ravel(),
        "used": np.zeros(workers * resources),
        "leases": leases.ravel(),
        "warmed": np.zeros(workers * kinds.sum()),
        "connected": np.zeros(workers * workers if job.overheads.connect_s else 0, bool),
        "scratch": np.zeros(len(nodes) + workers, np.int64),
        **_room(job, pool, tasks),
    }
    parts["world"]["warm_kinds"] = kinds.sum()
    parts["world"]["resources"] = resources
    parts["world"]["most_leases"] = leases.shape[1]
    return State(**parts)


def as_objects(state: State) -> State:
    """The same state as lists of objects, which plain Python runs fastest on."""
    parts = {
        name: part[:1].tolist() * len(part) if name in UNSET else part.tolist()
        for name, part in parts_of(state).items()
    }
    for name, record in _RECORDS.items():
        parts[name] = [record(*row) for row in parts[name]]
    return State(**parts)


def _room(job: Job, pool: Pool, tasks: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Enough for the worst case. Memory that is never touched costs nothing."""
    nodes = job.nodes
    placings = (MOST_STEALS + 2) * len(nodes)
    fetches = min((MOST_STEALS + 2) * len(nodes.inputs), len(nodes) * pool.workers)
    copies = np.where(tasks["worker"] == NONE, pool.workers, tasks["replicas"])
    replicas = fetches + int(copies.sum())
    events = 3 * placings + 9 * fetches + replicas + len(job.client) * 5 + len(nodes) + 8
    events += 4 * SHUFFLE_COMMS * int(np.count_nonzero(nodes.shuffled))
    lengths = {"replicas": replicas, "placings": placings, "events": events}
    room = {
        name: np.empty(lengths[held], dtype_of(item))
        for held, parts in _ROOM.items()
        for name, item in parts.items()
    }
    for part in room.values():
        part[:1] = 0
    return room


def _world(job: Job, pool: Pool, seed: int, steal_phase_s: float) -> NDArray[Any]:
    settings = job.settings
    slots = 0
    if math.isfinite(settings.saturation):
        slots = min(max(math.ceil(settings.saturation * pool.threads), 1), 2**31)
    costs = dict(vars(job.overheads))
    del costs["to_worker_s"], costs["to_scheduler_s"]
    cores = pool.cores or NEVER
    resting, quota = costs["resting_cores"], job.quota or NEVER
    return records_of(
        engine.World,
        1,
        cores=max(cores - resting * (pool.workers + 1), cores / 2),
        quota=max(quota - 1.5 * resting, quota / 2),  # a container also holds the worker's nanny
        tasks=len(job.nodes),
        users=job.copies,
        workers=pool.workers,
        threads=pool.threads,
        slots=slots,
        free_slots=slots * pool.workers,
        queue=NONE,
        bandwidth=settings.bandwidth,
        unknown_task_s=settings.unknown_task_s,
        steal_interval_s=max(settings.steal_interval_s, 0.001),
        next_steal=steal_phase_s if settings.stealing and pool.workers > 1 else NEVER,
        balanced=job.balanced,
        random=(seed + 1) * 2654435761 % 2**31,
        spill_bytes=job.spill_bytes,
        **costs,
    )


def _tasks(job: Job, pool: Pool, seed: int, choice: Ints) -> NDArray[Any]:
    nodes = job.nodes
    data = nodes.submission < 0
    large_group = (nodes.group_size > 2 * pool.size) & nodes.few_inputs
    # Each shuffle starts its ranges at another worker, which a job cannot know beforehand.
    shard = (np.floor(nodes.shard * pool.workers + 1e-9) + seed) % pool.workers
    dealt = (job.dealt >= 0) & np.isnan(shard)
    portion = portions(job, pool)
    return records_of(
        engine.Task,
        len(nodes),
        state=np.where(data, engine.IN_MEMORY, engine.WAITING),
        holders=np.bincount(nodes.inputs, minlength=len(nodes)) + ~data + (nodes.freed_by >= 0),
        worker=_homes(job, pool, data),
        step=nodes.step,
        first_input=nodes.input_start[:-1],
        end_input=nodes.input_start[1:],
        nbytes=nodes.nbytes,
        wire_bytes=nodes.wire_bytes,
        pack_s=nodes.pack_s,
        replicas=np.minimum(nodes.replicas, pool.workers),
        rank=nodes.rank,
        restriction=nodes.restriction,
        shard=np.where(dealt, job.dealt % pool.workers, np.nan_to_num(shard, nan=NONE)),
        pinned=dealt,
        group=nodes.group,
        rootish=(large_group | nodes.data_producer) & (nodes.restriction < 0),
        awaited_by=nodes.awaited_by,
        any_order=nodes.any_order,
        cancelled_by=np.where(nodes.cancelled, nodes.freed_by, NONE),
        stands_in=standing_in(nodes),
        choice=choice,
        idle_s=nodes.idle_s * portion,
        gil_s=nodes.gil_s * portion,
        cpu_s=nodes.cpu_s * portion,
        width=nodes.width,
        stretch_s=nodes.stretch_s,
        appetite=nodes.appetite,
        scratch=nodes.scratch,
        lock=nodes.lock,
        own_leases=np.minimum(job.own_leases, pool.threads),
        locked_s=nodes.locked_s,
        locked_cpu=nodes.locked_cpu,
        retry_s=nodes.retry_s,
        away_s=nodes.away_s,
        aside=nodes.aside,
        asks=np.maximum(np.minimum(job.collected, pool.workers) - job.pool.workers, 0),
        warm_kind=nodes.warm_kind,
        setup_s=nodes.setup_s,
        shuffled=nodes.shuffled,
        shuffle_outputs=job.shuffle_outputs,
        first_user=NONE,
        first_replica=NONE,
    )


def _homes(job: Job, pool: Pool, data: Flags) -> Ints:
    """Where data starts. What was spread over the recorded workers is dealt out in turn."""
    homes = np.where(data, job.nodes.home, 0)
    placed = data & (homes != NONE)
    if not placed.any():
        return homes
    spread = len(np.unique(homes[placed])) >= min(job.pool.workers, placed.sum())
    if spread and pool.workers != job.pool.workers:
        homes[placed] = np.arange(placed.sum())
    homes[placed] %= pool.workers
    return homes


def _steps(job: Job, kinds: Ints) -> NDArray[Any]:
    steps = job.steps
    return records_of(
        engine.Step,
        len(steps.name),
        average_s=steps.known_s,
        estimate_s=np.where(steps.known_s < 0, job.settings.unknown_task_s, steps.known_s),
        stealable=np.array([name not in NEVER_STOLEN for name in steps.name]),
        barrier=steps.barrier,
        warm=np.where(kinds, np.cumsum(kinds) - kinds, NONE),
        warm_idle_s=steps.warm_idle_s,
        warm_gil_s=steps.warm_gil_s,
        warm_setup_s=steps.warm_setup_s,
        crowding=steps.crowding,
    )


def _groups(job: Job, pool: Pool) -> NDArray[Any]:
    sizes = np.bincount(job.nodes.group)
    return records_of(engine.Group, len(sizes), share=sizes // pool.workers)


def _restrictions(job: Job, pool: Pool) -> tuple[NDArray[Any], Flags]:
    """What all recorded workers may run, all may. The rest stays on the workers that it had."""
    table = records_of(engine.Restriction, len(job.restrictions))
    allowed = np.ones((len(table), pool.workers), bool)
    resources: dict[str, int] = {}
    for index, restriction in enumerate(job.restrictions):
        needs = {name: need for name, need in restriction.resources.items() if need > 0}
        able = [
            w
            for w, worker in enumerate(job.workers)
            if (restriction.workers is None or w in restriction.workers)
            and all(worker.resources.get(name, 0) >= need for name, need in needs.items())
        ]
        named = restriction.workers is not None and len(job.workers) == 1
        if able and (len(able) < len(job.workers) or named):
            allowed[index] = np.isin(np.arange(pool.workers), np.array(able) % pool.workers)
        table["loose"][index] = restriction.loose
        if able and needs:
            supply = job.workers[able[0]].resources
            share, scarcest = max((need / supply[name], name) for name, need in needs.items())
            table["need"][index] = share
            table["resource"][index] = resources.setdefault(scarcest, len(resources))
    return table, allowed
