"""A running task: its turns at a core, the GIL and its lock."""

import math

from dasklimits.replay.engine.clock import (
    BRIEF_S,
    CORE_GIVEN,
    CPU_DONE,
    LOCK_DONE,
    LOCK_GIVEN,
    LOCKED_CPU_DONE,
    STALLED,
    SWITCH_INTERVAL_S,
    TASK_ENDED,
    THROTTLED,
    at,
    at_cpu,
    chance,
    cold_s,
    put_off,
    serve,
)
from dasklimits.replay.engine.data import return_memory
from dasklimits.replay.engine.gil import gil_held_s, share_gil, time_gil
from dasklimits.replay.engine.heaps import pop_task, push_task
from dasklimits.replay.engine.quota import allowed_by
from dasklimits.replay.engine.state import AS_SQLITE, NEVER, NONE, State

# More CPU time, at most, for a task with much data: beside others, and taking turns on a core.
SHARED_CACHE, SHARED_CORE = 0.04, 0.07
LONGEST_UNEVEN_S = 0.05
REFILL_S = 0.0015  # only so much of a task runs on cold caches
WAKING_S = 0.0001  # of a thread that has waited for the GIL
LEAST_STALL_S = 0.0002
THRASHING_S = 0.0002  # native code in shorter stretches begins to lose by threads
PASSING_S = 0.000002  # of the GIL, from one core to another
SQLITE_SLEEPS_MS = (1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100)  # sqliteDefaultBusyCallback
MOST_REFUSALS = 100  # then a task waits in line, which bounds the work of a replay


def misplaced(s: State, t: int) -> bool:
    """ShuffleRun._ensure_output_worker: only once it starts does a task ask where it belongs."""
    return s.tasks[t].shard not in (NONE, s.tasks[t].worker)


def ask_for_core(s: State, t: int) -> None:
    """Linux shares crowded cores unevenly, so tasks that began in step do not stay so."""
    world, task = s.world[0], s.tasks[t]
    crowd = min((world.on_cpu - world.looping + 1) / world.cores - 1, 1.0)
    cpu_s = task.cpu_s + (task.gil_s if s.workers[task.worker].gil_count == 0 else 0.0)
    if crowd > 0.25 and cpu_s > BRIEF_S:
        delay_s = crowd * min(cpu_s, LONGEST_UNEVEN_S) * chance(world)
        at(s, world.now + delay_s, CORE_GIVEN, t)
    else:
        take_gil(s, t)


def slowdown(appetite: float, sharing: float, served: float) -> float:
    """Of ``sharing`` threads that want one machine's cores, the share ``served`` has one."""
    return 1 + appetite * (SHARED_CACHE * (1 - 1 / sharing) + SHARED_CORE * (1 - served))


def take_gil(s: State, t: int) -> None:
    world, task = s.world[0], s.tasks[t]
    sharing = float(s.workers[task.worker].running)
    if world.cores < NEVER:
        sharing = max(world.on_cpu - world.looping, 0.0) + 1
    factor = slowdown(task.appetite, sharing, min(world.cores / sharing, 1.0))
    task.gil_s *= factor
    task.cpu_s *= factor
    side_by_side = world.cores > 1.5 * world.workers
    if task.stretch_s < THRASHING_S and s.workers[task.worker].running > 1 and side_by_side:
        # Threads that run side by side and pass the GIL ten times as often do worse than one.
        in_turns_s = task.cpu_s * min(math.log10(THRASHING_S / task.stretch_s), 1.0)
        task.gil_s += in_turns_s * task.width * (1 + PASSING_S / task.stretch_s)
        task.cpu_s -= in_turns_s
    task.allowed_by = allowed_by(s, task.worker, task.gil_s + task.cpu_s * task.width)
    if task.gil_s == 0:
        take_cpu(s, t)
        return
    worker = s.workers[task.worker]
    task.gil_s /= 1 - world.resting_cores  # heartbeats and monitors take their turns
    share_gil(s, task.worker, 1)
    if worker.gil_count == 1 or task.gil_s > LEAST_STALL_S:
        worker.gil_hold_s = min(task.gil_s / (1 + task.cpu_s / task.stretch_s), SWITCH_INTERVAL_S)
    worker.gil_tasks = push_task(s.tasks, worker.gil_tasks, t, worker.gil_clock + task.gil_s)
    time_gil(s, task.worker)


def release_gil(s: State, w: int) -> None:
    worker = s.workers[w]
    if worker.gil_count == 0 or worker.gil_due > s.world[0].cpu_clock:
        return  # another task has joined or left since this was timed
    t = worker.gil_tasks
    share_gil(s, w, -1)
    worker.gil_tasks = pop_task(s.tasks, t)
    if worker.gil_count:
        time_gil(s, w)
    take_cpu(s, t)


def take_cpu(s: State, t: int) -> None:
    world, task = s.world[0], s.tasks[t]
    if task.cpu_s == 0:
        take_lock(s, t)
    else:
        world.on_cpu += task.width
        task.gil_mark = gil_held_s(s, task.worker)
        cpu_s = task.cpu_s + cold_s(world, min(task.cpu_s, REFILL_S))
        at_cpu(s, world.cpu_clock + cpu_s, CPU_DONE, t)


def stall(s: State, t: int) -> None:
    """While another task had the GIL, native code waited for it after each of its stretches.

    The task makes that time up now, and may lose part of it again.
    """
    task = s.tasks[t]
    before, task.gil_mark = task.gil_mark, gil_held_s(s, task.worker)
    wait_s = s.workers[task.worker].gil_hold_s + WAKING_S
    lost_s = (task.gil_mark - before) * min(wait_s / (wait_s + task.stretch_s), 0.95)
    if lost_s > LEAST_STALL_S:
        at_cpu(s, s.world[0].cpu_clock + lost_s, STALLED, t)
    else:
        take_lock(s, t)


def take_lock(s: State, t: int) -> None:
    world, task = s.world[0], s.tasks[t]
    if task.allowed_by > world.now:
        at(s, task.allowed_by, THROTTLED, t)
        return
    if task.lock == NONE:
        stop(s, t)
        return
    first = best = task.lock * world.most_leases + task.worker * task.own_leases
    for lease in range(first, first + (task.own_leases if task.own_leases else world.most_leases)):
        if s.leases[lease] < s.leases[best]:
            best = lease
    if s.leases[best] > world.now and task.retry_s != 0 and task.refusals < MOST_REFUSALS:
        try_again(s, t, s.leases[best])
        return
    given = max(s.leases[best], world.now)
    task.allowed_by = s.leases[best] = given + task.locked_s
    at(s, given, LOCK_GIVEN, t)


def try_again(s: State, t: int, free: float) -> None:
    """The lock stands free while all who want it sleep, and those who came together stay so."""
    world, task = s.world[0], s.tasks[t]
    sleep_s, last = task.retry_s, len(SQLITE_SLEEPS_MS) - 1
    if sleep_s == AS_SQLITE:
        sleep_s = SQLITE_SLEEPS_MS[min(task.refusals, last)] / 1000
    if task.retry_s > 0 or task.refusals >= last:
        sleep_s *= (free - world.now) // sleep_s + 1
    task.refusals += 1
    at(s, world.now + sleep_s + 2 * WAKING_S * chance(world), THROTTLED, t)


def use_lock(s: State, t: int) -> None:
    world, task = s.world[0], s.tasks[t]
    world.on_cpu += 1
    at_cpu(s, world.cpu_clock + task.locked_s * task.locked_cpu, LOCKED_CPU_DONE, t)


def leave_lock(s: State, t: int) -> None:
    s.world[0].on_cpu -= 1
    at(s, max(s.world[0].now, s.tasks[t].allowed_by), LOCK_DONE, t)


def stop(s: State, t: int) -> None:
    world, task = s.world[0], s.tasks[t]
    if put_off(s, LOCK_DONE, t):
        return
    task.stop = world.now
    if not misplaced(s, t):
        return_memory(s, t)
    serve(s, task.worker, world.worker_task_s / 2, TASK_ENDED, t)
