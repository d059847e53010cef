"""Measured runs beside what the smallest of them predicted, and what stopped the gains."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from dasklimits.analysis.fits import Scaling, fit_scaling
from dasklimits.analysis.measured import points
from dasklimits.analysis.users import MultiUser, infer_split
from dasklimits.replay import Job, Pool, build_job, for_users, forecast
from dasklimits.trace.model import Trace
from dasklimits.units import counted, percent, seconds

EFFICIENT = 0.8  # the efficiency from which there is no loss worth explaining
CLEAR = 1.15  # the ratio from which two times differ by more than noise
CORE_WAIT = 0.1  # the share of task time on the run queue that shows a lack of cores

Cause = Literal["cores", "job", "unexplained"]


@dataclass(frozen=True)
class Run:
    workers: int
    threads: int  # of the whole pool
    cores: int  # physical, shared by all workers
    users: int
    wall_s: float  # until the last user had finished
    work_s: float  # this and the next two are for one user
    cpu_s: float
    core_wait_s: float
    problems: tuple[str, ...] = ()
    trace: Trace | None = None  # of a single user

    @classmethod
    def of(cls, traces: Sequence[Trace], workers: int, threads: int, cores: int) -> "Run":
        def each(column: str) -> float:
            return statistics.fmean(np.nansum(getattr(t.tasks, column)) for t in traces)

        return cls(
            workers=workers,
            threads=threads,
            cores=cores,
            users=len(traces),
            wall_s=max(trace.wall_s for trace in traces),
            work_s=each("duration"),
            cpu_s=each("cpu"),
            core_wait_s=each("core_wait"),
            problems=tuple(problem for trace in traces for problem in trace.problems),
            trace=traces[0] if len(traces) == 1 else None,
        )

    def pool(self, cores: int | None) -> Pool:
        return Pool(self.workers, max(round(self.threads / self.workers), 1), cores)

    @property
    def crowded(self) -> bool:
        return self.threads > self.cores


@dataclass(frozen=True)
class Row:
    """One pool and number of users. Speedups are against the smallest pool with as many users."""

    workers: int
    threads: int  # per worker
    users: int
    runs_s: Sequence[float]
    wall_s: float  # the median
    speedup: float
    efficiency: float
    karp_flatt: float | None
    predicted_s: float
    error: float  # predicted over measured, less 1


@dataclass(frozen=True)
class Plateau:
    """Why the largest pool is less than efficient."""

    cause: Cause
    workers: int  # the smallest pool that is about as fast as the fastest
    reason: str


@dataclass(frozen=True)
class Sweep:
    rows: Sequence[Row]
    cores: int
    trace: Trace  # the middle run of one user on the smallest pool
    scaling: Scaling | None  # of one user, given two pool sizes
    plateau: Plateau | None
    multi_user: dict[int, MultiUser]  # by workers, given two numbers of users
    warnings: Sequence[str]
    interrupted: bool

    def to_dict(self) -> dict[str, Any]:
        splits = [{"workers": n, **found.to_dict()} for n, found in self.multi_user.items()]
        return {
            "complete": not self.interrupted,
            "cores": self.cores,
            "points": [asdict(row) for row in self.rows],
            "plateau": asdict(self.plateau) if self.plateau else None,
            "fit": self.scaling.to_dict() if self.scaling else None,
            "multi_user": splits[-1]["multi_user"] if splits else None,
            "users_by_pool": splits,
            "warnings": list(self.warnings),
        }


def summarise(runs: Sequence[Run], interrupted: bool = False) -> Sweep:
    """``runs`` must hold a run of one user on the smallest pool."""
    alone = [run for run in runs if run.users == 1]
    sizes = sorted({run.workers for run in alone})
    smallest = [run for run in alone if run.workers == sizes[0]]
    traces = sorted((run.trace for run in smallest if run.trace), key=lambda trace: trace.wall_s)
    job = build_job(traces)
    rows = [row for users in sorted({r.users for r in runs}) for row in _rows(runs, users, job)]
    scaling = plateau = None
    if len(sizes) > 1:
        scaling = fit_scaling([(run.workers, run.wall_s) for run in alone])
        largest = [run for run in alone if run.workers == sizes[-1]]
        plateau = _plateau([row for row in rows if row.users == 1], smallest, largest, job)
    return Sweep(
        rows=rows,
        cores=runs[0].cores,
        trace=traces[len(traces) // 2],
        scaling=scaling,
        plateau=plateau,
        multi_user=_splits(runs),
        warnings=_warnings(runs),
        interrupted=interrupted,
    )


def _rows(runs: Sequence[Run], users: int, job: Job) -> list[Row]:
    runs = [run for run in runs if run.users == users]
    rows = []
    for point in points((run.workers, run.wall_s) for run in runs):
        same = [run for run in runs if run.workers == point.units]
        pool = same[0].pool(same[0].cores)
        predicted = forecast(for_users(job, users), pool).wall_s
        rows.append(
            Row(
                workers=pool.workers,
                threads=pool.threads,
                users=users,
                runs_s=[run.wall_s for run in same],
                wall_s=point.value,
                speedup=point.speedup,
                efficiency=point.efficiency,
                karp_flatt=point.karp_flatt,
                predicted_s=predicted,
                error=predicted / point.value - 1,
            )
        )
    return rows


def _middle(runs: Sequence[Run]) -> Run:
    return sorted(runs, key=lambda run: run.wall_s)[len(runs) // 2]


def _plateau(
    rows: Sequence[Row], smallest: Sequence[Run], largest: Sequence[Run], job: Job
) -> Plateau | None:
    """The job is the cause if cores to spare would not help. The machine is only on evidence."""
    last, small, large = rows[-1], _middle(smallest), _middle(largest)
    if last.efficiency >= EFFICIENT:
        return None
    fastest = min(row.wall_s for row in rows)
    enough = next(row.workers for row in rows if row.wall_s <= fastest * CLEAR)
    free_s = forecast(job, large.pool(None)).wall_s
    pool = counted(last.workers, "worker")
    if last.wall_s <= free_s * CLEAR:
        return Plateau(
            "job",
            enough,
            f"The limit is the job, not this machine: with a core for every thread, {pool} "
            f"would still take {seconds(free_s)}.",
        )
    if large.crowded and (evidence := _lack_of_cores(small, large)):
        return Plateau(
            "cores",
            enough,
            f"The limit is this machine, not the job: {large.threads} threads share "
            f"{counted(large.cores, 'physical core')}, and {evidence}. With a core for every "
            f"thread, {pool} would take about {seconds(free_s)}.",
        )
    if large.work_s > small.work_s * CLEAR:
        reason = (
            f"its tasks took {percent(large.work_s / small.work_s - 1)} longer on {pool}, so they "
            "compete for something else, such as a disk, a lock, memory or another program"
        )
    else:
        reason = f"its tasks took no longer on {pool}, so the time went between them"
    return Plateau(
        "unexplained",
        enough,
        f"The job scales worse than predicted, and not for too few cores: {reason}.",
    )


def _lack_of_cores(small: Run, large: Run) -> str | None:
    """Threads queue for a core, or share one as hyperthreads and get less from each CPU second."""
    if large.core_wait_s > CORE_WAIT * large.work_s:
        return (
            f"tasks spent {percent(large.core_wait_s / large.work_s)} of their time waiting for one"
        )
    if large.cpu_s - small.cpu_s > (CLEAR - 1) * small.work_s:
        return f"the same tasks took {seconds(large.cpu_s)} of CPU, not {seconds(small.cpu_s)}"
    return None


def _splits(runs: Sequence[Run]) -> dict[int, MultiUser]:
    by_pool = defaultdict(list)
    for run in runs:
        by_pool[run.workers].append(run)
    return {
        workers: infer_split([(run.users, run.wall_s) for run in same], same[0].threads)
        for workers, same in sorted(by_pool.items())
        if len({run.users for run in same}) > 1
    }


def _warnings(runs: Sequence[Run]) -> list[str]:
    warnings = list(dict.fromkeys(problem for run in runs for problem in run.problems))
    shared = [run for run in runs if run.users > 1 and run.crowded]
    waited = sum(run.core_wait_s for run in shared)
    if waited > CORE_WAIT * sum(run.work_s for run in shared):
        warnings.append(
            f"Tasks waited for this machine's {counted(runs[0].cores, 'physical core')}, "
            "which makes serial time look parallel. Sweep a pool with no more threads than cores."
        )
    return warnings
