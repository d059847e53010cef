"""Account for all of a pool's time.

Causes are removed one after another, the most particular first, and each is charged what the
replay gains without it. Once they are gone, a thread that has no ready task is charged to the tasks
that it waits for, which is what dividing those perfectly would gain. The rest is Dask's own cost.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dasklimits.analysis.results import Account, Cause, Loss
from dasklimits.analysis.shapes import SHAPES, loop_rows
from dasklimits.analysis.study import Study
from dasklimits.replay import changes
from dasklimits.replay.ideal import overlap
from dasklimits.replay.job import Job, Pool, Schedule
from dasklimits.trace.model import Floats

NO_STEP = -1
_NEGLIGIBLE = 0.01  # a cause that cannot cost this share of the wall time is not worth a replay


@dataclass(frozen=True)
class Ledger:
    """An account, and its losses by cause and step."""

    account: Account
    lost_s: dict[tuple[Cause, int], float]

    def steps(self, cause: Cause) -> list[tuple[int, float]]:
        found = [(step, lost) for (each, step), lost in self.lost_s.items() if each == cause]
        return sorted(found, key=lambda item: -item[1])


@dataclass(frozen=True)
class _Run:
    job: Job
    pool: Pool
    schedule: Schedule


@dataclass(frozen=True)
class _Removal:
    job: Job
    blame: Floats | None = None  # per node of the job before; the step with the most is named
    pool: Pool | None = None


def account(study: Study, pool: Pool, wall_s: float | None = None) -> Ledger:
    """``wall_s`` is the prediction to explain, where that is not the central replay."""
    needed = study.needed
    useful_s = _work(needed).sum() * study.users / pool.size
    run = _Run(study.job, pool, study.schedule(study.job, pool))
    wall_s = run.schedule.wall_s if wall_s is None else wall_s
    useful_s = min(float(useful_s), wall_s)
    lost: dict[tuple[Cause, int], float] = {}
    left_s = max(run.schedule.wall_s - useful_s, 0.0)
    for cause, remove in _REMOVALS.items():
        if removal := remove(study, run):
            step = _heaviest(run.job, removal.blame)
            on = removal.pool or run.pool
            run = _Run(removal.job, on, study.schedule(removal.job, on))
            gain_s = min(max(left_s + useful_s - run.schedule.wall_s, 0.0), left_s)
            lost[cause, step] = gain_s
            left_s -= gain_s

    starved = _starved(study, run)
    share = left_s / max(run.schedule.wall_s - useful_s, sum(starved.values()), 1e-12)
    parts = {**lost, **{key: share * value for key, value in starved.items()}}
    busiest = _heaviest(needed, (needed.nodes.submission >= 0).astype(float))
    parts[Cause.SCHEDULER, busiest] = max(left_s - share * sum(starved.values()), 1e-12)
    scale = (wall_s - useful_s) / sum(parts.values())
    return _ledger(
        needed, pool, wall_s, useful_s, {k: v * scale for k, v in parts.items() if v > 0}
    )


def _ledger(
    job: Job, pool: Pool, wall_s: float, useful_s: float, parts: dict[tuple[Cause, int], float]
) -> Ledger:
    losses: dict[Cause, Loss] = {}
    for (cause, step), lost_s in sorted(parts.items(), key=lambda item: -item[1]):
        so_far = losses.get(cause) or Loss(cause, step_name(job, step), 0.0)
        losses[cause] = replace(so_far, lost_s=so_far.lost_s + lost_s)
    ranked = sorted(losses.values(), key=lambda loss: -loss.lost_s)
    return Ledger(Account(pool, wall_s, useful_s, tuple(ranked)), parts)


def step_name(job: Job, step: int) -> str | None:
    return None if step == NO_STEP else job.steps.name[step]


def _work(job: Job) -> Floats:
    return np.where(job.nodes.submission >= 0, job.nodes.work_s, 0.0)


def _heaviest(job: Job, blame: Floats | None) -> int:
    if blame is None or not blame.any():
        return NO_STEP
    return int(np.bincount(job.nodes.step, blame).argmax())


def _matters(seconds: float, study: Study, run: _Run) -> bool:
    return seconds * study.users > _NEGLIGIBLE * run.schedule.wall_s


def _recompute(study: Study, run: _Run) -> _Removal | None:
    if study.needed is run.job:
        return None
    dropped = ~np.isin(run.job.nodes.row, study.needed.nodes.row)
    return _Removal(study.needed, _work(run.job) * dropped)


def _spill(study: Study, run: _Run) -> _Removal | None:
    if not run.schedule.spills:
        return None
    return _Removal(changes.without_spilling(run.job), run.job.nodes.nbytes)


def _shared_resource(study: Study, run: _Run) -> _Removal | None:
    job = run.job
    held = job.nodes.locked_s + _work(job) * job.steps.crowding[job.nodes.step] * run.pool.size
    held = held * (run.pool.size > 1) + job.nodes.away_s
    if not _matters(held.sum(), study, run):
        return None
    return _Removal(changes.without_time_away(changes.without_locks(job)), held)


def _cpu_contention(study: Study, run: _Run) -> _Removal | None:
    job, pool = run.job, run.pool
    used = job.nodes.gil_s + job.nodes.cpu_s * job.nodes.width
    if not (pool.cores or job.quota) or not _matters(used.sum() / (job.quota or 1), study, run):
        return None
    return _Removal(replace(job, quota=None), used, replace(pool, cores=None))


def _gil(study: Study, run: _Run) -> _Removal | None:
    held = run.job.nodes.gil_s
    if run.pool.threads == 1 or not _matters(held.sum(), study, run):
        return None
    return _Removal(changes.without_gil(run.job), held)


def _transfer(study: Study, run: _Run) -> _Removal | None:
    job, nodes = run.job, run.job.nodes
    worker, byte_s = run.schedule.worker, job.overheads.fetch_byte_s
    away = worker[nodes.inputs] != worker[nodes.users]
    moving_s = run.schedule.moved_bytes * byte_s + nodes.pack_s[nodes.inputs] @ away
    moving_s += nodes.shuffled.sum() * job.overheads.shard_byte_s
    if not _matters(moving_s, study, run):
        return None
    crossing = (nodes.wire_bytes * byte_s + nodes.pack_s)[nodes.inputs] * away
    shared_by = np.bincount(nodes.inputs, minlength=len(nodes))[nodes.inputs]
    fetched = np.bincount(nodes.users, crossing / shared_by, minlength=len(nodes))
    return _Removal(changes.without_transfers(job), fetched + nodes.shuffled * byte_s)


def _restrictions(study: Study, run: _Run) -> _Removal | None:
    firm = changes.firmly_restricted(run.job)
    if not firm.any():
        return None
    return _Removal(changes.without_restrictions(run.job), _work(run.job) * firm)


def _placement(study: Study, run: _Run) -> _Removal | None:
    """The blame is the work of the tasks that were ready while threads were free."""
    if run.pool.workers == 1 or not len(run.job.nodes):
        return None
    count, schedule = len(run.job.nodes), run.schedule
    times = np.nan_to_num([schedule.ready, schedule.start, schedule.stop], posinf=0)
    ready, start, stop = times
    running = overlap(np.concatenate([start, ready]), np.concatenate([stop, ready]))
    free = running.totals(np.maximum(run.pool.size - running.counts, 0).astype(float))
    waited = free[running.opens[:count]] - free[running.opens[len(start) :][:count]]
    return _Removal(changes.balanced(run.job), np.sqrt(np.maximum(waited, 0) * _work(run.job)))


def _warm_up(study: Study, run: _Run) -> _Removal | None:
    steps = run.job.steps
    warm = steps.warm_idle_s + steps.warm_gil_s + steps.warm_setup_s
    overheads = run.job.overheads
    each_s = overheads.connect_s + overheads.fresh_byte_s * run.schedule.peak_bytes
    if not _matters(warm.sum() + each_s * run.pool.workers, study, run):
        return None
    return _Removal(changes.warmed_up(run.job), warm[run.job.nodes.step])


def _client(study: Study, run: _Run) -> _Removal | None:
    job, client = run.job, run.job.client
    looped = loop_rows(job, run.pool.size)
    own_s = (
        np.maximum(client.busy_s, client.think_s) + client.batch_s + client.lag_s + client.unpack_s
    )
    brief = not _matters(own_s.sum(), study, run) and not client.fetch_turns[:-1].any()
    if brief and not looped.any() and not changes.embeds_data(job):
        return None
    return _Removal(changes.without_client_time(changes.without_waits(job, looped)))


_REMOVALS: dict[Cause, Callable[[Study, _Run], _Removal | None]] = {
    Cause.RECOMPUTE: _recompute,
    Cause.SPILL: _spill,
    Cause.TRANSFER: _transfer,
    Cause.SHARED_RESOURCE: _shared_resource,
    Cause.CPU_CONTENTION: _cpu_contention,
    Cause.GIL: _gil,
    Cause.RESTRICTIONS: _restrictions,
    Cause.PLACEMENT: _placement,
    Cause.WARM_UP: _warm_up,
    Cause.CLIENT: _client,
}


def _starved(study: Study, run: _Run) -> dict[tuple[Cause, int], float]:
    """Wall time for which threads had no ready task, shared among the tasks then under way.

    Only a task's own run counts, except in a chain, whose every link also waits for Dask.
    """
    nodes, schedule, threads = run.job.nodes, run.schedule, run.pool.size
    ran = np.tile(nodes.submission >= 0, study.users) & np.isfinite(schedule.stop)
    if not ran.any():
        return {}
    node = np.flatnonzero(ran) % len(nodes)
    ready, start, stop = schedule.ready[ran], schedule.start[ran], schedule.stop[ran]
    # No other thread could have run a shuffle's output while it waited for its own worker.
    ready = np.where(np.isnan(nodes.shard[node]), ready, start)
    under_way = overlap(np.concatenate([ready, start]), np.concatenate([stop, start]))
    counts = under_way.counts
    charged = under_way.totals(np.maximum(threads - counts, 0) / np.maximum(counts, 1) / threads)
    readied, started = np.split(under_way.opens, 2)
    stopped = under_way.closes[: len(node)]
    lull = np.append((counts == 0) * under_way.lengths, 0.0) * (threads - 1) / threads
    after = lull[stopped] / np.bincount(stopped)[stopped]

    shape = study.shapes.shape[node]
    chained = shape == SHAPES.index(Cause.DEPENDENCIES)
    lost = charged[stopped] - np.where(chained, charged[readied] - after, charged[started])
    totals = np.bincount(nodes.step[node] * len(SHAPES) + shape, lost)
    return {
        (SHAPES[code % len(SHAPES)], code // len(SHAPES)): float(totals[code])
        for code in np.flatnonzero(totals > 0).tolist()
    }
