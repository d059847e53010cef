"""What shows only across the tasks of a step: page faults, hidden locks, crowding."""

from collections.abc import Sequence

import numpy as np

from dasklimits.replay.durations import Costs, hold
from dasklimits.trace.intervals import concurrency, groups_of
from dasklimits.trace.model import Floats, Ints, Outcome, Trace

NOTABLE_S = 0.008  # longer than messages and timers can account for
USUAL_FAULT_S = 5e-10  # per byte: two microseconds a page, assumed where a trace cannot tell
SLOWEST_FAULT_S = 4e-9


def find_hidden_locks(trace: Trace, costs: Costs, first_lock: int) -> int:
    """Give a lock to each step whose tasks plainly took turns, as on a file or a database.

    Such tasks overlap, yet end at an even beat, and only the first is spared the wait.
    Returns how many locks it gave out, numbered from ``first_lock``.
    """
    tasks = trace.tasks
    found = 0
    for _, rows in groups_of(done_steps(trace), least=6):
        work = costs.work_s[rows] if costs.idle_s[rows].mean() > NOTABLE_S else None
        if work is None or (costs.lock[rows] >= 0).any():
            continue
        order = np.argsort(tasks.start[rows] + tasks.duration[rows])
        rows, work = rows[order], work[order]
        start = tasks.start[rows]
        stop = start + tasks.duration[rows]
        turn = stop[1:] - np.maximum(start[1:], stop[:-1])
        beat, usual = np.median(turn), np.median(work)
        even = np.quantile(turn, 0.1) > 0.7 * beat and np.quantile(turn, 0.9) < 1.4 * beat
        spared = 0.7 * beat < work[0] < 0.8 * usual and work[0] < work[1:].min() + 0.2 * beat
        if even and spared and usual > 1.5 * beat:
            alone = np.concatenate([work[:1], turn + max(work[0] - beat, 0)])
            costs.idle_s[rows] -= np.clip(work - alone, 0, costs.idle_s[rows])
            costs.lock[rows] = first_lock + found
            hold(costs, rows, np.concatenate([[beat], turn]))
            found += 1
    return found


def take_page_faults(trace: Trace, costs: Costs) -> float:
    """Take out what tasks paid for growing the pool's memory. Seconds per byte."""
    tasks = trace.tasks
    needed = tasks.nbytes + costs.scratch
    large = np.flatnonzero((needed >= 1e6) & (tasks.outcome == Outcome.DONE))
    # When a client lets go of its own results is known too roughly to follow their memory.
    if not len(large) or (tasks.wanted & (tasks.nbytes >= 1e6))[large].mean() > 0.1:
        return 0.0
    nbytes, on_cpu = needed[large], (costs.cpu_s + costs.gil_s)[large]
    times = [tasks.start[large], (tasks.start + tasks.duration)[large], tasks.released[large]]
    order = np.argsort(np.concatenate(times), kind="stable")
    changes = np.concatenate([nbytes, -costs.scratch[large], -tasks.nbytes[large]])
    high = np.maximum.accumulate(np.cumsum(changes[order]))
    growth = np.diff(high, prepend=0)[np.argsort(order)][: len(large)]
    if not on_cpu.any():
        return 0.0
    byte_s = _fault_s(tasks.step[large], growth / nbytes, on_cpu / nbytes) or USUAL_FAULT_S
    kept = np.clip(1 - byte_s * growth / np.maximum(on_cpu, 1e-12), 0, 1)
    costs.cpu_s[large] *= kept
    costs.gil_s[large] *= kept
    return byte_s


def _fault_s(step: Ints, fresh: Floats, byte_s: Floats) -> float:
    """What tasks with fresh memory took more per byte than others of their step, if that shows."""
    counts, grew = np.maximum(np.bincount(step), 1), fresh > 0.5
    x, y = (v - (np.bincount(step, v) / counts)[step] for v in (fresh, byte_s))
    certain = max(0.4, 3 / len(x) ** 0.5) * np.sqrt((x @ x) * (y @ y))
    if (
        np.count_nonzero(fresh) < 10
        or x @ x < 2
        or x @ y <= certain
        or grew.all()
        or not grew.any()
    ):
        return 0.0
    return float(np.clip(np.median(y[grew]) - np.median(y[~grew]), 0, SLOWEST_FAULT_S))


def learn_crowding(runs: Sequence[tuple[Trace, Costs]]) -> Floats:
    """From runs on different pools, how each step of the first slows as more of it runs at once.

    Fits mean time = alone * (1 + crowding * (tasks at once - 1)), and scales the first run's costs
    to ``alone``.
    """
    trace, costs = runs[0]
    crowding = np.zeros(len(trace.steps))
    if len(runs) == 1:
        return crowding
    seen: dict[str, list[tuple[float, float]]] = {}
    for other, other_costs in runs:
        work = other_costs.work_s
        for step, rows in groups_of(done_steps(other), least=4):
            at_once = concurrency(other.tasks.start[rows], other.tasks.duration[rows]).mean()
            seen.setdefault(other.steps[step].name, []).append((at_once - 1, work[rows].mean()))
    for step, rows in groups_of(done_steps(trace), least=4):
        others, seconds = np.array(seen[trace.steps[step].name]).T
        if np.ptp(others) < 0.5 or seconds[0] < NOTABLE_S / 4 or (costs.lock[rows] >= 0).any():
            continue
        slope = np.polyfit(others, seconds, 1)[0]
        if slope * np.ptp(others) < 0.05 * seconds.min():
            continue  # within the noise of two runs
        # At worst the tasks take turns, and each adds a whole task's time.
        alone = max(seconds[0] - slope * others[0], seconds[0] / (1 + others[0]))
        crowding[step] = min(slope / alone, 1.0)
        for column in (costs.idle_s, costs.gil_s, costs.cpu_s):
            column[rows] *= alone / seconds[0]
    return crowding


def done_steps(trace: Trace) -> Ints:
    """A task that gave up its thread says nothing of how long its step takes."""
    return np.where((trace.tasks.outcome == Outcome.DONE) & ~trace.seceding, trace.tasks.step, -1)
