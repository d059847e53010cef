"""A job apart from the pool that it was recorded on: the input of a replay.

Everything is frozen. A what-if is ``dataclasses.replace`` on one of these parts.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dasklimits.replay.engine.clock import BRIEF_S
from dasklimits.trace.intervals import groups_of
from dasklimits.trace.model import Flags, Floats, Ints, Restriction, Settings, Worker


@dataclass(frozen=True)
class Pool:
    workers: int
    threads: int = 1
    cores: float | None = None  # shared by all workers; None gives every thread its own

    @property
    def size(self) -> int:
        return self.workers * self.threads


@dataclass(frozen=True)
class Nodes:
    """One node per recorded attempt; a task that waited for tasks of its own is several.

    Inputs come before their users, and are ``inputs[input_start[i]:input_start[i + 1]]``.
    """

    input_start: Ints
    inputs: Ints
    row: Ints  # of the trace's tasks
    step: Ints
    submission: Ints  # into Client; -1 marks data, which is there from the start
    home: Ints  # the recorded worker; -1 for data that every worker holds
    nbytes: Floats
    wire_bytes: Floats  # of its result, as sent
    pack_s: Floats  # of pure Python, each time that a worker sends it
    items: Floats  # in it, which Dask serialises one by one
    replicas: Floats  # that the client has made of its result
    awaited_by: Ints  # the row of Client that waits for its result, or -1
    any_order: Flags  # such results stand in for one another: the earliest row takes the first
    among: Ints  # but only those with the same number
    freed_by: Ints  # the client holds the result until this submission; -1 if it holds none
    cancelled: Flags  # and then gives it up, whether it has ended or not
    recorded_start: Floats
    recorded_s: Floats  # how long it held its thread, waits included

    # The task's own cost, free of waits for a core, the GIL or a lock.
    idle_s: Floats  # off the CPU: sleep and I/O
    gil_s: Floats  # on the CPU, holding the GIL
    cpu_s: Floats  # on the CPU without the GIL, on `width` cores at once
    width: Floats
    stretch_s: Floats  # of `cpu_s`, from one moment that needs the GIL to the next
    appetite: Floats  # for caches, from 0 to 1
    scratch: Floats  # bytes that it needs only while it runs
    lock: Ints  # into Job.leases, or -1
    locked_s: Floats
    locked_cpu: Floats  # the share of that on the CPU
    retry_s: Floats  # between its tries for the lock; 0 if it waits in line; or AS_SQLITE
    away_s: Floats  # no work: from giving up its thread until its result is there
    drawn: Floats  # the share of its time for items of a queue, which its whole step empties
    aside: Flags  # it only passes that time, and never goes to a worker
    warm_kind: Ints  # a worker pays its step's warm-up once for each kind
    setup_s: Floats  # of the worker's loop, to unpack an unusually large task

    rank: Ints  # by priority, lowest first; equal priorities share a rank
    group: Ints
    group_size: Ints
    few_inputs: Flags
    data_producer: Flags
    restriction: Ints  # into Job.restrictions, or -1
    shard: Floats  # NaN unless a P2P shuffle fixes the worker
    shuffled: Floats  # bytes

    def __len__(self) -> int:
        return len(self.step)

    @property
    def work_s(self) -> Floats:
        return self.idle_s + self.gil_s + self.cpu_s + self.locked_s

    @cached_property
    def by_priority(self) -> Ints:
        """All nodes, by submission and then by rank."""
        return np.lexsort((self.rank, self.submission))

    @cached_property
    def users(self) -> Ints:
        """The node that each entry of ``inputs`` feeds."""
        return np.repeat(np.arange(len(self)), np.diff(self.input_start))

    def set_aside(self, which: Flags, away_s: Floats | float) -> Self:
        """These nodes are no tasks: they have no cost and no result, and bind no worker."""
        emptied = (*DURATIONS, *RESULT_SIZES, "scratch", "shuffled", "setup_s", "drawn")
        blank: dict[str, Any] = dict.fromkeys(emptied, False)
        blank |= {"away_s": away_s, "aside": True, "any_order": False, "cancelled": False}
        blank |= dict.fromkeys(("lock", "awaited_by", "freed_by", "restriction"), -1)
        return replace(self, **{k: np.where(which, v, getattr(self, k)) for k, v in blank.items()})

    def rebuilt(self, source: Ints, inputs: Ints, users: Ints) -> Self:
        """Copies of the nodes ``source``, joined by the edges ``inputs[k] -> users[k]``."""
        copied = {
            column.name: getattr(self, column.name)[source]
            for column in fields(self)
            if column.name not in ("input_start", "inputs")
        }
        counts = np.bincount(users, minlength=len(source))
        return type(self)(
            input_start=np.concatenate([[0], np.cumsum(counts)]),
            inputs=inputs[np.argsort(users, kind="stable")],
            **copied,
        )


# The columns of Nodes that grow with a task's length, and with its result.
DURATIONS = ("idle_s", "gil_s", "cpu_s", "locked_s", "away_s", "recorded_s")
RESULT_SIZES = ("nbytes", "wire_bytes", "pack_s", "items")


@dataclass(frozen=True)
class Client:
    """One row per graph, one per pause between two waits, and a last row for the end of the job.

    Row k is sent at the later of ``busy_s`` after row k - 1, and ``think_s`` after the client has
    the results that rows up to k wait for (after time 0, if those are none).

    Rows that are ``apart`` go on beside the others: the next row that is not passes over them.
    """

    sends: Flags  # false for a pause
    apart: Flags
    busy_s: Floats
    think_s: Floats
    batch_s: Floats  # more, unless its results were there in time to join the batch before
    cpu_share: Floats  # of those three, on the workers' cores
    gil_share: Floats  # and in the scheduler's process
    stall_share: Floats  # and with every worker's loop held up
    fetch_turns: Floats  # of the GIL that its fetch waits for, behind each pure Python task
    prefetches: Flags  # its results are fetched as they come, while it goes on
    packed_s: Floats  # of the workers together, to serialise what it fetches
    broadcast_s: Floats  # the part of its own time in which they copied data to all of them
    lag_s: Floats  # from the client to the scheduler
    unpack_s: Floats  # of the scheduler's loop, to turn the graph into tasks
    nbytes: Ints

    def __len__(self) -> int:
        return len(self.busy_s)


@dataclass(frozen=True)
class Unstarted:
    """One row per task that was cancelled before it started. None of them is a node."""

    step: Ints
    submission: Ints  # into Client
    cancelled_by: Ints  # likewise


def next_among(chosen: Flags) -> Ints:
    """For each row, the first chosen one from there on. The last must be chosen."""
    return np.flatnonzero(chosen)[np.cumsum(chosen) - chosen]


def chain_ends(links: Ints) -> Ints:
    """For each row, where its links lead in the end: to a row that links to itself."""
    while (links[links] != links).any():
        links = links[links]
    return links


@dataclass(frozen=True)
class Steps:
    name: tuple[str, ...]
    known_s: Floats  # the scheduler's estimate before the job; -1 for none
    barrier: Flags  # of a P2P shuffle
    random_keys: Flags  # so Dask orders its like tasks differently in each run
    warm_idle_s: Floats  # paid once per worker, by its first task of the step and kind
    warm_gil_s: Floats
    warm_setup_s: Floats  # imports that a worker's loop must have spent, in all, to unpack it
    crowding: Floats  # each other task of the step that runs at once adds this share to a task


@dataclass(frozen=True)
class Overheads:
    """What Dask itself costs, in seconds."""

    scheduler_task_s: float  # CPU, per task
    scheduler_batch_s: float  # CPU, per batch of messages
    worker_task_s: float
    worker_batch_s: float
    worker_input_s: float  # per input of a task
    cold_share: float  # more, at most, for brief work on a crowded core
    handoff_s: float  # from a worker's loop to its thread and back, off the CPU
    resting_cores: float  # of each process, for heartbeats and monitors
    latency_s: float  # of a message, one way
    to_worker_s: float  # least spacing of batches
    to_scheduler_s: float
    fetch_s: float  # of one fetch between workers, whatever its size
    fetch_cpu_s: float  # of each of the two loops, per fetch
    fetch_key_s: float  # of the fetching loop, per result
    shard_s: float  # of each of the two loops, per message of a shuffle
    shard_byte_s: float  # of a loop, to buffer a shuffle's data and write it to disk
    gather_s: float  # of the scheduler's loop, for each worker that a client's fetch asks
    starved_s: float  # of the scheduler, per batch, while a client in its process is on the CPU
    connect_s: float  # more, for the first fetch between two workers
    fetch_byte_s: float  # per byte on one worker's link
    fresh_byte_s: float  # CPU per byte of memory beyond the most that the pool has held
    spill_byte_s: float
    unspill_byte_s: float


# The fields of Overheads that the scheduler and the workers pay for each task or message.
CHORE_COSTS = (
    "scheduler_task_s",
    "scheduler_batch_s",
    "worker_task_s",
    "worker_batch_s",
    "worker_input_s",
    "handoff_s",
    "fetch_cpu_s",
    "fetch_key_s",
    "shard_s",
)


@dataclass(frozen=True)
class Job:
    nodes: Nodes
    client: Client
    unstarted: Unstarted
    steps: Steps
    overheads: Overheads
    settings: Settings
    restrictions: tuple[Restriction, ...]
    # Tasks that may hold each lock at once: if negative, on each worker; if 0, a worker's threads.
    leases: tuple[int, ...]
    workers: tuple[Worker, ...]  # as recorded
    pool: Pool  # as recorded, with the cores that its workers shared
    quota: float | None  # cores that one worker may use
    memory_limit: float  # bytes per worker; 0 for none
    recorded_wall_s: float
    uncovered: tuple[str, ...] = ()  # what the trace holds and the model does not, a sentence each
    copies: int = 1  # users who run it at once; their nodes and client rows follow one another
    reacts: bool = False  # the client is known to build on whichever results come first
    balanced: bool = False  # not Dask's way: a ready task moves at once to any free thread
    spilled_at: float = math.inf  # bytes of results that a worker held when it first spilled

    @cached_property
    def awaited_by_row(self) -> Ints:
        """How many results each client row waits for."""
        return np.bincount(self.nodes.awaited_by + 1, minlength=len(self.client) + 1)[1:]

    @cached_property
    def awaited(self) -> Ints:
        """Per client row, how many results the client has waited for when it next sends."""
        return np.cumsum(self.awaited_by_row)[next_among(self.client.sends)]

    @cached_property
    def python_ahead_s(self) -> Floats:
        """Per client row, the pure Python that the client runs after it without a break."""
        client, waits = self.client, self.awaited_by_row > 0
        python_s = np.maximum(client.busy_s - waits * client.think_s, 0) * client.gil_share
        breaks = waits | (python_s < BRIEF_S) | (client.gil_share < 0.8) | client.apart
        rows = len(client) // self.copies
        breaks[rows - 1 :: rows] = True
        total = np.cumsum(python_s)
        return np.append(total[next_among(breaks)[1:]] - total[:-1], 0) * ~client.apart

    @cached_property
    def passed_on(self) -> Flags:
        """Per edge, whether its input is one that the client had just taken in any order.

        On another pool the client would pass on whichever result came in that turn.
        """
        nodes = self.nodes
        if not self.reacts:
            return np.zeros(len(nodes.inputs), bool)
        next_graph = np.where(nodes.any_order, next_among(self.client.sends)[nodes.awaited_by], -1)
        return (next_graph[nodes.inputs] == nodes.submission[nodes.users]) & (
            next_graph[nodes.inputs] >= 0
        )

    @cached_property
    def dealt(self) -> Ints:
        """Per node, its turn, if the client dealt its step out evenly over all workers; else -1."""
        turns, workers = np.full(len(self.nodes), -1), len(self.workers)
        firm = [() if each.loose else each.workers or () for each in self.restrictions]
        only = [allowed[0] if len(allowed) == 1 else -1 for allowed in firm]
        if workers < 2 or len(set(only) - {-1}) < workers:
            return turns
        home = np.array([*only, -1])[self.nodes.restriction]
        for _, rows in groups_of(np.where(home < 0, -1, self.nodes.step)):
            counts = np.bincount(home[rows], minlength=workers)
            if counts.max() <= 2 * counts.min():
                rows = rows[np.lexsort((self.nodes.rank[rows], self.nodes.submission[rows]))]
                for worker, own in groups_of(home[rows]):
                    turns[rows[own]] = np.arange(len(own)) * workers + worker
        return turns

    @cached_property
    def collected(self) -> Ints:
        """Per node, the results that it fetches as a client does. Only those set aside do."""
        nodes = self.nodes
        fetched = nodes.aside[nodes.users] & (nodes.nbytes[nodes.inputs] > 0)
        return np.bincount(nodes.users[fetched], minlength=len(nodes))

    @property
    def own_leases(self) -> Ints:
        """Per node, the leases of each worker's copy of its lock; 0 if workers have no copies."""
        return np.maximum(-np.array([*self.leases, 1]), 0)[self.nodes.lock]

    @cached_property
    def shuffle_outputs(self) -> Ints:
        """Per node, the output partitions of the P2P shuffle that it feeds."""
        nodes = self.nodes
        edges = np.flatnonzero(self.steps.barrier[nodes.step][nodes.users])
        outputs = np.zeros(len(nodes), np.int64)
        fed = np.bincount(nodes.inputs, minlength=len(nodes))
        outputs[nodes.inputs[edges]] = fed[nodes.users[edges]]
        return outputs

    @property
    def spill_bytes(self) -> float:
        """A worker also spills by its process's memory, and so often before its set share."""
        if not self.memory_limit:
            return math.inf
        return min(self.memory_limit * (self.settings.spill_fraction or math.inf), self.spilled_at)


@dataclass(frozen=True)
class Schedule:
    """One replay. The arrays are per node."""

    wall_s: float
    ready: Floats  # submitted, and the scheduler knows that its inputs exist
    start: Floats
    stop: Floats
    worker: Ints
    peak_bytes: float  # of the fullest worker: its results, and what its running tasks use
    spills: bool
    moved_bytes: float
    steals: int


@dataclass(frozen=True)
class Prediction:
    pool: Pool
    wall_s: float
    low_s: float
    high_s: float
    peak_bytes: float
    spills: bool
