"""Work stealing: distributed.stealing.WorkStealing."""

import math

from dasklimits.replay.engine.clock import STEAL_TIMER, at, chance
from dasklimits.replay.engine.data import comm_cost_s
from dasklimits.replay.engine.heaps import pop_task
from dasklimits.replay.engine.occupancy import (
    add_exec_time,
    assign,
    check_idle_saturated,
    is_unoccupied,
    occupancy_s,
    unassign,
)
from dasklimits.replay.engine.placement import fill_slots, least_busy, may_run
from dasklimits.replay.engine.state import (
    FETCHING,
    MOST_STEALS,
    NEVER,
    NONE,
    READY,
    RUNNING,
    SENT,
    State,
)
from dasklimits.replay.engine.worker import push_ready

LEVELS = 15  # of cost: from no inputs, to inputs that take 256 times as long as the task
LATENCY_S = 0.1  # what stealing assumes of any fetch
HEARTBEAT_S = 0.5
MOST_VICTIMS = 10
REFUSED = LEVELS  # the steal level of a task that had already started when it was asked for


def on_timer(s: State, next_event: float) -> None:
    """Balance, and set the timer again. While nothing happens, ever more ticks are skipped."""
    world = s.world[0]
    hear_heartbeats(s)
    balance(s)
    quiet = min(next_event - world.now, (world.now - world.last_change) / 4)
    world.next_steal += world.steal_interval_s * max(1.0, quiet // world.steal_interval_s)
    at(s, world.next_steal, STEAL_TIMER, 0)


def hear_heartbeats(s: State) -> None:
    """Scheduler.heartbeat_worker: how long each running task had run at the last heartbeat."""
    world = s.world[0]
    for w in range(world.workers):
        heard = world.now - HEARTBEAT_S * chance(world)
        running, t = s.workers[w].running, s.workers[w].first_task
        while running and t != NONE:
            task = s.tasks[t]
            if task.state == RUNNING:
                running -= 1
                if task.start < heard:
                    add_exec_time(s, task.step, heard - task.start)
            t = task.after


def balance(s: State) -> None:
    """WorkStealing.balance: the cheapest tasks to move go first, from the busiest workers."""
    world = s.world[0]
    thieves = 0
    for w in range(world.workers):
        worker = s.workers[w]
        worker.occupancy = occupancy_s(s, w)
        worker.incoming = 0
        worker.thief = worker.idle
        thieves += worker.idle
    if thieves == 0 or thieves == world.workers:
        return
    victims = list_victims(s)
    end = list_stealable(s, victims)
    for level in range(LEVELS):
        for index in range(victims, end):
            t = s.scratch[index]
            if thieves and s.tasks[t].steal_level == level:
                thieves -= try_steal(s, t)
    for index in range(victims):
        sort_ready(s, s.scratch[index])


def list_victims(s: State) -> int:
    """Lists in ``scratch``, busiest first: the saturated workers, or else the busiest ten."""
    world = s.world[0]
    any_saturated = False
    for w in range(world.workers):
        any_saturated |= s.workers[w].saturated
    found = 0
    for w in range(world.workers):
        worker = s.workers[w]
        backlog = worker.occupancy > 0.2 and worker.processing > world.threads and not worker.thief
        if worker.saturated if any_saturated else backlog:
            index = found
            while index and s.workers[s.scratch[index - 1]].occupancy < worker.occupancy:
                s.scratch[index] = s.scratch[index - 1]
                index -= 1
            s.scratch[index] = w
            found += 1
    return found if any_saturated else min(found, MOST_VICTIMS)


def list_stealable(s: State, victims: int) -> int:
    """Lists each victim's tasks after the victims, shuffled as Dask's sets would have them."""
    end = victims
    for index in range(victims):
        first, t = end, s.workers[s.scratch[index]].first_task
        while t != NONE:
            task = s.tasks[t]
            if task.steal_level != REFUSED and task.state != SENT and task.steals < MOST_STEALS:
                task.steal_level = steal_level(s, t)
                if task.steal_level != NONE:
                    other = first + int(chance(s.world[0]) * (end - first + 1))
                    s.scratch[end] = s.scratch[other]
                    s.scratch[other] = t
                    end += 1
            t = task.after
    return end


def steal_level(s: State, t: int) -> int:
    """WorkStealing.steal_time_ratio"""
    task = s.tasks[t]
    step = s.steps[task.step]
    if not step.stealable or task.pinned or step.estimate_s <= 0:
        return NONE
    if task.input_bytes == 0:
        return 0
    ratio = (task.input_bytes / s.world[0].bandwidth + LATENCY_S) / step.estimate_s
    level = max(1, int(math.log2(ratio) + 6.5))
    return level if level < LEVELS else NONE


def try_steal(s: State, t: int) -> int:
    """Asks for the task if a thief would finish it sooner. Returns 1 if that fills the thief."""
    task = s.tasks[t]
    w = best_thief(s, t)
    if w == NONE:
        return 0
    v = task.worker
    thief, victim = s.workers[w], s.workers[v]
    compute_s = s.steps[task.step].estimate_s
    on_thief_s = compute_s + comm_cost_s(s, t, w)
    on_victim_s = compute_s + comm_cost_s(s, t, v)
    if thief.occupancy + on_thief_s > victim.occupancy - on_victim_s / 2:
        return 0
    thief.occupancy += on_thief_s
    victim.occupancy -= on_victim_s
    if task.state in (FETCHING, READY):
        move_task(s, t, w)
        task.steal_level = NONE
    else:
        task.steal_level = REFUSED
        thief.incoming += 1
        check_idle_saturated(s, v, occupancy_s(s, v))
    thief.thief = is_unoccupied(s, thief.occupancy, thief.processing + thief.incoming)
    return 0 if thief.thief else 1


def best_thief(s: State, t: int) -> int:
    """WorkStealing._get_thief"""
    world, task = s.world[0], s.tasks[t]
    loose = task.restriction != NONE and s.restrictions[task.restriction].loose
    best, best_start = NONE, NEVER
    for w in range(world.workers):
        worker = s.workers[w]
        if worker.thief and (loose or may_run(s, t, w)):
            start = worker.occupancy / world.threads
            if start < best_start:
                start += comm_cost_s(s, t, w)
                if start < best_start:
                    best, best_start = w, start
    return best


def move_task(s: State, t: int, w: int) -> None:
    world = s.world[0]
    unassign(s, t)
    assign(s, t, w)
    s.tasks[t].steals += 1
    world.steals += 1
    world.last_change = world.now


def sort_ready(s: State, w: int) -> None:
    """Rebuilds a worker's heaps without the tasks that were stolen."""
    worker = s.workers[w]
    worker.ready = worker.constrained = NONE
    t = worker.first_task
    while t != NONE:
        if s.tasks[t].state == READY:
            push_ready(s, t, s.tasks[t].key)
        t = s.tasks[t].after


def level_at_once(s: State) -> None:
    """Not Dask's way, but the measure of it: no thread rests while a ready task waits."""
    world = s.world[0]
    for v in range(world.workers):
        victim = s.workers[v]
        while victim.ready != NONE:
            t, w = victim.ready, least_busy(s)
            if s.workers[w].processing >= world.threads:
                return
            if s.tasks[t].steals >= MOST_STEALS or s.tasks[t].cancelled or not may_run(s, t, w):
                break
            victim.ready = pop_task(s.tasks, t)
            move_task(s, t, w)
            fill_slots(s, v)
