"""What shows only across the tasks of a step: warm-up, page faults, hidden locks, crowding."""

from collections.abc import Sequence

import numpy as np

from dasklimits.replay.durations import Costs, hold
from dasklimits.replay.job import Pool
from dasklimits.trace.intervals import concurrency, covered, groups_of
from dasklimits.trace.model import Floats, Ints, Outcome, Trace

NOTABLE_S = 0.008  # longer than messages and timers can account for
LONGEST_IMPORT_S = 2.0
LARGE_GRAPH_BYTES = 1e6
USUAL_FAULT_S = 5e-10  # per byte: two microseconds a page, assumed where a trace cannot tell
SLOWEST_FAULT_S = 4e-9


def find_hidden_locks(trace: Trace, costs: Costs, first_lock: int) -> int:
    """Give a lock to each step whose tasks plainly took turns, as on a file or a database.

    Such tasks overlap, yet end at an even beat, and only the first is spared the wait.
    Returns how many locks it gave out, numbered from ``first_lock``.
    """
    tasks = trace.tasks
    found = 0
    for _, rows in groups_of(_done_steps(trace), least=6):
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


def take_warm_ups(trace: Trace, costs: Costs) -> tuple[Floats, Floats]:
    """Take out of the tasks what only the first on each worker pays: per step, idle and CPU."""
    tasks = trace.tasks
    warm_idle, warm_gil = np.zeros((2, len(trace.steps)))
    work, handled = costs.work_s, tasks.input_bytes + tasks.nbytes
    for step, rows in groups_of(_done_steps(trace), least=3):
        if work[rows].max() < NOTABLE_S or (costs.lock[rows] >= 0).any():
            continue
        firsts, wave, overtaken = [], np.zeros(len(rows), bool), False
        for _, own in groups_of(tasks.worker[rows]):
            start = tasks.start[rows[own]]
            firsts.append(rows[own[start.argmin()]])
            stop = start + tasks.duration[rows[own]]
            wave[own] = start < stop.min()
            overtaken |= stop.min() - start.min() < tasks.duration[firsts[-1]] / 2
        rest = rows[~wave]
        if len(rest) < 2 or overtaken:  # the task beside a warm-up would have waited for it
            continue
        usual, top = np.quantile(work[rest], [0.5, 0.98])
        extra = work[firsts] - usual
        # Every worker must show it, and alike: one slow first task is only a slow task.
        if extra.min() < max(NOTABLE_S / 2, 1.5 * (top - usual), 0.4 * extra.max()):
            continue
        # Nor is one that handled more data than the others, enough to explain half of it.
        if (handled[firsts] > (1 + extra / max(2 * usual, 1e-9)) * np.median(handled[rest])).all():
            continue
        idle = np.maximum(costs.idle_s[firsts] - np.median(costs.idle_s[rest]), 0).mean()
        idle = min(idle, extra.mean())
        waited = idle > 0.5 * extra.mean()
        sites, known = tasks.site[firsts], np.isfinite(tasks.site[rest]).sum() >= 2
        known &= np.isfinite(sites).all() and extra.min() > usual
        # Nor one that spent it on the same line as the others. Only native code warms up unseen.
        native = costs.cpu_s[firsts].mean() > 0.5 * work[firsts].mean()
        if known and np.isin(sites, tasks.site[rest]).all():
            if not native:
                continue
            known = False
        # Waits that only fall off, as for inputs sorted by size, are the tasks' own.
        if waited and not known and extra.min() < 3 * (top - usual):
            continue
        # With one worker to go by, only what looks like imports can be told from a slow task.
        if len(firsts) == 1 and not (known and waited) and (waited or extra[0] > LONGEST_IMPORT_S):
            continue
        warm_idle[step], warm_gil[step] = idle, extra.mean() - idle
        for column in (costs.idle_s, costs.gil_s, costs.cpu_s):
            column[rows[wave]] = np.minimum(column[rows[wave]], np.median(column[rest]))
    return warm_idle, warm_gil


def find_setups(trace: Trace, pool: Pool) -> tuple[Floats, Floats]:
    """Long pauses of a worker's loop before a task: per task, and per step for imports.

    Steps share imports, so a step's figure is all that a worker had spent by its first task of it.
    """
    tasks = trace.tasks
    steps = np.where(tasks.outcome == Outcome.DONE, tasks.step, -1)
    before = previous_stop(trace)
    free = np.fmax(tasks.assigned, before)
    # A pause counts where the loop's CPU time bears it out. A worker's first task has none,
    # but then all workers were starting at once, and each had its share of the cores.
    loop_cpu = tasks.worker_cpu.copy()
    by_worker, seceding = [], trace.seceding
    for worker, rows in groups_of(np.where(steps >= 0, tasks.worker, -1)):
        if seceding[rows].any():
            # Parents report last, and the threads that replace theirs have no task before.
            first_report, rows = rows[0], rows[np.argsort(tasks.start[rows], kind="stable")]
            later = rows[trace.workers[worker].threads :]
            loop_cpu[later[np.isnan(before[later])]] = 0
            loop_cpu[rows[0]] = tasks.worker_cpu[first_report]
        by_worker.append(rows)
    opening = np.array([rows[0] for rows in by_worker], int)
    opening = opening[np.isnan(loop_cpu[opening])]
    loop_cpu[opening] = (tasks.start - free)[opening] * min(
        1, (pool.cores or np.inf) / pool.workers
    )
    setup = np.nan_to_num(np.minimum(tasks.start - free, loop_cpu))
    long = np.flatnonzero((setup > 1.5 * NOTABLE_S) & (steps >= 0))
    for worker, rows in groups_of(tasks.worker[long]):
        rows = long[rows]
        setup[rows] -= _moving_data_s(trace, worker, free[rows], tasks.start[rows])
    setup[(setup < 1.5 * NOTABLE_S) | (steps < 0)] = 0
    imports = np.full(len(trace.steps), np.inf)
    if setup.any():
        usual = np.zeros(len(trace.steps))
        for step, rows in groups_of(steps, least=2 * len(trace.workers) + 1):
            usual[step] = np.median(setup[rows])
        for rows in by_worker:
            firsts = rows[np.sort(np.unique(steps[rows], return_index=True)[1])]
            extra = np.maximum(setup[firsts] - usual[steps[firsts]], 0)
            setup[firsts] -= extra
            np.minimum.at(imports, steps[firsts], np.cumsum(extra))
    if setup.any() and trace.submissions.nbytes.max() < LARGE_GRAPH_BYTES:
        # No task is large, so what is left is garbage collection, which may fall on any of them.
        setup = (np.bincount(steps + 1, setup) / np.maximum(np.bincount(steps + 1), 1))[steps + 1]
    return setup, np.where(np.isfinite(imports), imports, 0.0)


def _moving_data_s(trace: Trace, worker: int, begin: Floats, end: Floats) -> Floats:
    """How much of each stretch the worker spent on transfers either way, and on its disk."""
    tasks, transfers = trace.tasks, trace.transfers
    moves = (transfers.source == worker) | (transfers.target == worker)
    reads, writes = (
        (tasks.worker == worker) & (s > 0) for s in (tasks.disk_read, tasks.disk_write)
    )
    starts = np.concatenate(
        [
            transfers.start[moves],
            (tasks.start - tasks.disk_read)[reads],
            (tasks.start + tasks.duration)[writes],
        ]
    )
    lengths = [transfers.duration[moves], tasks.disk_read[reads], tasks.disk_write[writes]]
    if not len(starts):
        return np.zeros(len(begin))
    return covered(starts, np.concatenate(lengths), begin, end)


def previous_stop(trace: Trace) -> Floats:
    """When each task's thread had ended the task before it; NaN for a thread's first."""
    tasks = trace.tasks
    order = np.lexsort((tasks.start, tasks.thread, tasks.worker))
    same = (np.diff(tasks.worker[order]) == 0) & (np.diff(tasks.thread[order]) == 0)
    stop = np.full(len(tasks), np.nan)
    stop[order[1:][same]] = (tasks.start + tasks.duration)[order[:-1][same]]
    return stop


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
        for step, rows in groups_of(_done_steps(other), least=4):
            at_once = concurrency(other.tasks.start[rows], other.tasks.duration[rows]).mean()
            seen.setdefault(other.steps[step].name, []).append((at_once - 1, work[rows].mean()))
    for step, rows in groups_of(_done_steps(trace), least=4):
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


def _done_steps(trace: Trace) -> Ints:
    """A task that gave up its thread says nothing of how long its step takes."""
    return np.where((trace.tasks.outcome == Outcome.DONE) & ~trace.seceding, trace.tasks.step, -1)
