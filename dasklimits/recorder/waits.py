"""Which tasks each of the client's waits was for, and when tasks themselves waited."""

from collections.abc import Sequence

import numpy as np

from dasklimits.recorder.attempts import Columns
from dasklimits.recorder.remote.layout import key_code
from dasklimits.recorder.waiters import Wait
from dasklimits.trace.intervals import covered, groups_of
from dasklimits.trace.model import Flags, Ints, Outcome, Waits

_CLOCK_NOISE_S = 0.002


def match_waits(
    waits: Sequence[Wait], tasks: Columns, zero: float, end: float
) -> tuple[Waits, Ints]:
    """The waits that were the first for some result, and each task's place among them.

    ``zero`` is the trace's time 0 on the clock of the waits.
    """
    first = np.full(len(tasks["key"]), -1)
    reported: list[float] = tasks["reported"].tolist() if waits else []
    computed = np.flatnonzero(tasks["wanted"] & (tasks["outcome"] != Outcome.DATA))
    unclaimed: dict[str, list[int]] = {}  # latest first
    for row in computed[::-1].tolist() if waits else ():
        unclaimed.setdefault(tasks["key"][row], []).append(row)
    kept: list[Wait] = []
    for wait in waits:
        by, claimed = wait.ended - zero + _CLOCK_NOISE_S, []
        for key in wait.keys:
            rows, row = unclaimed.get(str(key)), -1
            while rows and reported[rows[-1]] <= by:
                row = rows.pop()
            if row >= 0:
                claimed.append(row)
        if claimed:
            first[claimed] = len(kept)
            kept.append(wait)
    table = Waits(
        began=np.clip(np.array([wait.began for wait in kept]) - zero, 0, end),
        busy=np.clip(np.array([wait.busy for wait in kept]), 0, end),
        any_order=np.array([wait.any_order for wait in kept], bool),
    )
    return table, first


def follow_task_waits(
    tasks: Columns, waits: Columns, graphs: Columns, parents: Columns, start: float
) -> None:
    """Add up each task's waits. Those of a parent also tell its graphs' ``woke`` and ``busy``."""
    counts = tasks["wait_count"]
    ends = np.cumsum(counts)
    rows, lengths = np.repeat(np.arange(len(counts)), counts), waits["ended"] - waits["began"]
    waits = {end: times - tasks["since"][rows] for end, times in waits.items()}
    tasks["blocked"] = np.bincount(rows, lengths, len(counts)) + tasks["takes"] * 0
    last = np.clip(np.append(0, waits["ended"])[ends], 0, tasks["duration"])
    tasks["woke"] = np.where(counts > 0, tasks["start"] + last, np.nan)
    seen = np.isin(parents["number"], graphs["number"]) & (counts[parents["row"]] > 0)
    for row, launched in groups_of(np.where(seen, parents["row"], -1)):
        own = slice(ends[row] - counts[row], ends[row])
        numbers = np.searchsorted(graphs["number"], parents["number"][launched])
        began, sent = start + tasks["start"][row], graphs["sent"][numbers]
        waited = covered(
            began + waits["began"][own], lengths[own], np.append(began, sent[:-1]), sent
        )
        graphs["busy"][numbers] = np.diff(sent, prepend=began) - waited
        ended = began + waits["ended"][own]
        graphs["woke"][numbers] = np.append(-np.inf, ended)[np.searchsorted(ended, sent)]


def match_collected(tasks: Columns, got: Columns, attempts: Flags) -> None:
    """Each key that a task waited for is that of the latest attempt that ended before it did."""
    count = len(attempts)
    tasks["awaited"], tasks["collected"] = np.full((2, count), np.nan)
    if not len(got["time"]):
        return
    rows, waiter = np.flatnonzero(attempts), np.repeat(np.arange(count), tasks["got_count"])
    named = np.sort(np.array([key_code(key) for key in tasks["key"][rows]]) * count + rows)
    codes = got["key_code"].astype(np.int64)
    found = np.append(-1, named)[np.searchsorted(named, codes * count + waiter)]
    known = found // count == codes
    rows, waiter = found[known] % count, waiter[known]
    after_s = np.clip(got["time"][known] - tasks["since"][waiter], 0, tasks["duration"][waiter])
    np.fmax.at(tasks["awaited"], waiter, rows)
    np.fmin.at(tasks["collected"], rows, tasks["start"][waiter] + after_s)
