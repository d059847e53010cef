"""The scheduler's loop, which takes graphs from clients and results from workers."""

from dasklimits.replay.engine.clock import GRAPH_SENT, RESULTS_READ, at, serve
from dasklimits.replay.engine.data import add_replica, let_go
from dasklimits.replay.engine.occupancy import add_duration, unassign
from dasklimits.replay.engine.placement import fill_slots, place
from dasklimits.replay.engine.running import misplaced
from dasklimits.replay.engine.state import IN_MEMORY, NONE, State
from dasklimits.replay.engine.stealing import level_at_once

FROM_CLIENT_S = 0.01  # the least spacing of a client's batches


def submit_next(s: State, c: int) -> None:
    """A client sends its next graph, or ends, once it has the results that it had waited for."""
    world, client = s.world[0], s.clients[c]
    row = s.submissions[client.row]
    client.blocked = row.missing > 0
    if client.blocked:
        return
    client.had = max(client.had, row.had)
    batch_s = 0.0
    if row.had > client.took:
        client.took, batch_s = max(client.sent, row.had), row.batch_s
    client.sent = max(client.sent + row.busy_s, client.had + row.think_s) + batch_s
    source = s.workers[row.source]
    client.sent += row.fetch_turns * source.gil_count * source.gil_hold_s
    if client.row == client.last_row:
        world.wall_s = max(world.wall_s, client.sent)
        return
    # A recorded lag holds the batching that it met, but graphs may now follow one another closer.
    if row.lag_s > 0 and client.sent > client.flush:
        client.flush = max(client.sent, client.flush + FROM_CLIENT_S)
    arrival = max(client.sent + row.lag_s, client.flush if row.lag_s > 0 else 0.0)
    at(s, max(world.now, arrival), GRAPH_SENT, c)


def accept_graph(s: State, submission: int) -> None:
    """Scheduler.update_graph"""
    row = s.submissions[submission]
    for index in range(row.first_freed, row.end_freed):
        let_go(s, s.freed[index])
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
        if misplaced(s, t):
            reschedule(s, t)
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


def accept_result(s: State, t: int) -> None:
    """Scheduler.handle_task_finished"""
    world, task = s.world[0], s.tasks[t]
    world.last_change = world.now
    add_duration(s, task.step, task.stop - task.start)
    unassign(s, t)
    task.state = IN_MEMORY
    add_replica(s, t, task.worker, world.now)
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
    if task.awaited_by != NONE:
        tell_client(s, t)


def tell_client(s: State, t: int) -> None:
    task = s.tasks[t]
    client, awaited_by = s.clients[task.client], task.awaited_by
    if task.any_order:
        awaited_by = s.turns[client.turn]
        s.taken[client.turn] = t
        client.turn += 1
    row = s.submissions[awaited_by]
    row.missing -= 1
    row.had, row.source = s.world[0].now, task.worker
    if client.blocked:
        submit_next(s, task.client)
