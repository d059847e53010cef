"""A worker: it fetches inputs, runs tasks by priority, and shares its GIL among its threads."""

from dasklimits.replay.engine.clock import (
    BRIEF_S,
    CORE_GIVEN,
    CPU_DONE,
    GIL_DONE,
    IDLE_DONE,
    INPUTS_SENT,
    LOCK_DONE,
    RESULTS_SENT,
    STALLED,
    SWITCH_INTERVAL_S,
    TASK_ENDED,
    TASKS_READ,
    THROTTLED,
    at,
    at_cpu,
    chance,
    chore,
    cold_s,
    gil_wait_s,
    jittered,
    send,
    serve,
)
from dasklimits.replay.engine.data import (
    fetch_inputs,
    return_memory,
    send_shards,
    take_memory_s,
    unspill_s,
)
from dasklimits.replay.engine.heaps import pop_task, push_task
from dasklimits.replay.engine.placement import TIES
from dasklimits.replay.engine.quota import allowed_by
from dasklimits.replay.engine.state import FETCHING, FINISHED, NEVER, NONE, READY, RUNNING, State

# An event about a task's inputs names its worker too, as the task may be stolen meanwhile.
WORKER_BITS = 16
WORKER_MASK = (1 << WORKER_BITS) - 1

# More CPU time, at most, for a task with much data: beside others, and taking turns on a core.
SHARED_CACHE, SHARED_CORE = 0.08, 0.15
LONGEST_UNEVEN_S = 0.05
REFILL_S = 0.0015  # only so much of a task runs on cold caches
WAKING_S = 0.0001  # of a thread that has waited for the GIL
LEAST_STALL_S = 0.0002


def read_tasks(s: State, first: int) -> None:
    """A batch of tasks arrives. Half of a task's cost to the loop falls here, half at its end."""
    world = s.world[0]
    w = s.tasks[first].worker
    cost_s = world.worker_batch_s
    t = first
    while t != NONE:
        task = s.tasks[t]
        cost_s += world.worker_task_s / 2 + task.setup_s
        cost_s += world.worker_input_s * (task.end_input - task.first_input)
        missing_s = s.steps[task.step].warm_setup_s - s.workers[w].imported_s
        if missing_s > 0:
            s.workers[w].imported_s += missing_s
            cost_s += missing_s
        t = task.next_message
    serve(s, w, cost_s, TASKS_READ, first)


def accept_tasks(s: State, first: int) -> None:
    """WorkerState._handle_compute_task"""
    world = s.world[0]
    world.stamp += 1
    t = first
    while t != NONE:
        task = s.tasks[t]
        task.state = FETCHING
        task.fetched = fetch_inputs(s, t)
        if task.fetched > world.now:
            at(s, task.fetched, INPUTS_SENT, t << WORKER_BITS | task.worker)
        else:
            make_ready(s, t)
        t = task.next_message


def accept_inputs(s: State, t: int, w: int) -> None:
    task = s.tasks[t]
    if task.state == FETCHING and task.worker == w and task.fetched <= s.world[0].now:
        make_ready(s, t)


def make_ready(s: State, t: int) -> None:
    """Of tasks with equal priority, a worker runs the latest first."""
    world, task = s.world[0], s.tasks[t]
    task.state = READY
    s.workers[task.worker].needed_bytes -= task.fetching_bytes
    task.fetching_bytes = 0.0
    world.arrivals += 1
    push_ready(s, t, task.rank * TIES - world.arrivals)
    start_tasks(s, task.worker)


def push_ready(s: State, t: int, key: float) -> None:
    worker = s.workers[s.tasks[t].worker]
    if need(s, t) > 0:
        worker.constrained = push_task(s.tasks, worker.constrained, t, key)
    else:
        worker.ready = push_task(s.tasks, worker.ready, t, key)


def need(s: State, t: int) -> float:
    restriction = s.tasks[t].restriction
    return 0.0 if restriction == NONE else s.restrictions[restriction].need


def resource_of(s: State, t: int) -> int:
    task = s.tasks[t]
    return task.worker * s.world[0].resources + s.restrictions[task.restriction].resource


def start_tasks(s: State, w: int) -> None:
    """WorkerState._next_ready_task"""
    worker = s.workers[w]
    while worker.running < s.world[0].threads:
        t = worker.constrained
        if (
            t != NONE
            and s.used[resource_of(s, t)] + need(s, t) < 1 + 1e-9
            and (worker.ready == NONE or s.tasks[t].key < s.tasks[worker.ready].key)
        ):
            worker.constrained = pop_task(s.tasks, t)
            s.used[resource_of(s, t)] += need(s, t)
        elif worker.ready != NONE:
            t = worker.ready
            worker.ready = pop_task(s.tasks, t)
        else:
            return
        start(s, t)


def start(s: State, t: int) -> None:
    """A task runs off the CPU, then under the GIL, then free of it, then under its lock."""
    world, task = s.world[0], s.tasks[t]
    step = s.steps[task.step]
    s.workers[task.worker].running += 1
    task.state = RUNNING
    # The loop needs the GIL to end one task and to hand over the next, and so does the thread.
    task.start = world.now + jittered(world, world.handoff_s) + 3 * gil_wait_s(s, task.worker)
    if misplaced(s, t):
        at(s, task.start + world.fetch_s, LOCK_DONE, t)
        return
    reading_s = unspill_s(s, t)
    if reading_s > 0:
        chore(s, task.worker, reading_s)
        task.start += s.loops[task.worker].free - world.cpu_clock
    if step.crowding != 0:
        factor = 1 + step.crowding * (min(step.processing, world.workers * world.threads) - 1)
        task.idle_s *= factor
        task.gil_s *= factor
        task.cpu_s *= factor
    task.cpu_s += take_memory_s(s, t)
    if step.warm != NONE:
        warm_up(s, t)
    if step.barrier:
        for w in range(world.workers):
            task.idle_s = max(
                task.idle_s,
                s.workers[w].link_free - task.start,
                s.loops[w].free - world.cpu_clock,
            )
    at(s, task.start + task.idle_s, IDLE_DONE, t)


def misplaced(s: State, t: int) -> bool:
    """ShuffleRun._ensure_output_worker: only once it starts does a task ask where it belongs."""
    return s.tasks[t].shard not in (NONE, s.tasks[t].worker)


def warm_up(s: State, t: int) -> None:
    """A worker's first task of a step pays for imports and caches, and others wait for it."""
    task = s.tasks[t]
    step = s.steps[task.step]
    slot = task.worker * s.world[0].warm_steps + step.warm
    if s.warmed[slot] == 0:
        s.warmed[slot] = task.start + step.warm_idle_s + step.warm_gil_s
        task.idle_s += step.warm_idle_s
        task.gil_s += step.warm_gil_s
    else:
        task.idle_s += max(0.0, s.warmed[slot] - task.start)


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
    task.allowed_by = allowed_by(s, task.worker, task.gil_s + task.cpu_s * task.width)
    if task.gil_s == 0:
        take_cpu(s, t)
        return
    worker = s.workers[task.worker]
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


def share_gil(s: State, w: int, change: int) -> None:
    """Tasks under one GIL advance alike. Together they use one core."""
    world, worker = s.world[0], s.workers[w]
    if worker.gil_count:
        worker.gil_held_s += world.cpu_clock - worker.gil_seen
        worker.gil_clock += (world.cpu_clock - worker.gil_seen) / worker.gil_count
        world.on_cpu -= 1
    worker.gil_seen = world.cpu_clock
    worker.gil_count += change
    if worker.gil_count:
        world.on_cpu += 1


def time_gil(s: State, w: int) -> None:
    world, worker = s.world[0], s.workers[w]
    left = max(0.0, s.tasks[worker.gil_tasks].key - worker.gil_clock)
    worker.gil_due = world.cpu_clock + left * worker.gil_count
    at_cpu(s, worker.gil_due, GIL_DONE, w)


def take_cpu(s: State, t: int) -> None:
    world, task = s.world[0], s.tasks[t]
    if task.cpu_s == 0:
        take_lock(s, t)
    else:
        world.on_cpu += task.width
        task.gil_mark = gil_held_s(s, task.worker)
        cpu_s = task.cpu_s + cold_s(world, min(task.cpu_s, REFILL_S))
        at_cpu(s, world.cpu_clock + cpu_s, CPU_DONE, t)


def gil_held_s(s: State, w: int) -> float:
    worker = s.workers[w]
    return worker.gil_held_s + (s.world[0].cpu_clock - worker.gil_seen) * (worker.gil_count > 0)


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
    first = best = task.lock * world.most_leases
    for lease in range(first, first + world.most_leases):
        if s.leases[lease] < s.leases[best]:
            best = lease
    s.leases[best] = max(s.leases[best], world.now) + task.locked_s
    at(s, s.leases[best], LOCK_DONE, t)


def stop(s: State, t: int) -> None:
    world, task = s.world[0], s.tasks[t]
    task.stop = world.now
    if not misplaced(s, t):
        return_memory(s, t)
    serve(s, task.worker, world.worker_task_s / 2, TASK_ENDED, t)


def end_task(s: State, t: int) -> None:
    """WorkerState._handle_execute_success"""
    world, task = s.world[0], s.tasks[t]
    w = task.worker
    task.state = FINISHED
    s.workers[w].running -= 1
    if need(s, t) > 0:
        s.used[resource_of(s, t)] -= need(s, t)
    send(s, world.workers + w, RESULTS_SENT, t)
    start_tasks(s, w)
    if task.shuffled > 0 and not misplaced(s, t):
        send_shards(s, t)
