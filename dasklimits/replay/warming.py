"""What each worker pays once: imports, and the caches that its tasks fill."""

import numpy as np

from dasklimits.replay.durations import Costs
from dasklimits.replay.job import Pool
from dasklimits.replay.patterns import NOTABLE_S, done_steps
from dasklimits.trace.intervals import covered, groups_of
from dasklimits.trace.model import Flags, Floats, Ints, Outcome, Trace

LONGEST_IMPORT_S = 2.0
LARGE_GRAPH_BYTES = 1e6
MOST_KINDS = 32


def take_warm_ups(trace: Trace, costs: Costs) -> tuple[Floats, Floats]:
    """Take out of the tasks what only the first on each worker pays: per step, idle and CPU."""
    tasks = trace.tasks
    warm_idle, warm_gil = np.zeros((2, len(trace.steps)))
    work, handled = costs.work_s, tasks.input_bytes + tasks.nbytes
    for step, rows in groups_of(done_steps(trace), least=3):
        if work[rows].max() < NOTABLE_S or (costs.lock[rows] >= 0).any():
            continue
        firsts, wave, overtaken = [], np.zeros(len(rows), bool), False
        for _, own in groups_of(tasks.worker[rows]):
            start = tasks.start[rows[own]]
            firsts.append(rows[own[start.argmin()]])
            stop = start + tasks.duration[rows[own]]
            wave[own] = start < stop.min()
            overtaken |= stop.min() - start.min() < tasks.duration[firsts[-1]] / 2
        if wave.sum() == len(firsts):
            misses, costs.warm_kind[rows] = _cache_misses(trace, work, rows)
            wave |= misses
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


def _cache_misses(trace: Trace, work: Floats, rows: Ints) -> tuple[Flags, Ints]:
    """The tasks that each loaded one of several things, and which thing each task needs.

    Every worker has as many, its first task among them, and they are slow on lines of their own.
    They come early if the kinds are mixed, and on all workers at once if the kinds are in order.
    """
    tasks, none = trace.tasks, (np.zeros(len(rows), bool), np.zeros(len(rows), np.int64))
    place = np.argsort(np.argsort(tasks.start[rows]))
    turns = [own[np.argsort(place[own])] for _, own in groups_of(tasks.worker[rows])]
    usual = np.median(work[rows])
    extra = min(work[rows[own[0]]] for own in turns) - usual
    slow, sites = work[rows] > usual + extra / 2, tasks.site[rows]
    # Samples are rare on a worker with a large heap, and may miss even a slow task.
    if len(turns) < 2 or extra < max(usual, NOTABLE_S) or np.isnan(sites[slow]).mean() > 0.5:
        return none
    misses = [own[slow[own]] for own in turns]
    kinds = len(misses[0])
    if any(len(own) != kinds for own in misses) or np.isin(sites[slow], sites[~slow]).any():
        return none
    places = place[np.array(misses)]
    # Slow tasks that all come first may as well be inputs of another type, sorted to the front.
    if not 1 < kinds <= MOST_KINDS or all(slow[own[:kinds]].all() for own in turns):
        return none
    if places.max() < min(len(rows) / 2, 5 * kinds * len(turns)):
        return slow, np.random.default_rng(0).integers(kinds, size=len(rows))
    if np.ptp(places, axis=0).max() < 2 * len(turns):
        return slow, np.searchsorted(places.min(axis=0), place, side="right") - 1
    return none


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
