"""From the scheduler's rows to attempts: which ran, when, and how often."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasklimits.recorder.remote import layout
from dasklimits.trace.model import Flags, Ints, Outcome

Columns = dict[str, NDArray[Any]]

_REPORT_S = 0.0005  # about the least time from a task's end to the scheduler hearing of it
_CLOCK_NOISE_S = 0.05
_NONE_IF_TRIVIAL = "core_wait worker_cpu native_cpu gil_samples gil_held gil_watched gil_asked"


def fill_trivial(tasks: Columns) -> None:
    """A task that the probe let pass is like the trivial one that its thread last reported."""
    order = np.lexsort((tasks["thread"], tasks["worker"]))
    reported = ~np.isnan(tasks["began"][order])
    last = order[np.maximum.accumulate(np.where(reported, np.arange(len(order)), 0))]
    passed = ~reported & ~np.isnan(tasks["began"][last]) & (tasks["outcome"][order] == Outcome.DONE)
    for name in ("worker", "thread"):
        passed &= tasks[name][order] == tasks[name][last]
    passed &= np.maximum(tasks["duration"][order], tasks["duration"][last]) < layout.TRIVIAL_S
    rows, last = order[passed], last[passed]
    tasks["began"][rows] = tasks["start"][rows] + (tasks["began"] - tasks["start"])[last]
    for name in _NONE_IF_TRIVIAL.split():
        tasks[name][rows] = tasks[name][last] * 0
    tasks["cpu"][rows] = np.maximum(tasks["duration"][rows], 0)


def place_in_time(tasks: Columns) -> None:
    """Put each start on the scheduler's clock, between the task's assignment and its report."""
    own_clock = ~np.isnan(tasks["began"])  # of the probe, which Dask's heartbeats do not shift
    start = np.where(own_clock, tasks["began"], tasks["start"])
    assigned, reported = tasks["assigned"], tasks["reported"]
    duration = tasks["duration"] = np.clip(tasks["duration"], 0, reported - assigned)
    latest = reported - duration
    rows = np.flatnonzero(own_clock)
    rows = rows[np.argsort(tasks["worker"][rows], kind="stable")]
    for own in np.split(rows, np.flatnonzero(np.diff(tasks["worker"][rows])) + 1):
        if len(own):
            # Every task bounds the offset of its worker's clock from both sides.
            least, most = (assigned[own] - start[own]).max(), (latest[own] - start[own]).min()
            if not least <= 0 <= most:
                start[own] += most - min(_REPORT_S, max(most - least, 0) / 2)
    wrong = (start < assigned - _CLOCK_NOISE_S) | (start > latest)
    tasks["start"] = np.maximum(np.where(wrong, latest, start), assigned)


def settle_withdrawn(
    tasks: Columns, cancellations: Columns, workers: Sequence[Any], end: float
) -> Flags:
    """Mark as lost the withdrawn tasks that had started. Returns the rows that are attempts."""
    outcome, duration, reported = tasks["outcome"], tasks["duration"], tasks["reported"]
    rows = cancellations["row"]
    outcome[rows] = Outcome.LOST
    tasks["thread"][rows] = cancellations["thread"]
    # Such a task keeps its thread, and its worker tells of it again when it has run to its end.
    duration[rows] = np.inf
    np.minimum.at(duration, rows, cancellations["duration"])
    start = reported[rows] - duration[rows]
    np.maximum.at(reported, rows, np.minimum(start + cancellations["duration"], end))
    duration[rows] = reported[rows] - start

    # A dead worker says nothing: each of its threads had taken the next task that it held.
    for number, worker in enumerate(workers):
        if worker["left"] is None:
            continue
        own = tasks["worker"] == number
        last = own & (outcome == layout.WITHDRAWN) & (reported > worker["left"] - _CLOCK_NOISE_S)
        held = np.flatnonzero(last)
        held = held[np.argsort(tasks["assigned"][held], kind="stable")]
        for thread, row in enumerate(held[: worker["threads"]]):
            before = own & (outcome < Outcome.DATA) & (tasks["thread"] == thread)
            free = reported[before].max(initial=tasks["assigned"][row])
            outcome[row], tasks["thread"][row] = Outcome.LOST, thread
            duration[row] = reported[row] - free
    return outcome != layout.WITHDRAWN


def link_repeats(tasks: Columns) -> tuple[Ints, Ints]:
    """For each row: how often its key was done before, and the attempt that the pool ran again."""
    keys = tasks["key"].tolist()
    repeat, previous = np.zeros(len(keys), np.int64), np.full(len(keys), -1)
    if len(set(keys)) == len(keys):
        return repeat, previous
    outcome, submission = tasks["outcome"].tolist(), tasks["submission"].tolist()
    seen: dict[str, tuple[int, int]] = {}
    for row, key in enumerate(keys):
        if outcome[row] == Outcome.DATA:
            continue
        last, done = seen.get(key, (-1, 0))
        if last >= 0:
            repeat[row] = done
            if submission[last] == submission[row]:
                previous[row] = last
        seen[key] = (row, done + (outcome[row] == Outcome.DONE))
    return repeat, previous
