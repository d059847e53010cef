"""A client: it works, waits for results, works again, and sends its next graph."""

from dasklimits.replay.engine.clock import (
    BRIEF_S,
    CLIENT_DONE,
    GRAPH_SENT,
    at,
    backlog_s,
    chore,
    serve,
    served,
)
from dasklimits.replay.engine.state import AFTER_WAIT, AT_WAIT, BEFORE_WAIT, NONE, State, World

FROM_CLIENT_S = 0.01  # the least spacing of a client's batches
TO_CLIENT_S = 0.002  # and of those that it gets


def go_on(s: State, c: int) -> None:
    """Through the client's row, until it has to wait for a core or for a result."""
    client = s.clients[c]
    row = s.submissions[client.row]
    if client.stage == BEFORE_WAIT:
        client.stage = AT_WAIT
        if works(s, c, client.sent, max(row.busy_s - row.think_s, 0.0)):
            return
    if client.stage == AT_WAIT:
        client.blocked = row.missing > 0
        if client.blocked:
            return
        client.stage = AFTER_WAIT
        own_s = take_results(s, c)
        if works(s, c, client.sent - own_s, own_s):
            return
    client.stage = BEFORE_WAIT
    send_graph(s, c)


def leave_row(s: State, c: int) -> None:
    client = s.clients[c]
    row = s.submissions[client.row]
    if row.fork != NONE:
        s.clients[row.fork].sent, s.clients[row.fork].flush = client.sent, client.flush
        go_on(s, row.fork)
    if row.following != NONE:
        client.row = row.following
        go_on(s, c)


def take_results(s: State, c: int) -> float:
    """Moves the client's clock to the end of its row. Returns its own time after the wait."""
    client = s.clients[c]
    row = s.submissions[client.row]
    client.had = max(client.had, row.had)
    batch_s = 0.0
    if row.had > client.took:
        client.took, batch_s = max(client.sent, row.had), row.batch_s
    client.sent = max(client.sent + row.busy_s, client.had + row.think_s) + batch_s
    source = s.workers[row.source]
    client.sent += row.fetch_turns * source.gil_count * source.gil_hold_s
    if row.asks:
        wait_s = fetch_results(s, row.source, row.asks)
        client.sent += wait_s * (batch_s == row.batch_s)  # the results of a batch wait together
    return min(row.busy_s, row.think_s) + batch_s


def fetch_results(s: State, first: int, workers: int) -> float:
    """A fetch passes through the scheduler's loop to the workers'. Returns its wait for them."""
    world = s.world[0]
    wait_s = backlog_s(s, world.workers) + backlog_s(s, first) + world.load * world.fetch_s
    chore(s, world.workers, workers * world.gather_s)
    for other in range(workers):
        chore(s, (first + other) % world.workers, 2 * world.fetch_cpu_s)
    return wait_s


def works(s: State, c: int, begin: float, own_s: float) -> bool:
    """Takes the GIL and a core. Linux lets brief work go first, so only longer work waits."""
    world, client = s.world[0], s.clients[c]
    row = s.submissions[client.row]
    hold_gil(world, begin, own_s * row.gil_share)
    stall_s = own_s * row.stall_share
    if stall_s > BRIEF_S:
        if world.stalled_until < world.now:
            world.stalled_from = begin
        world.stalled_until = max(world.stalled_until, begin + stall_s)
    cpu_s = own_s * row.cpu_share
    # A row starts when the graph before it has arrived, so part of its work may be over.
    left_s = cpu_s - max(world.now - begin, 0.0)
    if left_s > BRIEF_S:
        client.due = world.now + left_s
        serve(s, thread_of(world, c), left_s, CLIENT_DONE, c)
    elif cpu_s > 0:
        chore(s, thread_of(world, c), min(cpu_s, BRIEF_S))
    return left_s > BRIEF_S


def hold_gil(world: World, begin: float, python_s: float) -> None:
    if python_s > BRIEF_S:
        if world.python_until < world.now:
            world.python_from = begin
        world.python_until = max(world.python_until, begin + python_s)


def end_work(s: State, c: int) -> None:
    world, client = s.world[0], s.clients[c]
    served(s, thread_of(world, c))
    client.sent += max(world.now - client.due, 0.0)
    go_on(s, c)


def thread_of(world: World, c: int) -> int:
    return 2 * world.workers + 1 + c


def send_graph(s: State, c: int) -> None:
    world, client = s.world[0], s.clients[c]
    row = s.submissions[client.row]
    if client.row == client.last_row:
        world.wall_s = max(world.wall_s, client.sent)
        return
    hold_gil(world, client.sent, row.python_ahead_s)  # which the next rows would tell too late
    # A recorded lag holds the batching that it met, but graphs may now follow one another closer.
    if row.lag_s > 0 and client.sent > client.flush:
        client.flush = max(client.sent, client.flush + FROM_CLIENT_S)
    arrival = max(client.sent + row.lag_s, client.flush if row.lag_s > 0 else 0.0)
    at(s, max(world.now, arrival), GRAPH_SENT, c)


def hear_of(s: State, t: int) -> None:
    task = s.tasks[t]
    awaited_by = task.awaited_by
    if task.any_order or task.stands_in:
        choice = s.choices[task.choice]
        if choice.turn == choice.end_turn:
            return
        awaited_by = s.turns[choice.turn]
        if task.stands_in:
            if awaited_by > task.cancelled_by:
                return
            choice.spared += 1
        elif choice.spared and awaited_by > task.awaited_by:
            choice.spared -= 1
            return
        s.taken[choice.turn] = t
        choice.turn += 1
    row = s.submissions[awaited_by]
    row.missing -= 1
    now = s.world[0].now
    row.had, row.source = max(row.had, now), task.worker
    if row.prefetches and s.workers[task.worker].prefetched <= now:
        s.workers[task.worker].prefetched = now + TO_CLIENT_S
        row.had = max(row.had, now + fetch_results(s, task.worker, 1))
    if s.clients[row.client].blocked:
        go_on(s, row.client)
