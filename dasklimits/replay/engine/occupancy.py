"""The scheduler's books: which worker has which tasks, and how busy it believes each to be."""

from dasklimits.replay.engine.clock import TASKS_SENT, send
from dasklimits.replay.engine.data import add_replica, find_replica
from dasklimits.replay.engine.state import NEVER, NONE, SENT, State


def assign(s: State, t: int, w: int) -> None:
    """SchedulerState._add_to_processing"""
    world, task, worker = s.world[0], s.tasks[t], s.workers[w]
    task.state = SENT
    task.worker = w
    task.before = NONE
    task.after = worker.first_task
    if worker.first_task != NONE:
        s.tasks[worker.first_task].before = t
    worker.first_task = t
    for edge in range(task.first_input, task.end_input):
        if find_replica(s, s.inputs[edge], w) == NONE:
            add_replica(s, s.inputs[edge], w, NEVER)
            task.fetching_bytes += s.tasks[s.inputs[edge]].nbytes
    worker.needed_bytes += task.fetching_bytes
    if worker.processing < world.slots:
        world.free_slots -= 1
    world.assigned += 1
    count(s, task.step, w, 1)
    send(s, w, TASKS_SENT, t)


def unassign(s: State, t: int) -> None:
    """SchedulerState._exit_processing_common"""
    world, task = s.world[0], s.tasks[t]
    worker = s.workers[task.worker]
    if task.before == NONE:
        worker.first_task = task.after
    else:
        s.tasks[task.before].after = task.after
    if task.after != NONE:
        s.tasks[task.after].before = task.before
    worker.needed_bytes -= task.fetching_bytes
    task.fetching_bytes = 0.0
    if worker.processing <= world.slots:
        world.free_slots += 1
    count(s, task.step, task.worker, -1)


def count(s: State, step: int, w: int, change: int) -> None:
    world, worker = s.world[0], s.workers[w]
    worker.processing += change
    s.steps[step].processing += change
    world.occupancy += change * s.steps[step].estimate_s

    previous, load = NONE, worker.first_load
    while load != NONE and s.load_step[load] != step:
        previous, load = load, s.next_load[load]
    if load == NONE:
        load = world.loads
        world.loads += 1
        s.load_step[load], s.load_count[load] = step, 0
        s.next_load[load] = worker.first_load
        worker.first_load = load
    s.load_count[load] += change
    if s.load_count[load] == 0:
        if previous == NONE:
            worker.first_load = s.next_load[load]
        else:
            s.next_load[previous] = s.next_load[load]
    check_idle_saturated(s, w, occupancy_s(s, w))


def occupancy_s(s: State, w: int) -> float:
    """WorkerState.occupancy"""
    worker = s.workers[w]
    total = worker.needed_bytes / s.world[0].bandwidth
    load = worker.first_load
    while load != NONE:
        total += s.load_count[load] * s.steps[s.load_step[load]].estimate_s
        load = s.next_load[load]
    return total


def is_unoccupied(s: State, occupancy: float, processing: int) -> bool:
    """SchedulerState.is_unoccupied"""
    world = s.world[0]
    return processing < world.threads or occupancy < world.occupancy / world.workers / 2


def check_idle_saturated(s: State, w: int, occupancy: float) -> None:
    """SchedulerState.check_idle_saturated"""
    world, worker = s.world[0], s.workers[w]
    tasks, threads = worker.processing, world.threads
    worker.idle = is_unoccupied(s, occupancy, tasks)
    worker.saturated = False
    if not worker.idle and tasks > threads:
        pending = occupancy * (tasks - threads) / (tasks * threads)
        worker.saturated = pending > max(0.4, 1.9 * world.occupancy / (world.workers * threads))


def add_duration(s: State, step: int, seconds: float) -> None:
    """TaskPrefix.add_duration"""
    average = s.steps[step].average_s
    set_average(s, step, seconds if average < 0 else (seconds + average) / 2)


def add_exec_time(s: State, step: int, seconds: float) -> None:
    """TaskPrefix.add_exec_time: a task that overruns makes the scheduler forget its average."""
    prefix = s.steps[step]
    prefix.longest_s = max(prefix.longest_s, seconds)
    if seconds > 2 * prefix.average_s:
        set_average(s, step, -1.0)


def set_average(s: State, step: int, average: float) -> None:
    """SchedulerState._get_prefix_duration"""
    world, prefix = s.world[0], s.steps[step]
    estimate = average
    if average < 0:
        estimate = 2 * prefix.longest_s if prefix.longest_s > 0 else world.unknown_task_s
    world.occupancy += prefix.processing * (estimate - prefix.estimate_s)
    prefix.average_s = average
    prefix.estimate_s = estimate
