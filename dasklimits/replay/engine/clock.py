"""Time: timers, shared cores, event loops and batched messages."""

from dasklimits.replay.engine.heaps import push_event
from dasklimits.replay.engine.quota import spend
from dasklimits.replay.engine.state import NEVER, NONE, State, World

# An event is a kind in the low bits, and a task, worker or submission above them.
KIND_BITS = 5
(
    GRAPH_SENT,
    RESULTS_SENT,
    TASKS_SENT,
    INPUTS_SENT,
    STEAL_TIMER,
    IDLE_DONE,
    CORE_GIVEN,
    GIL_DONE,
    CPU_DONE,
    STALLED,
    THROTTLED,
    LOCK_GIVEN,
    LOCKED_CPU_DONE,
    LOCK_DONE,
    BACK,
    CLIENT_DONE,
    # These end a piece of work on the scheduler's loop ...
    GRAPH_READ,
    RESULTS_READ,
    # ... and these on a worker's.
    TASKS_READ,
    INPUTS_COPIED,
    INPUTS_READ,
    TASK_ENDED,
    CHORE_DONE,
) = range(23)

SWITCH_INTERVAL_S = 0.005  # sys.getswitchinterval()
GOLDEN = 0.618034  # its multiples spread evenly over an interval, however many are taken
JITTER = 0.6  # of a brief cost, either way
BRIEF_S = 0.003
SCATTERED_S = 0.008  # longer work of a loop is one piece, such as an import, and gets warm
TIMER_SLACK_S = 0.001  # epoll rounds a time-out up to a whole millisecond


def chance(world: World) -> float:
    """The next number in [0, 1) of the replay's own seeded sequence."""
    world.random = (world.random * 1103515245 + 12345) & 0x7FFFFFFF
    return world.random / 0x80000000


def jittered(world: World, seconds: float) -> float:
    """Real workers do not stay in step, so neighbouring tasks meet on them in no fixed pattern."""
    return seconds + (seconds if seconds < BRIEF_S else BRIEF_S) * JITTER * (2 * chance(world) - 1)


def at(s: State, time: float, kind: int, subject: int) -> None:
    push_event(s.wall_times, s.wall_events, time, subject << KIND_BITS | kind)


def at_cpu(s: State, time: float, kind: int, subject: int) -> None:
    push_event(s.cpu_times, s.cpu_events, time, subject << KIND_BITS | kind)


def put_off(s: State, kind: int, subject: int) -> bool:
    """While a client runs a function on the workers' loops, the event comes again after that."""
    world = s.world[0]
    stalled = world.stalled_from <= world.now < world.stalled_until
    if stalled:
        at(s, world.stalled_until, kind, subject)
    return stalled


def cold_s(world: World, cpu_s: float) -> float:
    """What scattered work costs more when processes keep taking a core from one another."""
    if world.on_cpu <= world.cores:
        return 0.0
    return cpu_s * world.cold_share * (1 - world.cores / world.on_cpu)


def serve(s: State, owner: int, cost_s: float, kind: int, subject: int) -> None:
    """Queue CPU work on an event loop. The event fires when the loop has done it."""
    world, loop = s.world[0], s.loops[owner]
    if loop.pending == 0:
        world.on_cpu += 1
        world.looping += 1
    loop.pending += 1
    push_event(s.cpu_times, s.cpu_events, queue(s, owner, cost_s), subject << KIND_BITS | kind)


def chore(s: State, owner: int, cost_s: float) -> None:
    """Work that only delays what comes after it. Its end matters only where cores are shared."""
    if s.world[0].cores < NEVER:
        serve(s, owner, cost_s, CHORE_DONE, owner)
    else:
        queue(s, owner, cost_s)


def queue(s: State, owner: int, cost_s: float) -> float:
    """When the loop will have done this work too, on the CPU clock."""
    world, loop = s.world[0], s.loops[owner]
    if owner < world.workers:
        if world.on_cpu > world.cores:
            cost_s += cold_s(world, min(cost_s, SCATTERED_S))
        cost_s = jittered(world, cost_s)
        if world.quota < NEVER:
            spend(s, owner, cost_s)
    elif owner == world.workers:  # a crowded scheduler reads more at each turn, and stays warm
        cost_s = jittered(world, cost_s)
    # The nanosecond keeps work that costs nothing in its order.
    loop.free = (loop.free if loop.free > world.cpu_clock else world.cpu_clock) + cost_s + 1e-9
    return loop.free


def link(world: World, w: int) -> int:
    """A worker's loop copies large results in small pieces, so that is a queue of its own."""
    return world.workers + 1 + w


def served(s: State, owner: int) -> None:
    loop = s.loops[owner]
    loop.pending -= 1
    if loop.pending == 0:
        s.world[0].on_cpu -= 1
        s.world[0].looping -= 1


def backlog_s(s: State, owner: int) -> float:
    """How long a loop will take for the work that it already has."""
    world = s.world[0]
    left_s = s.loops[owner].free - world.cpu_clock
    return left_s * max(1.0, world.on_cpu / world.cores) if left_s > 0 else 0.0


def gil_wait_s(s: State, w: int) -> float:
    """A thread that wakes behind pure Python gets the GIL only after the switch interval."""
    worker = s.workers[w]
    if worker.gil_count == 0:
        return 0.0
    return min(SWITCH_INTERVAL_S, max(0.0, worker.gil_due - s.world[0].cpu_clock))


def open_batch(s: State, channel: int) -> None:
    """BatchedSend: an idle stream sends at once, a busy one when its spacing has passed.

    Either waits for the loop that sends, so batches grow when that is behind.
    """
    world, stream = s.world[0], s.streams[channel]
    if stream.flush < world.now:
        sender = world.workers if channel < world.workers else channel - world.workers
        due = stream.flush + stream.spacing_s
        if due > world.now:
            due += TIMER_SLACK_S * chance(world)
        free = world.now + backlog_s(s, sender)
        stream.flush = due if due > free else free
        stream.last = NONE


def send(s: State, channel: int, kind: int, t: int) -> None:
    """Add a message about task ``t`` to a stream. A batch arrives as one event, of its first."""
    world, stream = s.world[0], s.streams[channel]
    open_batch(s, channel)
    s.tasks[t].next_message = NONE
    if stream.last == NONE or stream.spacing_s == 0:
        arrival = stream.flush + world.latency_s + 1e-9
        arrival += gil_wait_s(s, s.tasks[t].worker)
        if world.python_from < arrival < world.python_until:
            arrival = min(max(arrival, world.starved_until) + world.starved_s, world.python_until)
            world.starved_until = arrival
        at(s, arrival, kind, t)
    else:
        s.tasks[stream.last].next_message = t
    stream.last = t
