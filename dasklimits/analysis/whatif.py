"""A recorded job on other pools, as it is or with changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dasklimits.analysis import verdict
from dasklimits.analysis.analyse import point
from dasklimits.analysis.results import OwnError, Point, Sizing, Tally
from dasklimits.analysis.sizing import size_pool
from dasklimits.analysis.study import Study
from dasklimits.errors import LimitsError
from dasklimits.replay import build_job, changes, check_pool, expect, simulate
from dasklimits.replay.job import Job, Pool
from dasklimits.tables import listed, quoted
from dasklimits.trace.model import Trace


@dataclass(frozen=True)
class WhatIf:
    faster: Mapping[str, float] = field(default_factory=dict)
    split: Mapping[str, int] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)  # fields of Settings

    def applied(self, job: Job) -> Job:
        for name, factor in self.faster.items():
            job = changes.faster(job, _step(job, name), factor)
        if self.split:
            job = changes.split_steps(job, {_step(job, s): n for s, n in self.split.items()})
        return changes.with_settings(job, **self.settings) if self.settings else job


@dataclass(frozen=True)
class Predictions:
    tally: Tally  # of the changed job
    users: int
    points: tuple[Point, ...]  # in the order asked
    unchanged_s: tuple[float, ...] | None  # per point, where the job was changed
    sizing: Sizing | None
    own_error: OwnError
    warnings: tuple[str, ...]
    uncovered: tuple[str, ...]


def predictions(
    traces: Sequence[Trace],
    workers: Sequence[int] = (),
    *,
    threads: int | None = None,
    cores: float | None = None,
    users: int = 1,
    what_if: WhatIf | None = None,
    deadline_s: float | None = None,
    price: float | None = None,
) -> Predictions:
    """Without ``workers``, size the pool and predict the powers of two up to past the fastest."""
    trace, job = traces[0], build_job(traces)
    if not (job.nodes.submission >= 0).any():
        raise LimitsError("The trace holds no task, so there is nothing to predict. Record again.")
    for count in workers or [1]:
        check_pool(Pool(count, threads or 1))
    changed = what_if.applied(job) if what_if else job
    expect(changed, users * 8 * (len(workers) or 10))
    study = Study(trace, changed, users, price)
    sizing = None
    if deadline_s is not None or not workers:
        sizing = size_pool(study, deadline_s, threads=threads, cores=cores)
    if sizing and not workers:
        threads = sizing.recommended.pool.threads
        most = max(sizing.fastest.pool.size // threads, 4)
        workers = sorted(
            {sizing.recommended.pool.workers, *(2**n for n in range(most.bit_length()))}
        )
    pools = [Pool(count, threads or job.pool.threads, cores) for count in workers]
    unchanged_s = None
    if changed is not job:
        unchanged = Study(trace, job, users)
        unchanged_s = tuple(unchanged.outlook(pool).wall_s for pool in pools)
    own_error = OwnError(trace.wall_s, simulate(job, job.pool).wall_s)
    problems = tuple(dict.fromkeys(problem for each in traces for problem in each.problems))
    tally = replace(study.tally, problems=problems)
    return Predictions(
        tally=tally,
        users=users,
        points=tuple(point(study, pool) for pool in pools),
        unchanged_s=unchanged_s,
        sizing=sizing,
        own_error=own_error,
        warnings=verdict.warnings(trace, tally, own_error),
        uncovered=tuple(dict.fromkeys((*job.uncovered, *trace.notes))),
    )


def _step(job: Job, name: str) -> int:
    ran = set(job.nodes.step[job.nodes.submission >= 0].tolist())
    steps = {job.steps.name[step]: step for step in sorted(ran)}
    alike = [step for known, step in steps.items() if known.casefold() == name.strip().casefold()]
    if name not in steps and len(alike) != 1:
        raise LimitsError(
            f"The trace has no step {quoted(name)}. Its steps are {listed(list(steps))}."
        )
    return steps[name] if name in steps else alike[0]
