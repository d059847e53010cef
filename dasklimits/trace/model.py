"""What a recording holds.

Times are seconds on the scheduler's clock, from 0 at the start of the recording to ``wall_s``.
A measurement that could not be taken is NaN, and an index that points nowhere is -1.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Outcome(IntEnum):
    DONE = 0
    ERRED = 1  # raised, whether or not it was retried
    LOST = 2  # cancelled while it ran, or its worker died
    DATA = 3  # no work: scattered, or computed before the recording or by another client


@dataclass(frozen=True)
class Tasks:
    """One row per attempt, in the order that the scheduler saw them end: inputs come first.

    The inputs of row ``i`` are ``inputs[input_start[i]:input_start[i + 1]]``. A later attempt of a
    key that the pool itself ran again also has the attempt before it as an input.
    """

    key: NDArray[Any]
    step: Ints  # into Trace.steps
    outcome: Ints
    repeat: Ints  # how often this key had already been computed in the recording
    input_start: Ints
    inputs: Ints
    submission: Ints  # -1 for data
    worker: Ints  # into Trace.workers. -1 for data that every worker holds
    thread: Ints  # from 0 within the worker
    nbytes: Ints

    assigned: Floats  # the scheduler chose a worker
    start: Floats  # on a thread; kept between assigned and reported, whatever the worker's clock
    duration: Floats
    reported: Floats  # the scheduler heard of the end
    released: Floats  # the result left memory; infinite if it never did
    wanted: Flags  # a client held a future for it
    replicas: Floats  # that Client.replicate asked for; infinite for one on every worker
    wait: Ints  # into Trace.waits: the client's first wait for this result
    prompts: Floats  # the first graph that a strand sent after it waited for this; NaN for none

    # What Dask's scheduling rules read.
    user_priority: Floats
    generation: Floats
    order: Floats
    group: Ints  # tasks of one TaskGroup share a number
    group_size: Ints  # when the task became ready
    few_inputs: Flags  # the group passed the root-task rule's two limits on dependencies
    data_producer: Flags
    restriction: Ints  # into Trace.restrictions: the user's own, never a shuffle's
    shard: Floats  # for the output of a P2P shuffle, partition / partitions; else NaN
    shuffled: Floats  # bytes that this task handed to a P2P shuffle

    # Costs beside the task's own run.
    transfer: Floats  # seconds of the fetches charged to this task
    disk_read: Floats
    disk_write: Floats
    scheduler_cpu: Floats  # of the scheduler's loop thread since the row before
    worker_cpu: Floats  # of the worker's loop thread since that worker's row before

    # From the worker probe.
    cpu: Floats  # of the task's thread
    core_wait: Floats  # that thread's time on the run queue
    native_cpu: Floats  # its share of the CPU of the worker's non-loop threads and child processes
    scratch: Floats  # bytes that it used and gave back, if it was sampled with none beside it
    site: Floats  # a hash of the stack of calls in which samples most often found it
    # The next four are for sums over a step: a sample may be stored with a later task of it.
    gil_samples: Floats  # how often the GIL was sampled while the task ran
    gil_held: Floats  # how many of those found it held, shared among the running tasks by CPU
    gil_watched: Floats  # CPU time of its native code while the sampler kept the GIL
    gil_asked: Floats  # how often that code then stopped to wait for the GIL
    items: Floats  # of a result that is a list, tuple, set or dict of 16 or more; else 0
    # The next two are of the result's latest send, if that was slow or far larger than ``nbytes``.
    packing: Floats  # CPU time to serialise it
    wire_bytes: Floats  # without ``packing``, an estimate from the attributes of an unsent object
    lock: Ints  # into Trace.locks: the one that it held longest
    lock_wait: Floats
    lock_held: Floats
    lock_retry: Floats  # between its tries, if it was refused and asked again; else 0
    seceded: Floats  # out of its worker's thread pool, until it asked to rejoin
    rejoining: Floats  # its wait for a thread then
    blocked: Floats  # in a wait for a Future, or for a Dask Event, Queue or Variable
    takes: Floats  # how often it asked a Queue for an item
    awaited: Floats  # the last row of those futures; NaN for none
    woke: Floats  # the last of those waits ended; NaN for none
    collected: Floats  # another task's wait for this one first ended; NaN if none named it

    def __len__(self) -> int:
        return len(self.step)

    @property
    def input_bytes(self) -> Ints:
        return np.diff(np.append(0, np.cumsum(self.nbytes[self.inputs]))[self.input_start])


@dataclass(frozen=True)
class Submissions:
    """One row per graph, in the order received. The last row has no tasks: it ends the recording.

    A task that submits is the client of its graphs, if it was seen to wait.
    Where the client could not be watched, ``sent`` and ``woke`` are ``received`` and ``busy`` is 0.

    A strand is one of the client's threads or coroutines, or one job of a thread pool. Strands are
    kept where Trace.waits is empty.
    """

    sent: Floats  # the client had built and pickled the graph
    received: Floats  # the scheduler began to unpack it
    ready: Floats  # its tasks were on the scheduler
    woke: Floats  # the client's last wait for Dask before ``sent`` ended; 0 if it never waited
    busy: Floats  # the client's own time since the row before, less its waits for Dask
    fetching: Floats  # the part of ``busy`` in which it fetched results
    stalling: Floats  # the part in which it held up every worker's loop, with ``Client.run``
    broadcasting: Floats  # the part in which workers copied data or results to all of them
    cpu: Floats  # the part in which its thread was on a core
    core_wait: Floats  # and on the run queue
    prefetching: Floats  # the part of its waits in which ``as_completed`` fetched results
    nbytes: Ints  # of the pickled graph
    parent: Ints  # the row of the task that submitted it
    follows: Floats  # its strand's graph before; NaN for none, or after a wait that names no result
    strand_woke: Floats  # that strand's last wait since then ended; NaN for none
    strand_waited: Floats  # the length of those waits
    strand_cpu: Floats  # its thread's CPU time since then; NaN on an event loop

    def __len__(self) -> int:
        return len(self.sent)


@dataclass(frozen=True)
class Waits:
    """One row per wait of the client that gave it a new result, in order.

    Empty if the client also waited in a way that names no task, such as polling or ``await``.
    """

    began: Floats
    busy: Floats  # the client's own time from the start of the recording until then
    any_order: Flags  # it took whichever result came first, as ``as_completed`` does
    among: Floats  # from 1, each ``as_completed`` that was followed to its end; else 0

    def __len__(self) -> int:
        return len(self.began)


@dataclass(frozen=True)
class Transfers:
    """One row per fetch of a batch of results by one worker from another."""

    start: Floats
    duration: Floats
    nbytes: Ints
    source: Ints
    target: Ints

    def __len__(self) -> int:
        return len(self.start)


@dataclass(frozen=True)
class Cancellations:
    """One row per task that had its inputs, and was cancelled or released before it ended.

    Steps of which no task ever started are left out.
    """

    time: Floats
    step: Ints
    submission: Ints
    task: Ints  # its row of Tasks, if it had started

    def __len__(self) -> int:
        return len(self.time)


@dataclass(frozen=True)
class Step:
    name: str
    known_s: float | None = None  # the scheduler's estimate of one task, before the recording
    barrier: bool = False  # of a P2P shuffle


@dataclass(frozen=True)
class Worker:
    name: str
    threads: int
    host: int = 0  # workers that share a machine's cores share a number, containers too
    cores: int | None = None  # logical cores that the process may use
    quota: float | None = None  # its container's CPU limit, in cores
    memory_limit: int = 0  # bytes; 0 for none
    resources: dict[str, float] = field(default_factory=dict)
    joined: float = 0.0
    left: float | None = None
    item_s: float | None = None  # to serialise one small item of a list


@dataclass(frozen=True)
class Restriction:
    workers: tuple[int, ...] | None = None  # by worker or by host; None for any
    loose: bool = False
    resources: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Lock:
    leases: int = 1
    per_worker: bool | None = None  # each process has its own, as with a SerializableLock
    by_process: bool | None = None  # a process holds it for all its threads, as with lockf
    sqlite: bool | None = None  # a database's, whose writers sleep ever longer between tries


@dataclass(frozen=True)
class Settings:
    """The scheduler's own settings and state, as the recording began."""

    saturation: float = 1.1  # infinite when queuing is off
    stealing: bool = True
    steal_interval_s: float = 1.0
    steal_phase_s: float | None = None  # when stealing first ran, if known
    bandwidth: float = 100e6  # its estimate, in bytes a second
    unknown_task_s: float = 0.5
    spill_fraction: float | None = 0.6  # of a worker's memory limit


@dataclass(frozen=True)
class Trace:
    wall_s: float
    tasks: Tasks
    submissions: Submissions
    waits: Waits
    transfers: Transfers
    cancellations: Cancellations
    steps: tuple[Step, ...]
    workers: tuple[Worker, ...]
    restrictions: tuple[Restriction, ...] = ()
    locks: tuple[Lock, ...] = ()
    settings: Settings = field(default_factory=Settings)
    dask_version: str = ""
    other_work_s: float = 0.0  # task time of other clients on the pool meanwhile
    client_host: int | None = None  # the workers' host that the client ran on too
    client_has_scheduler: bool | None = None  # in its own process, as with a LocalCluster
    problems: tuple[str, ...] = ()  # why the recording is incomplete, a sentence each
    notes: tuple[str, ...] = ()  # what else it could not see or follow, a sentence each
    facts: dict[str, Any] = field(default_factory=dict)  # counts that the job chose to store

    @property
    def launching(self) -> Flags:
        """Per task, whether it submitted tasks of its own."""
        launched = self.tasks.submission[self.tasks.submission >= 0]
        return np.isin(np.arange(len(self.tasks)), self.submissions.parent[launched])

    @property
    def seceding(self) -> Flags:
        """Per task, whether it may have given up its thread."""
        return self.launching | (self.tasks.seceded > 0)

    @property
    def complete(self) -> bool:
        return not self.problems
