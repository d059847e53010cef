"""How many workers, of how many threads: the fastest pool, the smallest good one, a deadline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from dasklimits.analysis.causes import account
from dasklimits.analysis.results import Deadline, Outlook, Sizing
from dasklimits.analysis.study import Study
from dasklimits.analysis.wording import pool_name
from dasklimits.replay import MAX_WORKERS
from dasklimits.replay.job import Pool
from dasklimits.tables import quoted
from dasklimits.units import seconds

GOOD_ENOUGH = 1.10
MOST_THREADS = 4096
_SAME = 1.02  # times this close are a tie, which the smaller pool wins
_CLEARLY_FASTER = 1.05  # what it takes to advise other threads per worker than were recorded
_USUAL_THREADS = (1, 4)


def size_pool(
    study: Study,
    deadline_s: float | None = None,
    *,
    threads: int | None = None,
    cores: float | None = None,
    among: Sequence[Pool] = (),
) -> Sizing:
    """Search pools of any shape, or of ``threads`` per worker, or just those ``among``."""
    search = _Search(study, cores)
    shapes = [threads] if threads else _shapes(study)
    for pool in among:
        search.walls[pool] = study.outlook(pool).wall_s
    for each in () if among else shapes:
        search.explore(each)
    good_s = search.best_s * GOOD_ENOUGH
    if not among:
        search.narrow(search.smallest(good_s).threads, good_s, precision=8)
    fastest = study.outlook(search.smallest(search.best_s * _SAME))
    candidates = map(study.outlook, search.ranked(good_s))
    recommended = next(each for each in candidates if each.wall_s <= fastest.wall_s * GOOD_ENOUGH)
    if recommended.wall_s < fastest.wall_s:
        fastest = recommended
    deadline = None
    if deadline_s is not None:
        for each in () if among else shapes:
            search.narrow(each, deadline_s, precision=MAX_WORKERS)
        deadline = _deadline(search, deadline_s, fastest)
    return Sizing(fastest, recommended, deadline, study.price)


def _shapes(study: Study) -> list[int]:
    """Threads per worker. Without the probe, nobody knows whether more would share a GIL."""
    tasks, recorded = study.trace.tasks, study.job.pool.threads
    probed = (tasks.cpu >= 0).any()
    return list(dict.fromkeys(n for n in (recorded, *_USUAL_THREADS) if probed or n <= recorded))


@dataclass
class _Search:
    study: Study
    cores: float | None
    walls: dict[Pool, float] = field(default_factory=dict)

    @property
    def best_s(self) -> float:
        return min(self.walls.values(), default=math.inf)

    def wall_s(self, workers: int, threads: int) -> float:
        pool = Pool(workers, threads, self.cores)
        return self.walls.setdefault(pool, self.study.wall_s(pool))

    def explore(self, threads: int) -> None:
        """Double from the likely knee while that gains, then halve: smaller may be faster."""
        study = self.study
        useful = min(max(study.ideal.peak, 1) * study.users, MOST_THREADS)
        most = min(math.ceil(useful / threads), MAX_WORKERS)
        first = not self.walls
        knee = self._knee() if first else self.smallest(self.best_s * _SAME).size
        start = min(2 ** math.ceil(math.log2(max(knee / threads, 1))), most)
        workers, best_s, misses = start, self.wall_s(start, threads), 0
        while workers < most and misses < 1 + first:
            workers = min(2 * workers, most)
            wall_s = self.wall_s(workers, threads)
            misses = 0 if wall_s * _SAME < best_s else misses + 1
            best_s = min(best_s, wall_s)
        workers, last_s = start, self.wall_s(start, threads)
        while workers > 1:
            workers = 2 ** math.ceil(math.log2(workers) - 1)
            if study.tally.bound_s(workers * threads, study.users) > self.best_s * GOOD_ENOUGH:
                break
            wall_s = self.wall_s(workers, threads)
            if wall_s > 1.4 * last_s:
                break
            last_s = wall_s

    def narrow(self, threads: int, target_s: float, precision: int) -> None:
        """Bisect below the smallest pool of this shape that meets the target."""
        tried = {pool.workers: s for pool, s in self.walls.items() if pool.threads == threads}
        high = min((workers for workers, s in tried.items() if s <= target_s), default=0)
        work_s = self.study.tally.work_s * self.study.users
        too_few = math.ceil(work_s / max(target_s, 1e-9) / threads) - 1
        low = max(0, too_few, *(workers for workers in tried if workers < high))
        while high - low > max(high // precision, 1):
            middle = (low + high) // 2
            low, high = (
                (low, middle) if self.wall_s(middle, threads) <= target_s else (middle, high)
            )

    def ranked(self, target_s: float) -> list[Pool]:
        """The pools that meet the target, smallest first."""
        recorded = self.study.job.pool.threads

        def merit(pool: Pool) -> tuple[int, float]:
            return pool.size, self.walls[pool] * (
                1 if pool.threads == recorded else _CLEARLY_FASTER
            )

        return sorted((pool for pool, s in self.walls.items() if s <= target_s), key=merit)

    def smallest(self, target_s: float) -> Pool:
        return self.ranked(target_s)[0]

    def _knee(self) -> float:
        study, overheads = self.study, self.study.job.overheads
        tasks = study.tally.tasks * study.users
        floor_s = max(study.ideal.span_s, tasks * overheads.scheduler_task_s, 1e-9)
        each_s = overheads.worker_task_s + overheads.handoff_s
        return (study.tally.work_s * study.users + tasks * each_s) / floor_s


def _deadline(search: _Search, deadline_s: float, fastest: Outlook) -> Deadline:
    study, limit = search.study, seconds(deadline_s)
    for pool in search.ranked(deadline_s):
        found = study.outlook(pool)
        if found.wall_s <= deadline_s:
            answer = f"The smallest pool that meets {limit} is {pool_name(pool)}"
            answer += f", at {seconds(found.wall_s)}"
            if found.high_s > deadline_s:
                answer += f"; an unlucky run may take {seconds(found.high_s)}"
            return Deadline(deadline_s, found, f"{answer}.")
    tally = study.tally
    why = f"the fastest, {pool_name(fastest.pool)}, takes {seconds(fastest.wall_s)}"
    if tally.span_s > deadline_s:
        longest = max(tally.steps, key=lambda step: step.path_share, default=None)
        tasks_share = sum(step.path_share for step in tally.steps)
        most = "the client"
        if longest and longest.path_share > 1 - tasks_share:
            most = quoted(longest.name)
        why = f"the critical path alone takes {seconds(tally.span_s)}, led by {most}, and {why}"
    else:
        losses = account(study, fastest.pool, fastest.wall_s).account.losses
        why += "".join(f" and loses {seconds(x.lost_s)} of it to {x.cause}" for x in losses[:1])
    return Deadline(deadline_s, None, f"No pool meets {limit}: {why}.")
