"""Which tasks each of the client's waits was for, and when tasks themselves waited."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from dasklimits.recorder.attempts import Columns
from dasklimits.recorder.remote.layout import key_code
from dasklimits.recorder.strands import Sequel
from dasklimits.recorder.waiters import Choice, Wait
from dasklimits.trace.intervals import covered, groups_of
from dasklimits.trace.model import Flags, Ints, Outcome, Waits

STRAND_COLUMNS = ("follows", "strand_woke", "strand_waited", "strand_cpu")
_CLOCK_NOISE_S = 0.002
_ROUNDING_S = 1e-6  # of the times in a graph's name


def match_waits(
    waits: Sequence[Wait], tasks: Columns, zero: float, end: float
) -> tuple[Waits, Ints]:
    """The waits that were the first for some result, and each task's place among them.

    ``zero`` is the trace's time 0 on the clock of the waits.
    """
    first, kept = _first_waits(waits, tasks, zero)
    choices = [waits[k].choice for k in kept]
    drained = dict.fromkeys(choice for choice in choices if choice and choice.drained)
    numbers: dict[Choice | None, int] = {choice: n for n, choice in enumerate(drained, 1)}
    table = Waits(
        began=np.clip(np.array([waits[k].began for k in kept]) - zero, 0, end),
        busy=np.clip(np.array([waits[k].busy for k in kept]), 0, end),
        any_order=np.array([choice is not None for choice in choices], bool),
        among=np.array([numbers.get(choice, 0) for choice in choices], float),
    )
    return table, first


def match_sequels(
    sequels: Sequence[Sequel], tasks: Columns, graphs: Columns, offset: float, start: float
) -> None:
    """Add each graph's strand, and each task's ``prompts``. A graph is known by when it was sent.

    ``offset`` leads from the clock of the sequels to that of the graphs.
    """
    times = np.array([sequel[:-1] for sequel in sequels]).reshape(-1, 5).T
    order = np.argsort(graphs["sent"])
    sought = times[:2] + offset
    places = np.searchsorted(graphs["sent"][order], sought - _ROUNDING_S)
    row, before = np.append(order, -1)[places]
    found = np.abs(np.append(graphs["sent"][order], np.inf)[places] - sought) <= _ROUNDING_S
    known = found.all(axis=0) & (before < row)
    woke = np.where(np.isfinite(times[2]), times[2] + offset - start, np.nan)
    for name, values in zip(STRAND_COLUMNS, (before, woke, *times[3:]), strict=True):
        graphs[name] = np.full(len(order), np.nan)
        graphs[name][row[known]] = values[known]
    waits = [Wait(s.before, s.woke, 0.0, None, s.keys) for s in compress(sequels, known)]
    first, kept = _first_waits(waits, tasks, start - offset)
    tasks["prompts"] = np.append(row[known][kept], np.nan)[first]


def _first_waits(waits: Sequence[Wait], tasks: Columns, zero: float) -> tuple[Ints, list[int]]:
    """Each task's place among the waits that were the first for some result, and those waits."""
    first = np.full(len(tasks["key"]), -1)
    reported: list[float] = tasks["reported"].tolist() if waits else []
    computed = np.flatnonzero(tasks["wanted"] & (tasks["outcome"] != Outcome.DATA))
    unclaimed: dict[str, list[int]] = {}  # latest first
    for row in computed[::-1].tolist() if waits else ():
        unclaimed.setdefault(tasks["key"][row], []).append(row)
    kept: list[int] = []
    for number, wait in enumerate(waits):
        by, claimed = wait.ended - zero + _CLOCK_NOISE_S, []
        for key in wait.keys:
            rows, row = unclaimed.get(str(key)), -1
            while rows and reported[rows[-1]] <= by:
                row = rows.pop()
            if row >= 0:
                claimed.append(row)
        if claimed:
            first[claimed] = len(kept)
            kept.append(number)
    return first, kept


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
