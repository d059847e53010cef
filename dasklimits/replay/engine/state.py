"""All that a replay knows. Each class is a record; a field with no value given starts at 0."""

from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

NONE = -1
NEVER = float("inf")

# Task.state
WAITING, QUEUED, SENT, FETCHING, READY, RUNNING, FINISHED, IN_MEMORY = range(8)

# Client.stage
BEFORE_WAIT, AT_WAIT, AFTER_WAIT = range(3)

# A task is stolen at most this often, which bounds the number of replicas and events.
MOST_STEALS = 3
AS_SQLITE = -1.0  # Task.retry_s
SHUFFLE_COMMS = 10  # distributed.p2p.comm.concurrency


@dataclass(slots=True)
class Task:
    state: int
    waiting_on: int
    holders: int  # users still to run, and the client
    worker: int
    step: int
    first_input: int
    end_input: int
    nbytes: float  # none marks a mere predecessor, whose users need nothing from its worker
    wire_bytes: float
    pack_s: float
    packed_by: float  # on the CPU clock, the inputs that it has asked for
    unpack_s: float
    replicas: int
    input_bytes: float
    rank: int
    restriction: int
    shard: int  # the worker that a shuffle sends its data to, or that the client dealt it to
    pinned: bool  # the scheduler knows that worker: of a shuffle, once it has started elsewhere
    group: int
    rootish: bool
    awaited_by: int
    any_order: bool
    cancelled_by: int  # a submission
    stands_in: bool  # until then, it may take a turn of the results in any order
    cancelled: bool
    choice: int

    idle_s: float
    gil_s: float
    cpu_s: float
    width: float
    stretch_s: float
    appetite: float
    scratch: float
    lock: int
    own_leases: int  # of each worker's copy of it
    locked_s: float
    locked_cpu: float
    retry_s: float
    refusals: int
    away_s: float
    aside: bool
    asks: int  # workers for its results, beyond those that it asked in the recording
    seceded: bool  # or was cancelled: the scheduler no longer counts it on its worker
    warm_kind: int
    setup_s: float
    shuffled: float
    shuffle_outputs: int

    ready: float
    start: float
    stop: float
    gil_mark: float  # its worker's `gil_held_s`, when its native code last went on
    allowed_by: float  # its worker's CPU quota, and then its lock
    fetched: float
    fetching_bytes: float
    steals: int
    steal_level: int

    # Links. A task is in one batch of messages, one heap and one worker's list at a time.
    first_user: int
    last_user: int
    first_replica: int
    next_message: int
    key: float
    child: int
    sibling: int
    before: int
    after: int


@dataclass(slots=True)
class Worker:
    # As the scheduler sees it.
    processing: int
    first_task: int
    first_load: int
    needed_bytes: float
    stored_bytes: float
    idle: bool
    saturated: bool

    # As it is.
    running: int
    ready: int  # heap
    constrained: int  # heap
    link_free: float
    imported_s: float
    gil_tasks: int  # heap
    gil_count: int
    gil_clock: float
    gil_seen: float
    gil_due: float
    gil_held_s: float  # by any task, up to `gil_seen`
    gil_hold_s: float  # how long its latest holder keeps it at a time
    working_bytes: float
    keys_asked: int  # in the latest fetch from it
    prefetched: float  # until then, a client that asks for its results joins the latest request
    period_phase: float
    paid_until: float  # the quota up to this time is spent

    # Scratch.
    stamp: int
    held_bytes: float
    occupancy: float
    incoming: int
    thief: bool


@dataclass(slots=True)
class Loop:
    """CPU work, done one piece at a time: the workers', the scheduler's, links, clients."""

    free: float
    pending: int


@dataclass(slots=True)
class Stream:
    """Batched messages: stream w goes to worker w, and stream workers + w comes from it."""

    flush: float
    spacing_s: float
    last: int


@dataclass(slots=True)
class Step:
    average_s: float
    longest_s: float
    estimate_s: float
    processing: int
    stealable: bool
    barrier: bool
    warm: int  # its first column of State.warmed, if it has a warm-up
    warm_idle_s: float
    warm_gil_s: float
    warm_setup_s: float
    crowding: float


@dataclass(slots=True)
class Group:
    share: int  # of its tasks for each worker, when queuing is off
    last_worker: int
    left: int


@dataclass(slots=True)
class Restriction:
    loose: bool
    resource: int
    need: float  # as a share of a worker's supply


@dataclass(slots=True)
class Submission:
    client: int
    following: int  # its client's next row
    fork: int  # the client of the rows apart that follow it
    busy_s: float
    missing: int  # results that it still waits for
    had: float  # when the last of those came
    source: int  # the worker that has it
    think_s: float
    batch_s: float
    cpu_share: float
    gil_share: float
    stall_share: float
    python_ahead_s: float  # that the client runs from the end of this row, without a break
    fetch_turns: float
    asks: int  # workers, for the results that it fetches
    prefetches: bool
    lag_s: float
    unpack_s: float
    first_task: int  # of State.submitted
    end_task: int
    first_freed: int  # of State.freed
    end_freed: int


@dataclass(slots=True)
class Client:
    """One for each user, and after those one for each run of rows that are apart."""

    row: int
    last_row: int
    sent: float
    flush: float  # of its stream to the scheduler
    stage: int  # of its row
    blocked: bool
    due: float  # when the work that it is at would end on a core of its own
    had: float
    took: float  # its latest batch of results


@dataclass(slots=True)
class Choice:
    """Results that a client takes in any order."""

    turn: int  # of State.turns
    end_turn: int
    spared: int  # results that it no longer needs, as others stood in for them


@dataclass(slots=True)
class World:
    now: float
    cpu_clock: float  # runs slower than `now` while more threads want a core than there are
    on_cpu: float
    looping: int  # of those, the event loops
    load: float  # the share of the cores that has lately been in use
    cores: float
    quota: float
    tasks: int
    users: int
    workers: int
    threads: int
    slots: int  # tasks per worker before root tasks queue; 0 when queuing is off
    free_slots: int
    queue: int  # heap
    assigned: int
    arrivals: int
    stamp: int
    occupancy: float
    bandwidth: float
    unknown_task_s: float
    steal_interval_s: float
    next_steal: float
    last_change: float
    python_from: float  # a client in the scheduler's process holds the GIL
    python_until: float
    starved_until: float  # the scheduler has batches to read or send meanwhile
    stalled_from: float  # a client runs a function on every worker's loop
    stalled_until: float
    balanced: bool
    random: int
    warm_kinds: int  # of all steps together
    resources: int
    most_leases: int
    spill_bytes: float
    spare_bytes: float  # of memory that results have used and given back
    replicas: int
    loads: int

    scheduler_task_s: float
    scheduler_batch_s: float
    worker_task_s: float
    worker_batch_s: float
    worker_input_s: float
    cold_share: float
    handoff_s: float
    resting_cores: float
    latency_s: float
    fetch_s: float
    fetch_cpu_s: float
    fetch_key_s: float
    shard_s: float
    shard_byte_s: float
    gather_s: float
    starved_s: float
    connect_s: float
    fetch_byte_s: float
    fresh_byte_s: float
    spill_byte_s: float
    unspill_byte_s: float

    wall_s: float
    peak_bytes: float
    peak_stored_bytes: float
    moved_bytes: float
    steals: int


@dataclass(slots=True)
class State:
    world: list[World]  # one
    tasks: list[Task]
    workers: list[Worker]
    loops: list[Loop]
    streams: list[Stream]
    steps: list[Step]
    groups: list[Group]
    restrictions: list[Restriction]
    submissions: list[Submission]
    clients: list[Client]
    choices: list[Choice]

    inputs: list[int]  # by edge; one below 0 stands for the result of turn ~input
    held: list[int]  # by edge: the input as recorded, whose memory the edge holds
    user: list[int]  # by edge
    next_user: list[int]  # by edge
    submitted: list[int]  # tasks, by submission and then by priority
    freed: list[int]
    turns: list[int]  # by turn: the submission that takes a result in any order
    taken: list[int]  # by turn: that result
    allowed: list[bool]  # by restriction and worker
    used: list[float]  # by worker and resource
    leases: list[float]  # when each lease of each lock is next free
    warmed: list[float]  # by worker, step and kind
    connected: list[bool]  # by worker and worker
    scratch: list[int]

    # Linked lists: the copies of each result, and each worker's count of tasks by step.
    replica_worker: list[int]
    replica_arrival: list[float]
    next_replica: list[int]
    load_step: list[int]
    load_count: list[int]
    next_load: list[int]

    # Two heaps of events: one by the wall clock, one by the CPU clock.
    wall_times: list[float]
    wall_events: list[int]
    cpu_times: list[float]
    cpu_events: list[int]


def parts_of(state: State) -> dict[str, Any]:
    return {field.name: getattr(state, field.name) for field in fields(state)}


_TYPES: dict[Any, type] = {int: np.int64, float: np.float64, bool: np.bool_}


@cache
def dtype_of(item: Any) -> np.dtype[Any]:
    """Of the array that stands for a list of these in the compiled engine."""
    if is_dataclass(item):
        return np.dtype([(field.name, _TYPES[field.type]) for field in fields(item)], align=True)
    return np.dtype(_TYPES[item])


def records_of(record: type, count: int, **columns: Any) -> NDArray[Any]:
    """An array of records, filled a block at a time so that each block stays in the cache."""
    table = np.zeros(count, dtype_of(record))
    for first in range(0, count, 2048):
        block = table[first : first + 2048]
        for name, column in columns.items():
            block[name] = column[first : first + 2048] if type(column) is np.ndarray else column
    return table
