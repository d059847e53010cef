"""What spilling to disk cost in a recording, and when it began."""

import math
from dataclasses import dataclass

import numpy as np

from dasklimits.trace.intervals import groups_of
from dasklimits.trace.model import Floats, Ints, Trace

# Dask logs any store or load of over 5 ms as disk time, also a mere stall. A worker that holds
# less than this share of its memory limit has nothing worth spilling.
LEAST_SHARE = 0.05


@dataclass(frozen=True)
class Spilling:
    began_at_bytes: float = math.inf  # of its own results, on the first worker to spill
    write_byte_s: float = 0.0
    read_byte_s: float = 0.0
    total_s: float = 0.0


def measure_spilling(trace: Trace) -> Spilling:
    tasks = trace.tasks
    logged = np.flatnonzero((tasks.disk_write > 0) | (tasks.disk_read > 0))
    held = np.zeros(len(tasks))
    for worker, rows in groups_of(tasks.worker[logged]):
        rows, own = logged[rows], tasks.worker == worker
        stored = _bytes_by(tasks.reported[rows], tasks.reported[own], tasks.nbytes[own])
        stored -= _bytes_by(tasks.start[rows], tasks.released[own], tasks.nbytes[own])
        least = LEAST_SHARE * (trace.workers[worker].memory_limit or math.inf)
        held[rows] = np.where(stored > least, stored, 0)
    rows = np.flatnonzero(held)
    if not len(rows):
        return Spilling()
    writes, reads = np.nan_to_num([tasks.disk_write[rows], tasks.disk_read[rows]])
    return Spilling(
        began_at_bytes=float(max(held[rows[0]] - tasks.nbytes[rows[0]], held[rows[0]] / 2)),
        write_byte_s=_per_byte(writes, tasks.nbytes[rows]),
        read_byte_s=_per_byte(reads, tasks.input_bytes[rows]),
        total_s=float(writes.sum() + reads.sum()),
    )


def _bytes_by(moments: Floats, times: Floats, nbytes: Ints) -> Floats:
    order = np.argsort(times)
    totals = np.concatenate([[0.0], np.cumsum(nbytes[order])])
    return totals[np.searchsorted(times[order], moments, side="right")]


def _per_byte(seconds: Floats, nbytes: Ints) -> float:
    paid = (seconds > 0) & (nbytes > 100_000)
    return float(seconds[paid].sum() / max(nbytes[paid].sum(), 1))
