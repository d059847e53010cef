"""Take each recorded duration apart: what is the task's own, and what was waiting for others."""

from dataclasses import dataclass

import numpy as np

from dasklimits.replay.engine.clock import SWITCH_INTERVAL_S
from dasklimits.replay.engine.running import slowdown
from dasklimits.replay.engine.state import AS_SQLITE
from dasklimits.replay.packing import Packing
from dasklimits.trace.intervals import concurrency, groups_of
from dasklimits.trace.model import Floats, Ints, Outcome, Trace

BRIEF_S = 0.0003  # so little CPU time is Dask's own wrapping of the task, which holds the GIL
SHORTEST_STRETCH_S = 0.00002  # no other thread wakes in time to take the GIL in a shorter one
USUAL_STRETCH_S = 0.003
CACHE_BYTES = 4e6
LEAST_APPETITE = 0.25


@dataclass
class Costs:
    """Per task. The columns of the same names in Nodes."""

    idle_s: Floats
    gil_s: Floats
    cpu_s: Floats
    width: Floats
    stretch_s: Floats
    appetite: Floats
    scratch: Floats
    lock: Ints
    locked_s: Floats
    locked_cpu: Floats
    retry_s: Floats
    away_s: Floats
    drawn: Floats
    warm_kind: Ints

    @property
    def work_s(self) -> Floats:
        return self.idle_s + self.gil_s + self.cpu_s + self.locked_s


def own_costs(trace: Trace, quota: float | None, packing: Packing) -> Costs:
    tasks = trace.tasks
    duration = np.where(tasks.outcome == Outcome.DATA, 0.0, np.nan_to_num(tasks.duration))
    cpu = np.clip(np.nan_to_num(tasks.cpu), 0, duration)
    core_wait = np.clip(np.nan_to_num(tasks.core_wait), 0, duration - cpu)
    if quota and quota < 1:
        # Some kernels count the time that a container is throttled as neither CPU nor queue.
        core_wait = np.clip(cpu / quota - cpu, core_wait, duration - cpu)
    lock, lock_held = _among_all_writers(trace, _locks(trace))
    lock_wait = np.clip(np.nan_to_num(tasks.lock_wait) * (lock >= 0), 0, duration - cpu - core_wait)
    idle = np.maximum(duration - cpu - core_wait - lock_wait, 0)

    # The GIL's holder keeps it while it waits for a core, but most who wait so do not hold it.
    process, host = _places(trace)
    together = 1 + _beside(trace, process, duration, np.ones(len(cpu)))
    runnable = cpu + core_wait / together
    gil_share = np.where(cpu < BRIEF_S, 1.0, _gil_share(trace, duration, runnable))
    # For each second that a task holds the GIL, it waits up to one for each task beside it.
    queued = gil_share * runnable * (together - 1)
    # Native code waits too, whenever it needs the GIL for a moment.
    stretch = _stretches(trace)
    beside = _beside(trace, process, duration, gil_share * runnable / np.maximum(duration, 1e-9))
    stalled = (1 - gil_share) * (cpu >= BRIEF_S) * np.minimum(beside, 1) * duration
    stalled *= SWITCH_INTERVAL_S / (SWITCH_INTERVAL_S + stretch)
    waiting = _step_ratio(
        trace, queued + np.minimum(stalled, cpu * SWITCH_INTERVAL_S / stretch), idle
    )
    idle *= np.where(waiting > 0.8, 0.0, 1 - waiting)
    # Samples miss the moments when the GIL changes hands. Threads that queue for it, and use one
    # core between them, hold it throughout.
    one_core = _step_ratio(trace, runnable * together, duration) < 1.15
    gil_share[(waiting > 0.6) & (gil_share > 0.5) & (together > 1.5) & one_core] = 1.0

    # Pure Python also stands still while the worker's loop has the GIL, or while it serialises
    # results, which the replay works out anew.
    python = gil_share * _step_ratio(trace, runnable, duration) > 0.3
    idle -= np.minimum(idle, packing.beside * duration) * python
    yielded = np.minimum(idle, np.minimum(np.nan_to_num(tasks.worker_cpu), 0.1 * cpu))
    yielded *= gil_share == 1
    idle = idle - yielded

    # Tasks that share caches slow one another, which the replay works out anew.
    scratch = _scratch(trace)
    appetite = _appetite(trace, scratch)
    sharing = _beside(trace, host, duration, runnable / np.maximum(duration, 1e-9)) + 1
    served = np.minimum(_step_ratio(trace, cpu, cpu + core_wait) + 0.05, 1) if not quota else 1.0
    cpu = cpu / slowdown(appetite, sharing, served)  # type: ignore[arg-type]

    # A task that hands its work to native threads seems idle while they run.
    native = np.maximum(np.nan_to_num(tasks.native_cpu) - packing.beside * duration, 0)
    native[_step_ratio(trace, native, duration) < 0.1] = 0
    handed = np.minimum(idle, native)
    free = cpu * (1 - gil_share) + handed
    # Its thread was then seen asleep because it waited for them, and not for the GIL.
    stretch = np.fmax(stretch, USUAL_STRETCH_S * (_step_ratio(trace, handed, free) > 0.5))
    most = max((worker.cores or 1024 for worker in trace.workers), default=1)
    width = np.clip((cpu * (1 - gil_share) + native) / np.maximum(free, 1e-9), 1, most)

    costs = Costs(
        idle_s=idle - handed,
        gil_s=cpu * gil_share,
        cpu_s=free,
        width=width,
        stretch_s=stretch,
        appetite=appetite,
        scratch=scratch,
        lock=lock,
        locked_s=np.zeros(len(cpu)),
        locked_cpu=np.zeros(len(cpu)),
        retry_s=_retry_s(trace, lock),
        away_s=np.zeros(len(cpu)),
        drawn=np.zeros(len(cpu)),
        warm_kind=np.zeros(len(cpu), np.int64),
    )
    for _, rows in groups_of(costs.lock):
        # The shortest wait is the cost of asking, which no pool avoids.
        asking_s = lock_wait[rows].min() if len(rows) > 1 else 0.0
        costs.idle_s[rows] += asking_s
        held_s = lock_held[rows]
        held_s *= 1 - core_wait[rows] / np.maximum(duration - lock_wait, 1e-9)[rows]
        hold(costs, rows, held_s + asking_s / 2)
    return costs


def _locks(trace: Trace) -> Ints:
    """A lock that a module makes as it is imported has another name on each worker."""
    lock, worker = trace.tasks.lock.copy(), trace.tasks.worker
    local = np.array([*(bool(each.per_worker) for each in trace.locks), False])[lock]
    mains = [np.bincount(lock[rows]).argmax() for _, rows in groups_of(np.where(local, worker, -1))]
    own = [main for main in mains if np.ptp(worker[lock == main]) == 0]
    lock[np.isin(lock, own)] = own[:1] or 0
    # One that only a worker's first task holds, as it loads a model, guards a warm-up.
    steps = np.bincount(trace.tasks.step)
    for _, rows in groups_of(np.where(local, lock, -1)):
        holders = rows[trace.tasks.lock_held[rows] > 0]
        most = max(trace.workers[number].threads for number in np.unique(worker[rows]))
        few = len(holders) and np.bincount(worker[holders]).max() <= most
        if few and steps[trace.tasks.step[holders]].min() > 2 * len(holders):
            lock[rows] = -1
    return lock


def _among_all_writers(trace: Trace, lock: Ints) -> tuple[Ints, Floats]:
    """Samples meet only some of a step's brief writes to a database, and overrate those."""
    tasks, held_s = trace.tasks, np.nan_to_num(trace.tasks.lock_held)
    sqlite = np.array([*(bool(each.sqlite) for each in trace.locks), False])[lock]
    shared = sqlite & (np.bincount(lock + 1)[lock + 1] >= 3)
    alike = np.isin(tasks.step, tasks.step[shared]) & (shared | (lock < 0))
    for _, rows in groups_of(np.where(alike & (tasks.outcome != Outcome.DATA), tasks.step, -1)):
        missed = rows[lock[rows] < 0]
        lock[missed] = np.resize(lock[rows[shared[rows]]], len(missed))
        held_s[rows] = held_s[rows].mean()
    return lock, held_s


def _retry_s(trace: Trace, lock: Ints) -> Floats:
    """All of a lock's tasks ask for it as those that were refused did."""
    seen = trace.tasks.lock_retry
    retry_s = np.array([*(AS_SQLITE if each.sqlite else 0.0 for each in trace.locks), 0.0])
    for number, rows in groups_of(np.where(seen > 0, lock, -1)):
        retry_s[number] = np.median(seen[rows])
    return retry_s[lock]


def hold(costs: Costs, rows: Ints, seconds: Floats) -> None:
    """Count this much of the tasks' time as spent under their lock: first the idle part."""
    locked = np.clip(seconds, 0, costs.work_s[rows])
    from_idle = np.minimum(locked, costs.idle_s[rows])
    on_cpu = costs.gil_s[rows] + costs.cpu_s[rows]
    kept = np.clip(1 - (locked - from_idle) / np.maximum(on_cpu, 1e-12), 0, 1)
    costs.idle_s[rows] -= from_idle
    costs.gil_s[rows] *= kept
    costs.cpu_s[rows] *= kept
    costs.locked_s[rows] = locked
    costs.locked_cpu[rows] = 1 - from_idle / np.maximum(locked, 1e-12) - (locked == 0)


def _step_ratio(trace: Trace, top: Floats, bottom: Floats) -> Floats:
    """Per task, the ratio of two sums over its step."""
    step = trace.tasks.step
    return (np.bincount(step, top) / np.maximum(np.bincount(step, bottom), 1e-12))[step]


def _gil_share(trace: Trace, duration: Floats, runnable: Floats) -> Floats:
    """The share of a step's CPU time for which it holds the GIL. Unsampled, it is a half."""
    step = trace.tasks.step
    samples = np.bincount(step, np.nan_to_num(trace.tasks.gil_samples))[step]
    held = np.bincount(step, np.nan_to_num(trace.tasks.gil_held))[step]
    share = held / np.maximum(samples, 1) * _step_ratio(trace, duration, runnable)
    return np.where(samples < 1, 0.5, np.where(share > 0.8, 1.0, np.maximum(share, 0)))


def _stretches(trace: Trace) -> Floats:
    """The fewer times that a step was seen to ask for the GIL, the more is assumed."""
    step = trace.tasks.step
    watched = np.bincount(step, np.nan_to_num(trace.tasks.gil_watched))
    asked = np.bincount(step, np.nan_to_num(trace.tasks.gil_asked))
    stretch = (watched + USUAL_STRETCH_S / 2 / (1 + asked) ** 2) / np.maximum(asked, 0.5)
    return np.maximum(stretch, SHORTEST_STRETCH_S)[step]


def _scratch(trace: Trace) -> Floats:
    """A task that no sample met counts as the mean of its step."""
    scratch = trace.tasks.scratch
    known = np.isfinite(scratch)
    return np.where(known, scratch, _step_ratio(trace, np.nan_to_num(scratch), known * 1.0))


def _appetite(trace: Trace, scratch: Floats) -> Floats:
    """How much a task minds sharing caches, by the bytes that it handles."""
    tasks = trace.tasks
    return np.clip((scratch + tasks.input_bytes + tasks.nbytes) / CACHE_BYTES, LEAST_APPETITE, 1)


def _places(trace: Trace) -> tuple[Ints, Ints]:
    """Per task, the worker whose GIL and the host whose cores it shared with others, or -1."""
    worker = np.where(trace.launching, -1, trace.tasks.worker)
    threaded = np.array([*(w.threads > 1 for w in trace.workers), False])[worker]
    threaded |= np.isin(worker, worker[trace.tasks.seceded > 0])
    return np.where(threaded, worker, -1), np.array([*(w.host for w in trace.workers), -1])[worker]


def _beside(trace: Trace, place: Ints, duration: Floats, weight: Floats) -> Floats:
    """The summed weight of the others that ran in each task's place, on average while it did."""
    beside = np.zeros(len(duration))
    for _, rows in groups_of(place, least=2):
        start = np.nan_to_num(trace.tasks.start[rows])
        beside[rows] = concurrency(start, duration[rows], weight[rows]) - weight[rows]
    return beside
