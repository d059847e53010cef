"""What a trace holds that the replay does not model."""

from collections.abc import Iterator

import numpy as np

from dasklimits.replay.coordination import unexplained_s
from dasklimits.replay.job import Job
from dasklimits.replay.overheads import LARGE_BYTES
from dasklimits.trace.intervals import groups_of, latest
from dasklimits.trace.model import Outcome, Trace
from dasklimits.units import counted, seconds


def uncovered(trace: Trace, job: Job) -> Iterator[str]:
    tasks, workers, nodes, sends = trace.tasks, trace.workers, job.nodes, job.client.sends
    done = tasks.outcome == Outcome.DONE
    if any(worker.joined > 0 or worker.left is not None for worker in workers):
        yield "Workers joined or left during the job; the replay keeps a pool of one size."
    if len({(worker.threads, worker.quota) for worker in workers}) > 1:
        yield "The workers differ in threads or CPU quota; the replay makes them all alike."
    if failed := int(np.isin(tasks.outcome, (Outcome.ERRED, Outcome.LOST)).sum()):
        yield f"{counted(failed, 'attempt')} failed or got lost; the replay repeats that anywhere."
    if unstarted := len(job.unstarted.step):
        yield (
            f"{counted(unstarted, 'task')} got cancelled before starting. The replay guesses "
            "their lengths from those that ran; the ceiling and the bound leave them out."
        )
    elif _some_never_started(trace):
        yield (
            "Tasks were cancelled before they started. A larger pool would run more of them, and "
            "others might finish first; the replay has only those that ran."
        )
    if done.any() and np.isnan(tasks.cpu[done]).mean() > 0.5:
        yield "CPU times are missing, so the replay knows nothing of the GIL or of shared cores."
    if trace.other_work_s > 0.02 * np.nansum(tasks.duration):
        yield (
            f"Other clients ran {seconds(trace.other_work_s)} of tasks meanwhile; "
            "the replay has the pool to itself."
        )
    results = np.bincount(nodes.submission[nodes.awaited_by >= 0], minlength=len(sends))
    submitted, awaited = np.cumsum(results)[sends], job.awaited[sends]
    in_flight = (submitted - awaited)[:-1]
    refills = (np.diff(awaited, prepend=0)[:-1] > 0) & (
        in_flight > np.diff(submitted, prepend=0)[:-1]
    )
    if refills.sum() >= 8 and (window := np.median(in_flight[refills])) < submitted[-1] / 3:
        yield (
            f"The client kept about {window:.0f} tasks in flight, and the replay holds it to that. "
            "If it keeps more on a larger pool, as joblib does, record on one."
        )
    if (job.dealt >= 0).any():
        yield "Tasks were pinned evenly to all workers; the replay deals them over all of any pool."
    if (blocked_s := unexplained_s(trace).sum()) > 0.1 * np.nansum(tasks.duration):
        yield (
            f"Tasks waited {seconds(blocked_s)} in all for an Event, a Queue or a Variable, and do "
            "so on any pool in the replay. If they wait for other tasks, pass those as inputs."
        )
    if _may_have_polled(trace):
        yield (
            "The client slept for about as long as its tasks ran, and does so on any pool in the "
            "replay. If it was polling for them, use wait() or as_completed, and record again."
        )
    everywhere = tasks.nbytes[(tasks.worker < 0) | np.isinf(tasks.replicas)]
    timed = job.client.broadcast_s.any()
    if timed and len(workers) == 1:
        yield "One worker cannot show how long a broadcast takes on more. Record on two."
    elif not timed and (everywhere > 10 * LARGE_BYTES).any():
        yield "Large data was broadcast; the replay does not lengthen that for more workers."
    # A large result stays where it is unless it has several users, or its user needs several.
    large = nodes.nbytes[nodes.inputs] > 10 * LARGE_BYTES
    may_cross = any(len(np.unique(end[large])) < large.sum() for end in (nodes.inputs, nodes.users))
    if may_cross and not (trace.transfers.nbytes >= LARGE_BYTES).any():
        yield (
            "No large result crossed between workers, so their bandwidth is assumed. "
            "A recording on more workers may measure it."
        )


def _some_never_started(trace: Trace) -> bool:
    """A lost task's group was larger than the trace can show of it by then."""
    tasks = trace.tasks
    lost = tasks.outcome == Outcome.LOST
    arrived = np.where(tasks.submission < 0, 0.0, trace.submissions.received[tasks.submission])
    for _, rows in groups_of(np.where(np.isin(tasks.group, tasks.group[lost]), tasks.group, -1)):
        own = rows[lost[rows]]
        known = np.searchsorted(np.sort(arrived[rows]), tasks.assigned[own], side="right")
        if (known < tasks.group_size[own]).any():
            return True
    return False


def _may_have_polled(trace: Trace) -> bool:
    """A long sleep without a wait for Dask, which ended soon after the last task."""
    graphs = trace.submissions
    own = graphs.parent < 0
    until = graphs.sent[own]
    slept = (graphs.busy - graphs.cpu - graphs.fetching)[own]
    rest = until - latest(np.sort(trace.tasks.reported), until)
    unbroken = slept > 0.9 * np.diff(until, prepend=0)
    return bool(slept[unbroken & (rest < slept / 4)].sum() > trace.wall_s / 3)
