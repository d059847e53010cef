"""A container's CPU quota, which Linux grants anew each period and lets it spend at full speed."""

from dasklimits.replay.engine.state import NEVER, State

PERIOD_S = 0.1  # Docker's default


def period_start(s: State, w: int, time: float) -> float:
    return time - (time + s.workers[w].period_phase * PERIOD_S) % PERIOD_S


def spend(s: State, w: int, cpu_s: float) -> None:
    world, worker = s.world[0], s.workers[w]
    worker.paid_until = max(worker.paid_until, period_start(s, w, world.now))
    worker.paid_until += cpu_s / world.quota


def allowed_by(s: State, w: int, cpu_s: float) -> float:
    """The earliest that a task which begins to use this much CPU now can have had it all."""
    world, worker = s.world[0], s.workers[w]
    if world.quota == NEVER:
        return 0.0
    spend(s, w, cpu_s)
    last = period_start(s, w, worker.paid_until)
    in_turn = last + (worker.paid_until - last) * world.quota / max(world.quota, 1.0)
    return min(in_turn, world.now + cpu_s * worker.running / world.quota + PERIOD_S)
