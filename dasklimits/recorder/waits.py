"""Which tasks each of the client's waits was for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dasklimits.recorder.attempts import Columns
from dasklimits.trace.model import Ints, Outcome, Waits

_CLOCK_NOISE_S = 0.002


class Wait(NamedTuple):
    began: float
    ended: float
    busy: float
    any_order: bool
    keys: Sequence[Any]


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
