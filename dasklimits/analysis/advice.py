"""From findings to limits, and to the changes that the replay shows to be worth making."""

from collections.abc import Sequence

from dasklimits.analysis.cases import Case, Trial
from dasklimits.analysis.causes import step_name
from dasklimits.analysis.limits import Finding
from dasklimits.analysis.remedies import ADVISERS
from dasklimits.analysis.results import Change, Limit
from dasklimits.analysis.study import Study
from dasklimits.errors import LimitsError

_MOST_CHANGES = 4
_WORTH_IT = 0.03  # of the wall time


def advise(study: Study, found: Sequence[Finding]) -> tuple[list[Limit], list[Change]]:
    limits, tried = [], []
    for rank, finding in enumerate(found):
        advice = ADVISERS[finding.cause](Case(study, finding))
        limits.append(
            Limit(
                cause=finding.cause,
                step=step_name(study.job, finding.step),
                lost_s=finding.lost_s,
                pool=finding.pool,
                share=finding.lost_s / finding.ledger.account.wall_s,
                summary=advice.summary,
                evidence=advice.evidence,
                remedy=advice.remedy,
            )
        )
        if rank < _MOST_CHANGES and (change := _best_change(study, limits[-1], advice.trials)):
            tried.append(change)
    return limits, sorted(tried, key=lambda change: -change.gain_s)


def _best_change(study: Study, limit: Limit, trials: Sequence[Trial]) -> Change | None:
    before_s, best = study.wall_s(limit.pool), None
    for trial in trials:
        pool = trial.pool or limit.pool
        try:
            wall_s = study.wall_s(pool, trial.job())
        except LimitsError:  # too large to replay
            continue
        if wall_s < (best.wall_s if best else before_s) * (1 - _WORTH_IT):
            best = Change(
                limit.cause, limit.step, trial.action, pool, before_s, wall_s, trial.options
            )
            if best.gain_s > limit.lost_s / 2:
                break
    return best
