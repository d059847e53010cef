"""What a recording could not see or follow, a sentence each."""

import mmap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dasklimits.recorder.attempts import Columns
from dasklimits.trace.model import Outcome

_NOTABLE_KERNEL_SHARE = 0.2
_FAULTS_A_PAGE = 4  # of what a task keeps or holds at its peak; fewer are just its memory's growth

_NOTES = {
    "actors": "Calls to actors do not pass through the scheduler, and count as the caller's time.",
    "rebalanced": "Results were rebalanced. The replay leaves each where it was computed.",
    "borrowed": (
        "The job used tasks that were already running for another client, or from before the "
        "recording. They count as ready data, and the wait for them is not explained."
    ),
}
_SINGLY = (
    "The client took results in batches, but one at a time on this pool, so its time counts for "
    "each result. If it spends that once a batch, record on a pool where batches are larger."
)


def notes(
    flags: Sequence[str], workers: Sequence[Any], tasks: Columns, singly: bool
) -> Iterable[str]:
    yield from (note for flag, note in _NOTES.items() if flag in flags)
    done = tasks["outcome"] == Outcome.DONE
    if unprobed := int(np.isnan(tasks["cpu"][done]).sum()):
        yield (
            f"The worker probe missed {unprobed:,} of {int(done.sum()):,} tasks, so their CPU "
            "time, waits for a core and use of the GIL are unknown."
        )
    elif np.isnan(tasks["core_wait"][done]).any() or not all(w.get("sampled", 1) for w in workers):
        yield "Waits for a core and use of the GIL are measured only on Linux with /proc."
    if not all(worker.get("alone", True) for worker in workers):
        yield (
            "Workers shared a process with each other or with the scheduler, and so one GIL. "
            "Record on worker processes for a prediction that carries over."
        )
    if singly:
        yield _SINGLY
    if (share := _refaulting_share(tasks)) > _NOTABLE_KERNEL_SHARE:
        yield (
            f"Tasks spent {share:.0%} of their time on page faults for memory that they had just "
            "freed. That differs from worker to worker, and the replay keeps it as recorded. To "
            "avoid it, set MALLOC_TRIM_THRESHOLD_ to 67108864 and MALLOC_MMAP_THRESHOLD_ to "
            "33554432 in the workers' environment."
        )


def _refaulting_share(tasks: Columns) -> float:
    """Dask has glibc give freed memory back at once, so each temporary array is faulted in anew."""
    needed = tasks["nbytes"] + np.nan_to_num(tasks["scratch"])
    again = tasks["faults"] * mmap.PAGESIZE > _FAULTS_A_PAGE * needed
    return float(tasks["kernel_cpu"][again].sum() / max(tasks["duration"].sum(), 1e-9))
