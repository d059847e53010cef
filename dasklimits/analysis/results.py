"""What the analysis of a trace finds. Every view reads these, and computes nothing of its own.

Times are seconds. Sentences are plain text that may hold a user's names: views escape them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

from numpy.typing import NDArray

from dasklimits.analysis import amdahl
from dasklimits.analysis.distribute import Verdict
from dasklimits.replay.job import Pool
from dasklimits.trace.model import Flags, Floats, Ints


class Cause(StrEnum):
    SERIAL_STEP = "serial-step"
    CLIENT = "client"
    FEW_PARTITIONS = "few-partitions"
    SKEW = "skew"
    DEPENDENCIES = "dependencies"
    SCHEDULER = "scheduler"
    PLACEMENT = "placement"
    TRANSFER = "transfer"
    GIL = "gil"
    CPU_CONTENTION = "cpu-contention"
    SHARED_RESOURCE = "shared-resource"
    SPILL = "spill"
    RECOMPUTE = "recompute"
    RESTRICTIONS = "restrictions"
    WARM_UP = "warm-up"  # of a fresh pool and not of the job: it is accounted for, but is no limit


@dataclass(frozen=True)
class StepTally:
    name: str
    tasks: int
    kind: Literal["streaming", "blocking"]
    serial_s: float
    parallel_s: float
    work_share: float
    path_share: float  # of the span
    stage: int  # from 1
    nbytes: int  # of its results


@dataclass(frozen=True)
class Edge:
    source: int  # into Tally.steps
    target: int
    wide: bool
    nbytes: int


@dataclass(frozen=True)
class Stage:
    number: int  # from 1
    steps: tuple[int, ...]  # into Tally.steps
    bytes_in: int  # that cross the boundary from earlier stages


@dataclass(frozen=True)
class Tally:
    """What needs no replay."""

    problems: tuple[str, ...]  # why the recording is incomplete; every view must show them
    pool: Pool  # as recorded
    tasks: int
    wall_s: float
    span_s: float
    serial_s: float
    client_s: float
    parallel_s: float
    steps: tuple[StepTally, ...]  # in the order that data flows
    edges: tuple[Edge, ...]
    stages: tuple[Stage, ...]

    @property
    def complete(self) -> bool:
        return not self.problems

    @property
    def work_s(self) -> float:
        return self.serial_s + self.parallel_s

    @property
    def one_thread_s(self) -> float:
        """The job on one thread with no overhead. Every speedup is against this."""
        return self.work_s + self.client_s

    @property
    def serial_fraction(self) -> float:
        return amdahl.serial_fraction(self.serial_s + self.client_s, self.parallel_s)

    @property
    def ceiling(self) -> float:
        return amdahl.ceiling(self.serial_fraction)

    @property
    def task_ceiling(self) -> float:
        """The ceiling of the tasks alone, without client time."""
        return amdahl.ceiling(amdahl.serial_fraction(self.serial_s, self.parallel_s))

    def speedup(self, wall_s: float) -> float:
        return self.one_thread_s / wall_s if wall_s > 0 else math.inf

    def amdahl_s(self, threads: int, users: int = 1) -> float:
        """The wall time if the parallel time divided perfectly."""
        return self.serial_s + self.client_s + users * self.parallel_s / threads

    def bound_s(self, threads: int, users: int = 1) -> float:
        """The critical-path bound: no schedule of today's tasks is faster."""
        each_s = self.work_s / threads
        return max(self.span_s, self.client_s + each_s, users * each_s)


@dataclass(frozen=True)
class Stretches:
    start: Floats
    stop: Floats
    step: Ints  # into Tally.steps; -1 for the client


@dataclass(frozen=True)
class Timeline:
    """The run as recorded. The arrays hold one entry per attempt that ran."""

    workers: tuple[str, ...]
    key: NDArray[Any]
    worker: Ints  # into workers
    thread: Ints  # from 0 within the worker
    step: Ints  # into Tally.steps
    start: Floats
    stop: Floats
    critical: Flags
    serial: Stretches  # when the tasks ran whose time is serial
    client: Stretches


@dataclass(frozen=True)
class Loss:
    cause: Cause
    step: str | None
    lost_s: float  # of wall time; times the pool's threads, it is thread time


@dataclass(frozen=True)
class Account:
    """One replay, explained: ``wall_s`` is ``useful_s`` plus every ``lost_s``."""

    pool: Pool
    wall_s: float
    useful_s: float  # useful work over the pool's threads
    losses: tuple[Loss, ...]  # one per cause, largest first


@dataclass(frozen=True)
class Limit:
    cause: Cause
    step: str | None
    lost_s: float
    pool: Pool  # that it is sized on: the recorded one, or the next larger
    share: float  # of the wall time on that pool
    summary: str  # a phrase that completes "The first limit is ..."
    evidence: str
    remedy: str


@dataclass(frozen=True)
class Change:
    cause: Cause
    step: str | None
    action: str
    pool: Pool
    before_s: float
    wall_s: float
    options: tuple[str, ...] = ()  # of `predict`, where it can replay the change

    @property
    def gain_s(self) -> float:
        return self.before_s - self.wall_s


@dataclass(frozen=True)
class Outlook:
    """The three answers for one pool."""

    pool: Pool
    amdahl_s: float
    bound_s: float
    wall_s: float  # by replay
    low_s: float
    high_s: float
    peak_bytes: float  # on the fullest worker
    spills: bool
    price: float | None = None  # per core-hour

    @property
    def core_s(self) -> float:
        return min(self.pool.cores or math.inf, self.pool.size) * self.wall_s

    @property
    def cost(self) -> float | None:
        return None if self.price is None else self.price * self.core_s / 3600


@dataclass(frozen=True)
class Deadline:
    deadline_s: float
    met_by: Outlook | None  # the smallest pool that meets it
    answer: str


@dataclass(frozen=True)
class Sizing:
    fastest: Outlook
    recommended: Outlook  # the smallest within 10% of the fastest
    deadline: Deadline | None = None
    price: float | None = None  # per core-hour


@dataclass(frozen=True)
class Distribution:
    verdict: Verdict
    reason: str


@dataclass(frozen=True)
class OwnError:
    """The replay of the recorded pool against the real run."""

    real_s: float
    replay_s: float

    @property
    def error(self) -> float:
        return self.replay_s / self.real_s - 1 if self.real_s > 0 else 0.0


@dataclass(frozen=True)
class Point:
    outlook: Outlook
    account: Account


@dataclass(frozen=True)
class Analysis:
    tally: Tally
    verdict: tuple[str, str, str]  # how fast it can get, on how many workers, what is in the way
    warnings: tuple[str, ...]  # to show before the verdict: an incomplete trace, a poor replay
    limits: tuple[Limit, ...]  # largest first; none for a job that scales well
    changes: tuple[Change, ...]  # largest gain first
    accounts: tuple[Account, ...]  # the recorded pool first
    outlooks: tuple[Outlook, ...]  # a few pools, smallest first
    sizing: Sizing
    distribution: Distribution
    own_error: OwnError
    uncovered: tuple[str, ...]  # what the trace holds and the model does not cover
    assumptions: tuple[tuple[str, str], ...]  # a figure's name, and what it rests on
    timeline: Timeline = field(repr=False, compare=False)
    make_curve: Callable[[], tuple[Point, ...]] = field(repr=False, compare=False)

    @cached_property
    def curve(self) -> tuple[Point, ...]:
        """Pools from one thread to past the fastest, one of each size. It takes many replays."""
        return self.make_curve()
