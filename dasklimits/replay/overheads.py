"""What Dask itself cost in a recording. The figures come from the trace, not from this machine.

A trace tells how much CPU each loop used in all, but not on what. Dask's code fixes the ratios of
its chores closely enough, so each loop gets one measured unit, and each chore a weight in it.
"""

from typing import NamedTuple

import numpy as np

from dasklimits.replay import chores
from dasklimits.replay.chores import TO_SCHEDULER_S, TO_WORKER_S
from dasklimits.replay.job import Overheads
from dasklimits.replay.packing import Packing
from dasklimits.replay.patterns import USUAL_FAULT_S
from dasklimits.replay.spilling import Spilling
from dasklimits.replay.warming import previous_stop
from dasklimits.trace.intervals import concurrency, covered, groups_of
from dasklimits.trace.model import Floats, Ints, Outcome, Trace

# What the replay charges, in units. These are fitted to wall times, and stay near the weights.
CHARGES = {
    "scheduler_task": 0.07,
    "scheduler_batch": 0.31,
    "worker_task": 0.12,
    "worker_batch": 0.72,
    "worker_input": 0.05,
    "fetch": 0.47,
    "fetch_key": 0.33,
    "shard": 0.9,
    "gather": 0.45,
    "particular": 0.6,
    "resting_second": 24,
}
USUAL_UNIT_S = 0.001  # where no loop was measured
SLOWEST_UNIT_S = 0.003  # a loop that used more was handling bulky tasks

# Brief work costs more on a crowded core, but a core that has been resting is partly as cold.
CROWDED, RESTED = 0.62, 0.33

LARGE_BYTES = 500_000  # a fetch whose time says something about the bandwidth
LARGE_SHUFFLE_BYTES = 20e6
SLOWEST_SHARD_BYTE_S = 5e-9  # more was imports
LOOPBACK_S = 0.0001
LOOPBACK_BYTES_PER_S = 2e9  # assumed within one machine, when the trace holds no such fetch


class _Unit(NamedTuple):
    unit_s: float = USUAL_UNIT_S  # of CPU, per unit of weight
    bulk_s: float = 0.0  # more per task


def measure_overheads(
    trace: Trace,
    spilling: Spilling,
    packing: Packing,
    setup_s: Floats,
    fresh_byte_s: float,
    starved_s: float,
) -> Overheads:
    tasks, transfers = trace.tasks, trace.transfers
    (scheduler_unit, scheduler_bulk_s), (worker_unit, worker_bulk_s), shard_byte_s = _units(
        trace, spilling.total_s, packing, setup_s
    )
    worker_task_s = CHARGES["worker_task"] * worker_unit + worker_bulk_s
    fetch_cpu_s = CHARGES["fetch"] * worker_unit

    # A thread whose next task was already waiting shows what the turn-around costs.
    before = previous_stop(trace)
    waiting = (tasks.assigned < before - 2 * TO_WORKER_S) & (tasks.outcome == Outcome.DONE)
    gaps = (tasks.start - before)[waiting & ~(tasks.transfer > 0)]
    gap_s = min(_quantile(gaps, 0.4, worker_unit * 0.8), 2 * worker_unit)
    fetch_s = _quantile(transfers.duration[transfers.nbytes < LARGE_BYTES], 0.3, worker_unit)
    if packed := packing.dominates(transfers.duration.sum()):
        fetch_s = min(fetch_s, worker_unit)
    elif _one_machine(trace):
        fetch_s = min(fetch_s, 2.3 * worker_unit)  # more was waiting for a core
    return Overheads(
        scheduler_task_s=CHARGES["scheduler_task"] * scheduler_unit + scheduler_bulk_s,
        scheduler_batch_s=CHARGES["scheduler_batch"] * scheduler_unit,
        worker_task_s=worker_task_s,
        worker_batch_s=CHARGES["worker_batch"] * worker_unit,
        worker_input_s=CHARGES["worker_input"] * worker_unit,
        cold_share=_cold_share(trace),
        handoff_s=max(0.0, gap_s - worker_task_s / 2),
        resting_cores=CHARGES["resting_second"] * worker_unit,
        latency_s=LOOPBACK_S + (0 if _one_machine(trace) else max(0, fetch_s / 2 - worker_unit)),
        to_worker_s=TO_WORKER_S,
        to_scheduler_s=TO_SCHEDULER_S,
        fetch_s=fetch_s,
        fetch_cpu_s=fetch_cpu_s,
        fetch_key_s=CHARGES["fetch_key"] * worker_unit,
        shard_s=CHARGES["shard"] * worker_unit,
        shard_byte_s=shard_byte_s,
        gather_s=CHARGES["gather"] * scheduler_unit,
        starved_s=starved_s,
        connect_s=0.0 if packed else _connect_s(trace, fetch_s),
        fetch_byte_s=_byte_s(trace, packing, fetch_s, fresh_byte_s > USUAL_FAULT_S),
        fresh_byte_s=fresh_byte_s,
        spill_byte_s=spilling.write_byte_s,
        unspill_byte_s=spilling.read_byte_s,
    )


def _units(
    trace: Trace, disk_s: float, packing: Packing, setup_s: Floats
) -> tuple[_Unit, _Unit, float]:
    """Of the scheduler's loop, of a worker's, and what that spends on each byte of a shuffle."""
    tasks, transfers = trace.tasks, trace.transfers
    rows = np.flatnonzero(tasks.outcome == Outcome.DONE)
    if not len(rows):
        return _Unit(), _Unit(), 0.0
    usual, particular, working, resting = chores.weigh(trace, rows, packing.fetched_keys)
    weights = usual + particular
    bulk_s = disk_s + 2 * transfers.duration[transfers.nbytes >= LARGE_BYTES].sum()
    bulk_s += packing.fetched_s.sum() / 2 + 2 * packing.hidden_bytes / LOOPBACK_BYTES_PER_S
    bulky = bulk_s > USUAL_UNIT_S * weights.sum() / 2
    chores_s = np.maximum(tasks.worker_cpu - setup_s, 0) - packing.fetched_s
    workers = None if bulky else _unit(chores_s[rows], weights)

    scheduler = _unit(tasks.scheduler_cpu[rows], working + resting)
    if scheduler and workers:
        # What a resting scheduler does depends on who watches it, so then the workers tell more.
        trust = float(working.sum() / (working + resting).sum())
        unit_s = trust * scheduler.unit_s + (1 - trust) * workers.unit_s
        scheduler = scheduler._replace(unit_s=unit_s)
    else:
        known = _Unit((scheduler or workers or _Unit()).unit_s)
        scheduler, workers = scheduler or known, workers or known
    extra_s = (tasks.worker_cpu - setup_s)[rows] - workers.unit_s * weights
    particular_s = CHARGES["particular"] * workers.unit_s * float(particular.mean())
    workers = workers._replace(bulk_s=workers.bulk_s + particular_s)
    return scheduler, workers, _shard_byte_s(trace, rows, extra_s)


def _unit(seconds: Floats, weights: Floats) -> _Unit | None:
    """The median over stretches of the job, so that imports and large graphs do not count."""
    known = np.isfinite(seconds) & np.isfinite(weights)
    if known.sum() < 4:
        return None
    edges = np.unique(np.linspace(0, known.sum(), 15, endpoint=False).astype(int))
    ratios = np.add.reduceat(seconds[known], edges) / np.add.reduceat(weights[known], edges)
    unit_s = max(float(np.median(ratios)), 0.0)
    if unit_s <= SLOWEST_UNIT_S:
        return _Unit(unit_s)
    return _Unit(SLOWEST_UNIT_S, (unit_s - SLOWEST_UNIT_S) * float(np.median(weights[known])))


def _shard_byte_s(trace: Trace, rows: Ints, extra_s: Floats) -> float:
    """What the workers' loops used beyond their chores while a large shuffle was under way."""
    tasks, shuffled = trace.tasks, np.nansum(trace.tasks.shuffled)
    if shuffled < LARGE_SHUFFLE_BYTES:
        return 0.0
    barriers = np.array([step.barrier for step in trace.steps])[tasks.step]
    begin, end = tasks.start[tasks.shuffled > 0].min(), tasks.reported[barriers].max(initial=0)
    during = (begin <= tasks.reported[rows]) & (tasks.reported[rows] <= end)
    return float(np.clip(np.nansum(extra_s[during]) / shuffled, 0, SLOWEST_SHARD_BYTE_S))


def _cold_share(trace: Trace) -> float:
    tasks = trace.tasks
    cpu_s = sum(np.nansum(part) for part in (tasks.cpu, tasks.worker_cpu, tasks.scheduler_cpu))
    return CROWDED - RESTED * max(0.0, 1 - float(cpu_s) / max(trace.wall_s, 1e-9))


def _one_machine(trace: Trace) -> bool:
    return len({worker.host for worker in trace.workers}) <= 1


def _quantile(values: Floats, share: float, otherwise: float) -> float:
    values = values[np.isfinite(values)]
    return max(float(np.quantile(values, share)), 0.0) if len(values) >= 5 else otherwise


def _connect_s(trace: Trace, fetch_s: float) -> float:
    """What the first fetch of every pair of workers took more. On a used pool that is nothing."""
    transfers = trace.transfers
    order = np.argsort(transfers.start)
    pairs = (transfers.source * len(trace.workers) + transfers.target)[order]
    firsts = order[np.unique(pairs, return_index=True)[1]]
    first, small = np.isin(np.arange(len(transfers)), firsts), transfers.nbytes < LARGE_BYTES
    later = transfers.duration[small & ~first]
    extra = transfers.duration[small & first] - max(fetch_s, np.median(later) if len(later) else 0)
    return float(np.clip(extra.min() - fetch_s / 2, 0, 3 * fetch_s)) if len(extra) else 0.0


def _byte_s(trace: Trace, packing: Packing, fetch_s: float, some_faulted: bool) -> float:
    """The time for which workers' links were busy, over the bytes that crossed them."""
    transfers = trace.transfers
    large = np.flatnonzero(transfers.nbytes >= LARGE_BYTES)
    if not len(large) or packing.dominates(transfers.duration[large].sum()):
        return 1 / (LOOPBACK_BYTES_PER_S if _one_machine(trace) else trace.settings.bandwidth)
    ends = np.concatenate([transfers.source[large], transfers.target[large]])
    large = np.tile(large, 2)
    duration = transfers.duration[large]
    duration = np.maximum(duration - fetch_s, duration / 2)
    if some_faulted:  # those page faults are counted apart
        nbytes = transfers.nbytes[large]
        duration = np.minimum(duration, nbytes * np.median(duration / nbytes))
    busy_s = 0.0
    for _, rows in groups_of(ends):
        busy_s += (duration[rows] / concurrency(transfers.start[large[rows]], duration[rows])).sum()
    loops_s = np.nansum(trace.tasks.worker_cpu)
    if _one_machine(trace) and loops_s > 0:
        # Copying is the loops' CPU time, and the rest was waiting for a core. But while cores were
        # free, it was work in other threads, as for results that are slow to pickle.
        busy_s = max(min(busy_s, loops_s), busy_s * _free_share(trace, large))
    return float(busy_s / transfers.nbytes[large].sum())


def _free_share(trace: Trace, rows: Ints) -> float:
    """Of the machine's cores, what tasks left over during these transfers."""
    tasks, begin, length = trace.tasks, trace.transfers.start[rows], trace.transfers.duration[rows]
    runnable = np.nan_to_num(tasks.cpu + tasks.core_wait) / np.maximum(tasks.duration, 1e-9)
    used_s = covered(tasks.start, tasks.duration, begin, begin + length, runnable).sum()
    cores = trace.workers[0].cores or len(trace.workers)
    return 1 - float(used_s / max(cores * length.sum(), 1e-9))
