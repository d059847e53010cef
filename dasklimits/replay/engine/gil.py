"""A worker's GIL, which its tasks of pure Python share."""

from dasklimits.replay.engine.clock import GIL_DONE, at_cpu
from dasklimits.replay.engine.state import State


def share_gil(s: State, w: int, change: int) -> None:
    """Tasks under one GIL advance alike. Together with the resting loop they use one core."""
    world, worker = s.world[0], s.workers[w]
    if worker.gil_count:
        worker.gil_held_s += world.cpu_clock - worker.gil_seen
        worker.gil_clock += (world.cpu_clock - worker.gil_seen) / worker.gil_count
        world.on_cpu -= 1 - world.resting_cores
    worker.gil_seen = world.cpu_clock
    worker.gil_count += change
    if worker.gil_count:
        world.on_cpu += 1 - world.resting_cores


def time_gil(s: State, w: int) -> None:
    world, worker = s.world[0], s.workers[w]
    left = max(0.0, s.tasks[worker.gil_tasks].key - worker.gil_clock)
    worker.gil_due = world.cpu_clock + left * worker.gil_count
    at_cpu(s, worker.gil_due, GIL_DONE, w)


def gil_held_s(s: State, w: int) -> float:
    worker = s.workers[w]
    return worker.gil_held_s + (s.world[0].cpu_clock - worker.gil_seen) * (worker.gil_count > 0)


def interrupt(s: State, w: int, python_s: float) -> float:
    """The loop runs Python in turns with the tasks. Returns how long each holds the other up."""
    worker = s.workers[w]
    if worker.gil_count == 0 or python_s == 0:
        return 0.0
    lost_s = min(python_s, max(0.0, worker.gil_due - s.world[0].cpu_clock))
    share_gil(s, w, 0)
    worker.gil_clock -= lost_s / worker.gil_count
    time_gil(s, w)
    return lost_s
