"""Which worker gets a task whose inputs exist, or whether it waits in the scheduler's queue."""

from dasklimits.replay.engine.client import fetch_results
from dasklimits.replay.engine.clock import BACK, at
from dasklimits.replay.engine.data import comm_cost_s
from dasklimits.replay.engine.heaps import pop_task, push_task
from dasklimits.replay.engine.occupancy import assign, occupancy_s
from dasklimits.replay.engine.state import NEVER, NONE, QUEUED, State

TIES = 2.0**26  # a heap key is rank * TIES, plus or minus the order of arrival


def place(s: State, t: int) -> None:
    """SchedulerState._transition_waiting_processing"""
    world, task = s.world[0], s.tasks[t]
    if task.cancelled:
        return
    task.ready = world.now
    if task.aside:
        task.start = task.stop = world.now
        asking_s = task.asks * world.gather_s
        if task.asks:
            asking_s += fetch_results(s, t % world.workers, task.asks)
        at(s, world.now + task.away_s + asking_s, BACK, t)
        return
    if task.pinned:
        w = task.shard
    elif not task.rootish:
        if task.input_bytes > 0 or task.restriction != NONE:
            w = decide_by_inputs(s, t)
        else:
            w = decide_without_inputs(s)
    elif world.slots == 0 or task.shard != NONE:
        w = decide_by_group(s, t)
    elif world.free_slots > 0:
        w = least_busy(s)
    else:
        task.state = QUEUED
        world.arrivals += 1
        world.queue = push_task(s.tasks, world.queue, t, task.rank * TIES + world.arrivals)
        return
    if world.balanced and s.workers[w].processing >= world.threads:
        other = least_busy(s)
        if s.workers[other].processing < world.threads and may_run(s, t, other):
            w = other
    assign(s, t, w)


def fill_slots(s: State, freed: int) -> None:
    """Scheduler.stimulus_queue_slots_maybe_opened, after a task left the worker ``freed``."""
    world = s.world[0]
    while world.queue != NONE and world.free_slots > 0:
        t = world.queue
        world.queue = pop_task(s.tasks, t)
        if s.tasks[t].cancelled:
            continue
        only_one = world.slots - s.workers[freed].processing == world.free_slots
        assign(s, t, freed if only_one else least_busy(s))


def may_run(s: State, t: int, w: int) -> bool:
    """SchedulerState.valid_workers"""
    task = s.tasks[t]
    if task.pinned:
        return task.shard == w
    return task.restriction == NONE or s.allowed[task.restriction * s.world[0].workers + w]


def least_busy(s: State) -> int:
    """SchedulerState.decide_worker_rootish_queuing_enabled"""
    best, fewest = 0, s.workers[0].processing
    for w in range(1, s.world[0].workers):
        if fewest == 0:
            break
        if s.workers[w].processing < fewest:
            best, fewest = w, s.workers[w].processing
    return best


def decide_by_inputs(s: State, t: int) -> int:
    """decide_worker: of the workers that hold an input, the one that could start soonest."""
    world, task = s.world[0], s.tasks[t]
    world.stamp += 1
    found = 0
    for edge in range(task.first_input, task.end_input):
        source = s.tasks[s.inputs[edge]]
        replica = source.first_replica if source.nbytes > 0 else NONE
        while replica != NONE:
            w = s.replica_worker[replica]
            if s.replica_arrival[replica] <= world.now and may_run(s, t, w):
                worker = s.workers[w]
                if worker.stamp != world.stamp:
                    worker.stamp = world.stamp
                    worker.held_bytes = 0.0
                    s.scratch[found] = w
                    found += 1
                worker.held_bytes += source.nbytes
            replica = s.next_replica[replica]
    if found == 0:
        for w in range(world.workers):
            if may_run(s, t, w):
                s.workers[w].held_bytes = 0.0
                s.scratch[found] = w
                found += 1
    return soonest(s, found)


def soonest(s: State, found: int) -> int:
    """SchedulerState.worker_objective, over the workers in ``scratch`` and the bytes they hold."""
    world = s.world[0]
    best, best_start = s.scratch[0], NEVER
    if found == 1:
        return best
    for index in range(found):
        w = s.scratch[index]
        worker = s.workers[w]
        start = occupancy_s(s, w) / world.threads - worker.held_bytes / world.bandwidth
        if start < best_start or (
            start == best_start and worker.stored_bytes < s.workers[best].stored_bytes
        ):
            best, best_start = w, start
    return best


def idle_or_all(s: State) -> int:
    """Lists the idle workers in ``scratch``, or all if none is idle. Returns their number."""
    count, workers, scratch = s.world[0].workers, s.workers, s.scratch
    found = 0
    for w in range(count):
        if workers[w].idle:
            scratch[found] = w
            found += 1
    if found:
        return found
    for w in range(count):
        scratch[w] = w
    return count


def decide_without_inputs(s: State) -> int:
    """SchedulerState.decide_worker_non_rootish: in turn on large pools, else the least occupied."""
    found = idle_or_all(s)
    turn = s.world[0].assigned
    best, least = s.scratch[turn % found], NEVER
    if found < 20:
        for index in range(found):
            w = s.scratch[(turn + index) % found]
            occupancy = occupancy_s(s, w)
            if occupancy < least:
                best, least = w, occupancy
    return best


def decide_by_group(s: State, t: int) -> int:
    """SchedulerState.decide_worker_rootish_queuing_disabled: neighbours go to one worker."""
    group = s.groups[s.tasks[t].group]
    if group.left <= 0:
        found = idle_or_all(s)
        for index in range(found):
            w = s.scratch[index]
            s.workers[w].held_bytes = -comm_cost_s(s, t, w) * s.world[0].bandwidth
        group.last_worker = soonest(s, found)
        group.left = group.share
    group.left -= 1
    return group.last_worker
