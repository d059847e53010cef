"""The scheduler's loop, which takes graphs from clients and results from workers."""

from dasklimits.replay.engine.cancelling import cancel
from dasklimits.replay.engine.client import hear_of
from dasklimits.replay.engine.clock import BACK, RESULTS_READ, RESULTS_SENT, at, send, serve
from dasklimits.replay.engine.data import add_replica, let_go
from dasklimits.replay.engine.occupancy import add_duration, unassign
from dasklimits.replay.engine.placement import fill_slots, place
from dasklimits.replay.engine.running import misplaced
from dasklimits.replay.engine.state import IN_MEMORY, NONE, State
from dasklimits.replay.engine.stealing import level_at_once


def accept_graph(s: State, submission: int) -> None:
    """Scheduler.update_graph"""
    row = s.submissions[submission]
    for index in range(row.first_freed, row.end_freed):
        let_go(s, s.freed[index])
        if s.tasks[s.freed[index]].cancelled_by != NONE:
            cancel(s, s.freed[index])
    fill_slots(s, 0)
    for index in range(row.first_task, row.end_task):
        t = s.submitted[index]
        task = s.tasks[t]
        for edge in range(task.first_input, task.end_input):
            if s.inputs[edge] < 0:
                s.inputs[edge] = s.taken[~s.inputs[edge]]
            source = s.tasks[s.inputs[edge]]
            task.input_bytes += source.nbytes
            if source.state != IN_MEMORY:
                task.waiting_on += 1
                s.next_user[edge] = NONE
                if source.first_user == NONE:
                    source.first_user = edge
                else:
                    s.next_user[source.last_user] = edge
                source.last_user = edge
        if task.waiting_on == 0:
            place(s, t)


def read_results(s: State, first: int) -> None:
    world = s.world[0]
    cost_s = world.scheduler_batch_s
    t = first
    while t != NONE:
        cost_s += world.scheduler_task_s
        t = s.tasks[t].next_message
    serve(s, world.workers, cost_s, RESULTS_READ, first)


def accept_results(s: State, first: int) -> None:
    t = first
    while t != NONE:
        following = s.tasks[t].next_message
        if s.tasks[t].cancelled:
            pass
        elif misplaced(s, t):
            reschedule(s, t)
        elif s.tasks[t].away_s > 0 and not s.tasks[t].seceded:
            secede(s, t)
        else:
            accept_result(s, t)
        t = following
    if s.world[0].balanced:
        level_at_once(s)


def reschedule(s: State, t: int) -> None:
    """Scheduler._reschedule"""
    task = s.tasks[t]
    wrong, ready = task.worker, task.ready
    unassign(s, t)
    task.pinned = True
    place(s, t)
    task.ready = ready
    fill_slots(s, wrong)


def secede(s: State, t: int) -> None:
    """Scheduler.handle_long_running"""
    task = s.tasks[t]
    task.seceded = True
    add_duration(s, task.step, task.stop - task.start)
    unassign(s, t)
    fill_slots(s, task.worker)
    at(s, max(task.stop + task.away_s, s.world[0].now), BACK, t)


def come_back(s: State, t: int) -> None:
    if s.tasks[t].aside:
        publish(s, t)
    else:
        send(s, s.world[0].workers + s.tasks[t].worker, RESULTS_SENT, t)


def accept_result(s: State, t: int) -> None:
    """Scheduler.handle_task_finished"""
    world, task = s.world[0], s.tasks[t]
    world.last_change = world.now
    add_duration(s, task.step, task.stop - task.start + task.away_s)
    if not task.seceded:
        unassign(s, t)
    publish(s, t)


def publish(s: State, t: int) -> None:
    """SchedulerState._add_to_memory"""
    world, task = s.world[0], s.tasks[t]
    task.state = IN_MEMORY
    for other in range(task.replicas):
        add_replica(s, t, (task.worker + other) % world.workers, world.now)
    let_go(s, t)
    for edge in range(task.first_input, task.end_input):
        let_go(s, s.held[edge])
    edge = task.first_user
    while edge != NONE:
        user = s.tasks[s.user[edge]]
        user.waiting_on -= 1
        if user.waiting_on == 0:
            place(s, s.user[edge])
        edge = s.next_user[edge]
    fill_slots(s, task.worker)
    if task.awaited_by != NONE or task.stands_in:
        hear_of(s, t)
