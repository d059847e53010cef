"""The main loop: take the next event by either clock, and hand it to its rule."""

from dasklimits.replay.engine import client, clock, running, scheduler, stealing, worker
from dasklimits.replay.engine.data import add_replica
from dasklimits.replay.engine.heaps import pop_event
from dasklimits.replay.engine.state import IN_MEMORY, NEVER, NONE, State

LATELY_S = 0.01
KIND_MASK = (1 << clock.KIND_BITS) - 1


def run(s: State) -> None:
    world = s.world[0]
    place_data(s)
    for c in range(world.users):
        client.go_on(s, c)
    if world.next_steal < NEVER:
        clock.at(s, world.next_steal, clock.STEAL_TIMER, 0)
    wall_times, wall_events = s.wall_times, s.wall_events
    cpu_times, cpu_events = s.cpu_times, s.cpu_events
    while wall_events[0] or cpu_events[0]:
        speed = world.cores / world.on_cpu if world.on_cpu > world.cores else 1.0
        by_wall = wall_times[1] if wall_events[0] else NEVER
        left_s = cpu_times[1] - world.cpu_clock if cpu_events[0] else NEVER
        by_cpu = world.now + left_s / speed if left_s > 0 else world.now
        if world.cores < NEVER:
            passed, busy = min(by_cpu, by_wall) - world.now, min(world.on_cpu / world.cores, 1.0)
            world.load += (busy - world.load) * passed / (passed + LATELY_S)
        if by_cpu <= by_wall:
            world.now = by_cpu
            if left_s > 0:
                world.cpu_clock = cpu_times[1]
            event = pop_event(cpu_times, cpu_events)
        else:
            world.cpu_clock += (by_wall - world.now) * speed
            world.now = by_wall
            event = pop_event(wall_times, wall_events)
        kind, subject = event & KIND_MASK, event >> clock.KIND_BITS
        if kind != clock.STEAL_TIMER:
            handle(s, kind, subject)
        elif wall_events[0] or cpu_events[0]:
            stealing.on_timer(s, min(by_cpu, wall_times[1] if wall_events[0] else NEVER))


def place_data(s: State) -> None:
    for t in range(s.world[0].tasks):
        task = s.tasks[t]
        if task.state == IN_MEMORY:
            for w in range(s.world[0].workers):
                if task.worker == NONE or (w - task.worker) % s.world[0].workers < task.replicas:
                    add_replica(s, t, w, 0.0)


def handle(s: State, kind: int, subject: int) -> None:
    world = s.world[0]
    w = subject & worker.WORKER_MASK  # of the events about inputs
    if kind == clock.IDLE_DONE:
        running.ask_for_core(s, subject)
    elif kind == clock.CORE_GIVEN:
        running.take_gil(s, subject)
    elif kind == clock.GIL_DONE:
        running.release_gil(s, subject)
    elif kind == clock.TASK_ENDED:
        clock.served(s, s.tasks[subject].worker)
        worker.end_task(s, subject)
    elif kind == clock.RESULTS_SENT:
        scheduler.read_results(s, subject)
    elif kind == clock.RESULTS_READ:
        clock.served(s, world.workers)
        scheduler.accept_results(s, subject)
    elif kind == clock.TASKS_SENT:
        worker.read_tasks(s, subject)
    elif kind == clock.TASKS_READ:
        clock.served(s, s.tasks[subject].worker)
        worker.accept_tasks(s, subject)
    elif kind == clock.CHORE_DONE:
        clock.served(s, subject)
    elif kind == clock.INPUTS_SENT:
        worker.copy_inputs(s, subject >> worker.WORKER_BITS, w)
    elif kind == clock.INPUTS_COPIED:
        clock.served(s, clock.link(world, w))
        worker.read_inputs(s, subject >> worker.WORKER_BITS, w)
    elif kind == clock.INPUTS_READ:
        clock.served(s, w)
        worker.accept_inputs(s, subject >> worker.WORKER_BITS, w)
    elif kind == clock.CPU_DONE:
        world.on_cpu -= s.tasks[subject].width
        running.stall(s, subject)
    elif kind == clock.STALLED:
        running.stall(s, subject)
    elif kind == clock.THROTTLED:
        running.take_lock(s, subject)
    elif kind == clock.LOCK_GIVEN:
        running.use_lock(s, subject)
    elif kind == clock.LOCKED_CPU_DONE:
        running.leave_lock(s, subject)
    elif kind == clock.LOCK_DONE:
        running.stop(s, subject)
    elif kind == clock.BACK:
        scheduler.come_back(s, subject)
    elif kind == clock.GRAPH_SENT:
        row = s.clients[subject].row
        clock.serve(s, world.workers, s.submissions[row].unpack_s, clock.GRAPH_READ, row)
        client.leave_row(s, subject)
    elif kind == clock.CLIENT_DONE:
        client.end_work(s, subject)
    elif kind == clock.GRAPH_READ:
        clock.served(s, world.workers)
        scheduler.accept_graph(s, subject)
