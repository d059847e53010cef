"""The whole analysis of a trace."""

from collections.abc import Iterable

from dasklimits.analysis import verdict
from dasklimits.analysis.advice import advise
from dasklimits.analysis.causes import account
from dasklimits.analysis.limits import findings, next_pool
from dasklimits.analysis.results import Analysis, Outlook, OwnError, Point, Sizing
from dasklimits.analysis.sizing import size_pool
from dasklimits.analysis.study import Study
from dasklimits.replay import MAX_WORKERS, build_job, expect
from dasklimits.replay.job import Pool
from dasklimits.trace.model import Trace

_REPLAYS = 40
_MANY_TASKS = 30_000  # past which a curve has fewer points


def analyse(trace: Trace, deadline_s: float | None = None, price: float | None = None) -> Analysis:
    job = build_job([trace])
    expect(job, _REPLAYS)
    study = Study(trace, job, price=price)
    tally, larger = study.tally, next_pool(job.pool)
    recorded, ahead = account(study, job.pool), account(study, larger)
    limits, changes = advise(study, findings(recorded, ahead) if tally.tasks else [])
    sizing = size_pool(study, deadline_s)
    distribution = verdict.distribution(study, sizing)
    own_error = OwnError(trace.wall_s, recorded.account.wall_s)
    return Analysis(
        tally=tally,
        verdict=verdict.verdict(tally, sizing, distribution, limits, larger),
        warnings=verdict.warnings(trace, tally, own_error),
        limits=tuple(limits),
        changes=tuple(changes),
        accounts=(recorded.account, ahead.account),
        outlooks=_outlooks(study, [job.pool, *_chosen(sizing)]),
        sizing=sizing,
        distribution=distribution,
        own_error=own_error,
        uncovered=tuple(dict.fromkeys((*job.uncovered, *trace.notes))),
        assumptions=verdict.ASSUMPTIONS,
        timeline=study.timeline,
        make_curve=lambda: _curve(study, sizing),
    )


def point(study: Study, pool: Pool) -> Point:
    outlook = study.outlook(pool)
    return Point(outlook, account(study, pool, outlook.wall_s).account)


def _chosen(sizing: Sizing) -> list[Pool]:
    met_by = sizing.deadline and sizing.deadline.met_by
    return [each.pool for each in (sizing.recommended, sizing.fastest, met_by) if each]


def _outlooks(study: Study, pools: Iterable[Pool]) -> tuple[Outlook, ...]:
    """Of pools of one shape, the first is kept."""
    shapes: dict[tuple[int, int], Pool] = {}
    for pool in pools:
        shapes.setdefault((pool.size, pool.threads), pool)
    return tuple(study.outlook(shapes[shape]) for shape in sorted(shapes))


def _curve(study: Study, sizing: Sizing) -> tuple[Point, ...]:
    threads = sizing.recommended.pool.threads
    top = min(max(4 * sizing.fastest.pool.size, 2 * study.job.pool.size, 8), MAX_WORKERS * threads)
    powers = top.bit_length()
    points = 4 if study.tally.tasks > _MANY_TASKS else 9
    sizes = [1, *(2**power for power in range(powers - 1, 0, -powers // points))]
    pools = [Pool(max(size // threads, 1), min(size, threads)) for size in sizes]
    by_size = {pool.size: pool for pool in (*pools, study.job.pool, *_chosen(sizing)[::-1])}
    expect(study.job, 8 * len(by_size))
    return tuple(point(study, by_size[size]) for size in sorted(by_size))
