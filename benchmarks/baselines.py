"""The two usual ways to predict a run, for scoring beside the replay."""

import heapq

import numpy as np

from dasklimits.trace.model import Trace


def _time_with_at_most(trace: Trace, running: int) -> tuple[float, float]:
    """How long at most so many tasks ran at once, and the task time within that."""
    start = trace.tasks.start[trace.tasks.duration > 0]
    times = np.concatenate([start, start + trace.tasks.duration[trace.tasks.duration > 0]])
    order = np.argsort(times)
    level = np.concatenate([[0], np.cumsum(np.where(order < len(start), 1, -1))])
    lengths = np.diff(np.concatenate([[0], times[order], [trace.wall_s]]))
    return lengths[level <= running].sum(), (lengths * level)[level <= running].sum()


def amdahl(trace: Trace, units: float) -> float:
    """Serial is the time when no two tasks ran; the rest of the work divides perfectly."""
    serial_s, serial_work_s = _time_with_at_most(trace, 1)
    return serial_s + (np.nansum(trace.tasks.duration) - serial_work_s) / units


def list_scheduling(trace: Trace, units: float) -> float:
    """Each graph in turn, on any free thread by priority, plus the time when no task ran."""
    tasks = trace.tasks
    duration = np.nan_to_num(tasks.duration)
    # A graph that came after all earlier tasks had ended waits for them.
    sent = np.where(tasks.submission < 0, 0, trace.submissions.received[tasks.submission])
    by_sent = np.argsort(sent, kind="stable")
    ended = np.maximum.accumulate(tasks.reported[by_sent])
    rounds = np.split(by_sent, np.flatnonzero(sent[by_sent][1:] > ended[:-1]) + 1)
    total = _time_with_at_most(trace, 0)[0]
    for rows in rounds:
        users = {row: [] for row in rows.tolist()}
        waiting = dict.fromkeys(users, 0)
        for row in users:
            for source in tasks.inputs[tasks.input_start[row] : tasks.input_start[row + 1]]:
                if source in users:
                    users[source].append(row)
                    waiting[row] += 1
        ready = sorted((tasks.order[row], row) for row in users if not waiting[row])
        running, now = [], 0.0
        while ready or running:
            while ready and len(running) < units:
                row = heapq.heappop(ready)[1]
                heapq.heappush(running, (now + duration[row], row))
            now, row = heapq.heappop(running)
            for user in users[row]:
                waiting[user] -= 1
                if not waiting[user]:
                    heapq.heappush(ready, (tasks.order[user], user))
        total += now
    return total
