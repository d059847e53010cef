"""Priority queues in memory that is already there: events by time, and tasks by key."""

from dasklimits.replay.engine.state import NONE, Task


def push_event(times: list[float], events: list[int], time: float, event: int) -> None:
    """A binary heap that starts at index 1. ``events[0]`` is its size."""
    at = events[0] + 1
    events[0] = at
    while at > 1 and times[at >> 1] > time:
        times[at] = times[at >> 1]
        events[at] = events[at >> 1]
        at >>= 1
    times[at] = time
    events[at] = event


def pop_event(times: list[float], events: list[int]) -> int:
    first = events[1]
    size = events[0]
    events[0] = size - 1
    time = times[size]
    at, child = 1, 2
    while child < size:
        if child + 1 < size and times[child + 1] < times[child]:
            child += 1
        if times[child] >= time:
            break
        times[at] = times[child]
        events[at] = events[child]
        at, child = child, child * 2
    times[at] = time
    events[at] = events[size]
    return first


def push_task(tasks: list[Task], heap: int, t: int, key: float) -> int:
    """A pairing heap, named by its top task. Returns the new top."""
    task = tasks[t]
    task.key = key
    task.child = NONE
    return t if heap == NONE else meld(tasks, heap, t)


def pop_task(tasks: list[Task], heap: int) -> int:
    """Returns the heap without its top."""
    pairs = NONE
    t = tasks[heap].child
    while t != NONE:
        partner = tasks[t].sibling
        rest = NONE
        if partner != NONE:
            rest = tasks[partner].sibling
            t = meld(tasks, t, partner)
        tasks[t].sibling = pairs
        pairs, t = t, rest
    top = NONE
    while pairs != NONE:
        rest = tasks[pairs].sibling
        top = pairs if top == NONE else meld(tasks, top, pairs)
        pairs = rest
    return top


def meld(tasks: list[Task], a: int, b: int) -> int:
    if tasks[b].key < tasks[a].key:
        a, b = b, a
    tasks[b].sibling = tasks[a].child
    tasks[a].child = b
    return a
