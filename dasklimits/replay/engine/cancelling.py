"""Tasks that a client gives up."""

from dasklimits.replay.engine.data import let_go
from dasklimits.replay.engine.occupancy import unassign
from dasklimits.replay.engine.state import IN_MEMORY, QUEUED, RUNNING, State


def cancel(s: State, t: int) -> None:
    """The scheduler forgets the task at once. If it runs, it keeps its thread to its end.

    Otherwise it stays in its queue, and is passed over when its turn comes.
    """
    task = s.tasks[t]
    if task.state == IN_MEMORY:
        return
    task.cancelled = True
    if task.state > QUEUED and not task.seceded:
        task.seceded = True
        unassign(s, t)
    if task.state < RUNNING:
        task.ready = task.start = task.stop = s.world[0].now
    for edge in range(task.first_input, task.end_input):
        let_go(s, s.held[edge])
