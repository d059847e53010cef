"""What Dask itself cost in a recording. The figures come from the trace, not from this machine."""

import numpy as np

from dasklimits.replay.durations import concurrency, groups_of
from dasklimits.replay.job import Overheads
from dasklimits.replay.patterns import previous_stop
from dasklimits.trace.model import Floats, Outcome, Trace

# Fixed in Dask's source.
TO_WORKER_S = 0.005
TO_SCHEDULER_S = 0.002

LARGE_BYTES = 500_000  # a fetch whose time says something about the bandwidth
LOOPBACK_BYTES_PER_S = 1e9  # assumed within one machine, when the trace holds no such fetch


def measure_overheads(trace: Trace) -> Overheads:
    tasks = trace.tasks
    done = tasks.outcome == Outcome.DONE
    scheduler_s = _median(tasks.scheduler_cpu[done], 0.0003)
    worker_s = _median(tasks.worker_cpu[done], scheduler_s)
    before = previous_stop(trace)
    waiting = done & (tasks.assigned < before - 2 * TO_WORKER_S)
    gap_s = _median((tasks.start - before)[waiting], worker_s)
    small = trace.transfers.nbytes < LARGE_BYTES
    fetch_s = _median(trace.transfers.duration[small], 3 * worker_s)
    input_bytes = np.diff(
        np.concatenate([[0], np.cumsum(tasks.nbytes[tasks.inputs])])[tasks.input_start]
    )
    return Overheads(
        scheduler_task_s=scheduler_s * 0.6,
        scheduler_batch_s=scheduler_s * 0.4,
        worker_task_s=worker_s * 0.6,
        worker_batch_s=worker_s * 0.4,
        handoff_s=max(0.0, gap_s - worker_s * 0.3),
        latency_s=0.0001,
        to_worker_s=TO_WORKER_S,
        to_scheduler_s=TO_SCHEDULER_S,
        fetch_s=fetch_s,
        fetch_cpu_s=worker_s / 2,
        connect_s=0.0,
        fetch_byte_s=_byte_s(trace, fetch_s),
        spill_byte_s=_per_byte(tasks.disk_write, tasks.nbytes),
        unspill_byte_s=_per_byte(tasks.disk_read, input_bytes),
    )


def _median(values: Floats, otherwise: float) -> float:
    values = values[np.isfinite(values)]
    return max(float(np.median(values)), 0.0) if len(values) else otherwise


def _per_byte(seconds: Floats, nbytes: Floats) -> float:
    paid = seconds > 0
    return float(seconds[paid].sum() / max(nbytes[paid].sum(), 1))


def _byte_s(trace: Trace, fetch_s: float) -> float:
    """The time for which workers' links were busy, over the bytes that crossed them."""
    transfers = trace.transfers
    large = np.flatnonzero(transfers.nbytes >= LARGE_BYTES)
    if not len(large):
        one_machine = len({worker.host for worker in trace.workers}) <= 1
        return 1 / (LOOPBACK_BYTES_PER_S if one_machine else trace.settings.bandwidth)
    ends = np.concatenate([transfers.source[large], transfers.target[large]])
    large = np.tile(large, 2)
    duration = transfers.duration[large]
    duration = np.maximum(duration - fetch_s, duration / 2)
    busy_s = 0.0
    for _, rows in groups_of(ends):
        busy_s += (duration[rows] / concurrency(transfers.start[large[rows]], duration[rows])).sum()
    return busy_s / transfers.nbytes[large].sum()
