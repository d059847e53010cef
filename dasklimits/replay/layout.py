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
)
from dasklimits.replay.job import Job, Pool
from dasklimits.trace.model import Flags, Floats, Ints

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
}
# Parts that the engine writes before it reads them, but for the first item; by what they hold.
_ROOM = {
    "replicas": {"replica_worker": int, "replica_arrival": float, "next_replica": int},
    "placings": {"load_step": int, "load_count": int, "next_load": int},
    "events": {"wall_times": float, "wall_events": int, "cpu_times": float, "cpu_events": int},
}
UNSET = frozenset(name for parts in _ROOM.values() for name in parts)


def lay_out(job: Job, pool: Pool, seed: int, steal_phase_s: float) -> State:
    """The state as arrays of records, which the compiled engine runs on."""
    nodes, workers = job.nodes, pool.workers
    tasks = _tasks(job, pool, seed)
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

    in_turn = np.flatnonzero(nodes.any_order)
    in_turn = in_turn[np.argsort(nodes.awaited_by[in_turn], kind="stable")]
    turn = np.zeros(len(nodes), np.int64)
    turn[in_turn] = np.arange(len(in_turn))

    rows, submitted, freed = _submissions(job, pool)
    parts: dict[str, Any] = {
        "world": _world(job, pool, seed, steal_phase_s),
        "tasks": tasks,
        "workers": _records(
            engine.Worker,
            workers,
            idle=True,
            period_phase=(np.arange(workers) + seed) * GOLDEN % 1,
            **dict.fromkeys(
                ("first_task", "first_load", "ready", "constrained", "gil_tasks"), NONE
            ),
        ),
        "loops": _records(engine.Loop, 2 * workers + 1 + job.copies),
        "streams": _records(
            engine.Stream,
            2 * workers,
            flush=-NEVER,
            spacing_s=np.repeat([job.overheads.to_worker_s, job.overheads.to_scheduler_s], workers),
        ),
        "steps": _steps(job, kinds),
        "groups": _groups(job, pool),
        "restrictions": restrictions,
        "submissions": rows,
        "clients": _clients(job),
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


def _records(record: type, count: int, **columns: Any) -> NDArray[Any]:
    """An array of records, filled a block at a time so that each block stays in the cache."""
    table = np.zeros(count, dtype_of(record))
    for first in range(0, count, 2048):
        block = table[first : first + 2048]
        for name, column in columns.items():
            block[name] = column[first : first + 2048] if type(column) is np.ndarray else column
    return table


def _world(job: Job, pool: Pool, seed: int, steal_phase_s: float) -> NDArray[Any]:
    settings = job.settings
    slots = 0
    if math.isfinite(settings.saturation):
        slots = min(max(math.ceil(settings.saturation * pool.threads), 1), 2**31)
    costs = dict(vars(job.overheads))
    del costs["to_worker_s"], costs["to_scheduler_s"]
    cores = pool.cores or NEVER
    resting, quota = costs["resting_cores"], job.quota or NEVER
    return _records(
        engine.World,
        1,
        cores=max(cores - resting * (pool.workers + 1), cores / 2),
        quota=max(quota - 1.5 * resting, quota / 2),  # a container also holds the worker's nanny
        tasks=len(job.nodes),
        clients=job.copies,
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


def _tasks(job: Job, pool: Pool, seed: int) -> NDArray[Any]:
    nodes = job.nodes
    data = nodes.submission < 0
    large_group = (nodes.group_size > 2 * pool.size) & nodes.few_inputs
    # Each shuffle starts its ranges at another worker, which a job cannot know beforehand.
    shard = (np.floor(nodes.shard * pool.workers + 1e-9) + seed) % pool.workers
    dealt = (job.dealt >= 0) & np.isnan(shard)
    portion = portions(job, pool)
    return _records(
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
        client=np.maximum(nodes.submission, 0) // (len(job.client) // job.copies),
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
    return _records(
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
    return _records(engine.Group, len(sizes), share=sizes // pool.workers)


def _restrictions(job: Job, pool: Pool) -> tuple[NDArray[Any], Flags]:
    """What all recorded workers may run, all may. The rest stays on the workers that it had."""
    table = _records(engine.Restriction, len(job.restrictions))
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


def _submissions(job: Job, pool: Pool) -> tuple[NDArray[Any], Ints, Ints]:
    nodes, client = job.nodes, job.client
    bounds = np.arange(len(client) + 1)
    submitted = nodes.by_priority
    freed = np.flatnonzero(nodes.freed_by >= 0)
    freed = freed[np.argsort(nodes.freed_by[freed], kind="stable")]
    task_bounds = np.searchsorted(nodes.submission[submitted], bounds)
    freed_bounds = np.searchsorted(nodes.freed_by[freed], bounds)
    asking_s = _longer_fetch_s(job, pool)
    rows = _records(
        engine.Submission,
        len(client),
        busy_s=np.maximum(client.busy_s + asking_s, 0),
        missing=job.awaited_by_row,
        think_s=np.maximum(client.think_s + asking_s, 0),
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
    )
    return rows, submitted, freed


def _longer_fetch_s(job: Job, pool: Pool) -> Floats:
    """On more workers the client has more to ask, but they serialise its results side by side."""
    client, results = job.client, job.awaited_by_row
    further = np.maximum(np.minimum(results, pool.workers) - job.pool.workers, 0)
    now, before = (np.clip(results, 1, min(p.workers, p.cores or NEVER)) for p in (pool, job.pool))
    asking_s = job.overheads.gather_s * further * (client.fetch_turns > 0) * ~client.prefetches
    return asking_s + client.packed_s * (1 / now - 1 / before)


def _clients(job: Job) -> NDArray[Any]:
    copy, rows = np.arange(job.copies), len(job.client) // job.copies
    turns = job.nodes.any_order.sum() // job.copies
    return _records(
        engine.Client,
        job.copies,
        row=copy * rows,
        flush=-NEVER,
        last_row=(copy + 1) * rows - 1,
        turn=copy * turns,
        end_turn=(copy + 1) * turns,
    )
