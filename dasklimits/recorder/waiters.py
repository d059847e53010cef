"""Which of a client's threads explains when it sent its next graph."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_TOGETHER_S = 0.002  # threads that one result wakes


@dataclass(eq=False)
class Choice:
    """Results of which a wait takes whichever comes first."""

    drained: bool = False  # it has taken them all, so no others would have done


ANY = Choice()


class Wait(NamedTuple):
    began: float
    ended: float
    busy: float
    choice: Choice | None
    keys: Sequence[Any]


@dataclass(eq=False)
class Waiter:
    """One thread's waits since the graph before."""

    woke: float = -math.inf
    waited_s: float = 0.0
    fetched_s: float = 0.0  # the part of its own time in which it fetched results
    prefetched_s: float = 0.0  # the part of its waits in which as_completed fetched them
    waits: list[Wait] = field(default_factory=list)
    named: bool = True  # each of them says which tasks it was for

    def keys(self) -> set[Any]:
        return {key for wait in self.waits for key in wait.keys}


def leading(submitter: Waiter, others: Iterable[Waiter]) -> Waiter | None:
    """The thread that woke last, if it waited for all that any other did.

    Where that is not the submitter, the submitter is taken to have waited for it, as in ``join``.
    """
    waiters = [submitter, *others]
    if len(waiters) == 1:
        return submitter
    last = max(waiters, key=lambda waiter: waiter.woke + _TOGETHER_S * (waiter is submitter))
    keys = last.keys()
    return last if all(waiter.named and waiter.keys() <= keys for waiter in waiters) else None
