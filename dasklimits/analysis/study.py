"""One job under study, with the replays that it has cost so far."""

from functools import cached_property

import numpy as np

from dasklimits.analysis.results import Outlook
from dasklimits.analysis.shapes import Shapes, classify
from dasklimits.analysis.tally import tally_job
from dasklimits.replay import changes, for_users, forecast, simulate
from dasklimits.replay.ideal import ideal_schedule
from dasklimits.replay.job import Job, Pool, Schedule
from dasklimits.replay.prediction import Replayed
from dasklimits.trace.model import Trace

_FEW_TASKS = 100  # with no more, chance counts for much and replays cost little


class Study:
    """``job`` is the job of ``trace``, perhaps changed, and ``users`` run it at once."""

    def __init__(self, trace: Trace, job: Job, users: int = 1, price: float | None = None) -> None:
        self.trace, self.job, self.users, self.price = trace, job, users, price
        self.ideal = ideal_schedule(job)
        self.tally, self.timeline = tally_job(trace, job, self.ideal)
        self._outlooks: dict[Pool, Outlook] = {}
        self._replayed: dict[Pool, Replayed] = {}

    @cached_property
    def needed(self) -> Job:
        """The job with each key computed once. It is ``job`` itself where none was repeated."""
        kept = changes.kept_attempts(self.trace.tasks)
        if (kept == np.arange(len(kept))).all():
            return self.job
        return changes.without_recomputing(self.job, kept)

    @cached_property
    def shapes(self) -> Shapes:
        """Of the nodes of ``needed``."""
        same = self.needed is self.job
        return classify(self.needed, self.ideal if same else ideal_schedule(self.needed))

    def schedule(self, job: Job, pool: Pool) -> Schedule:
        found = simulate(self._shared(job), pool)
        if job is self.job:
            self._replayed[pool] = Replayed.of(found)
        return found

    def wall_s(self, pool: Pool, job: Job | None = None) -> float:
        """A prediction without its range, for the job or for a changed one."""
        few = len(self.job.nodes) * self.users <= _FEW_TASKS
        if job is not None and job is not self.job:
            return (forecast if few else simulate)(self._shared(job), pool).wall_s
        if few or pool in self._outlooks:
            return self.outlook(pool).wall_s
        return (self._replayed.get(pool) or self.schedule(self.job, pool)).wall_s

    def outlook(self, pool: Pool) -> Outlook:
        if pool not in self._outlooks:
            # On the recorded pool, stealing ran when it did in the recording, and not as by seed 0.
            first = None if pool == self.job.pool else self._replayed.get(pool)
            found = forecast(self._shared(self.job), pool, first)
            self._outlooks[pool] = Outlook(
                pool=pool,
                amdahl_s=self.tally.amdahl_s(pool.size, self.users),
                bound_s=self.tally.bound_s(pool.size, self.users),
                wall_s=found.wall_s,
                low_s=found.low_s,
                high_s=found.high_s,
                peak_bytes=found.peak_bytes,
                spills=found.spills,
                price=self.price,
            )
        return self._outlooks[pool]

    def _shared(self, job: Job) -> Job:
        return for_users(job, self.users) if self.users > 1 else job
