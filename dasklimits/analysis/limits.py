"""Which losses are large enough to be called limits.

A job is judged on the pool that it ran on, and on the next larger one. Far larger pools would
convict every job: each runs out of partitions in the end.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from dasklimits.analysis.causes import Ledger
from dasklimits.analysis.results import Cause
from dasklimits.replay import MAX_WORKERS
from dasklimits.replay.job import Pool

# Shares of the wall time, on the recorded pool and on the next. Every job pays a little for the
# everyday causes, so it takes more to blame one of those.
_SHARES = (0.12, 0.20)
_EVERYDAY_SHARES = (0.20, 0.33)
_EVERYDAY = {
    Cause.CLIENT,
    Cause.SCHEDULER,
    Cause.FEW_PARTITIONS,
    Cause.PLACEMENT,
    Cause.CPU_CONTENTION,
}
# A larger pool brings these about by its size alone, so they never outrank the job's own limit.
_OF_THE_POOL = {Cause.FEW_PARTITIONS, Cause.PLACEMENT, Cause.TRANSFER, Cause.RESTRICTIONS}
_WASTEFUL = 0.35  # a pool that loses this share in all has a limit, however evenly it is spread
_SECOND_STEP = 0.25  # of the serial loss
_LEAST_NEXT_THREADS = 4


@dataclass(frozen=True)
class Finding:
    cause: Cause
    step: int
    lost_s: float
    ledger: Ledger

    @property
    def pool(self) -> Pool:
        return self.ledger.account.pool


def next_pool(pool: Pool) -> Pool:
    """Twice the workers, and at least four threads, with cores in proportion."""
    wanted = max(2 * pool.workers, math.ceil(_LEAST_NEXT_THREADS / pool.threads))
    workers = min(wanted, MAX_WORKERS)
    return Pool(workers, pool.threads, pool.cores and pool.cores * workers / pool.workers)


def findings(recorded: Ledger, larger: Ledger) -> list[Finding]:
    """Each limit on whichever pool it costs more, largest first."""
    here, ahead = _material(recorded, 0), _material(larger, 1)
    if here or ahead - _OF_THE_POOL:
        ahead -= _OF_THE_POOL
    losses = _losses(recorded)
    if not here | ahead and sum(losses.values()) > _WASTEFUL * recorded.account.wall_s:
        here = {max(losses, key=losses.__getitem__)}
    found: list[Finding] = []
    for cause in sorted(here | ahead):
        ledgers = [each for each, among in ((recorded, here), (larger, ahead)) if cause in among]
        worst = ledgers[0]
        if _losses(ledgers[-1])[cause] > 1.1 * _losses(worst)[cause]:
            worst = ledgers[-1]
        found += _by_step(cause, worst)
    return sorted(found, key=lambda finding: -finding.lost_s)


def _losses(ledger: Ledger) -> dict[Cause, float]:
    losses = ledger.account.losses
    return {loss.cause: loss.lost_s for loss in losses if loss.cause != Cause.WARM_UP}


def _material(ledger: Ledger, which: int) -> set[Cause]:
    """A fresh pool's warm-up must not hide a limit that is the job's own."""
    losses, account = _losses(ledger), ledger.account
    own_s = _SHARES[which] * (account.useful_s + sum(losses.values()))
    everyday_s = _EVERYDAY_SHARES[which] * account.wall_s
    return {
        cause
        for cause, lost_s in losses.items()
        if lost_s > (everyday_s if cause in _EVERYDAY else own_s)
    }


def _by_step(cause: Cause, ledger: Ledger) -> Iterator[Finding]:
    """Serial steps are mended one by one; the other causes, for all their steps at once."""
    total, ((first, most), *others) = _losses(ledger)[cause], ledger.steps(cause)
    if cause != Cause.SERIAL_STEP:
        yield Finding(cause, first, total, ledger)
        return
    yield Finding(cause, first, most, ledger)
    for step, lost_s in others:
        if lost_s >= _SECOND_STEP * total:
            yield Finding(cause, step, lost_s, ledger)
