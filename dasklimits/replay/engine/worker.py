"""A worker: it fetches inputs, and starts tasks by priority."""

from dasklimits.replay.engine.clock import (
    IDLE_DONE,
    INPUTS_COPIED,
    INPUTS_READ,
    INPUTS_SENT,
    LOCK_DONE,
    RESULTS_SENT,
    TASKS_READ,
    TASKS_SENT,
    at,
    at_cpu,
    chore,
    gil_wait_s,
    jittered,
    link,
    put_off,
    send,
    serve,
)
from dasklimits.replay.engine.data import fetch_inputs, send_shards, take_memory_s, unspill_s
from dasklimits.replay.engine.gil import interrupt
from dasklimits.replay.engine.heaps import pop_task, push_task
from dasklimits.replay.engine.placement import TIES
from dasklimits.replay.engine.running import misplaced
from dasklimits.replay.engine.state import FETCHING, FINISHED, NONE, READY, RUNNING, State

# An event about a task's inputs names its worker too, as the task may be stolen meanwhile.
WORKER_BITS = 16
WORKER_MASK = (1 << WORKER_BITS) - 1


def read_tasks(s: State, first: int) -> None:
    """A batch of tasks arrives. Half of a task's cost to the loop falls here, half at its end."""
    if put_off(s, TASKS_SENT, first):
        return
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


def copy_inputs(s: State, t: int, w: int) -> None:
    """On crowded cores, the senders and the link may be later than when the task asked."""
    world, packed_by = s.world[0], s.tasks[t].packed_by
    if packed_by > world.cpu_clock:
        at_cpu(s, packed_by, INPUTS_SENT, t << WORKER_BITS | w)
    elif s.loops[link(world, w)].free > world.cpu_clock:
        serve(s, link(world, w), 0.0, INPUTS_COPIED, t << WORKER_BITS | w)
    else:
        read_inputs(s, t, w)


def read_inputs(s: State, t: int, w: int) -> None:
    unpack_s, s.tasks[t].unpack_s = s.tasks[t].unpack_s, 0.0
    interrupt(s, w, unpack_s)
    serve(s, w, unpack_s, INPUTS_READ, t << WORKER_BITS | w)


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
        if s.tasks[t].cancelled:
            give_back(s, t)
        else:
            start(s, t)


def give_back(s: State, t: int) -> None:
    if need(s, t) > 0:
        s.used[resource_of(s, t)] -= need(s, t)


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


def warm_up(s: State, t: int) -> None:
    """A worker's first task of a step pays for imports and caches, and others wait for it."""
    task = s.tasks[t]
    step = s.steps[task.step]
    slot = task.worker * s.world[0].warm_kinds + step.warm + task.warm_kind
    if s.warmed[slot] == 0:
        s.warmed[slot] = task.start + step.warm_idle_s + step.warm_gil_s
        task.idle_s += step.warm_idle_s
        task.gil_s += step.warm_gil_s
    else:
        task.idle_s += max(0.0, s.warmed[slot] - task.start)


def end_task(s: State, t: int) -> None:
    """WorkerState._handle_execute_success"""
    world, task = s.world[0], s.tasks[t]
    w = task.worker
    task.state = FINISHED
    s.workers[w].running -= 1
    give_back(s, t)
    send(s, world.workers + w, RESULTS_SENT, t)
    start_tasks(s, w)
    if task.shuffled > 0 and not misplaced(s, t):
        send_shards(s, t)
