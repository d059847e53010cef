"""A finding as its remedy sees it, and the changed jobs that a remedy proposes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dasklimits.analysis.causes import NO_STEP, step_name
from dasklimits.analysis.limits import Finding
from dasklimits.analysis.study import Study
from dasklimits.analysis.wording import pool_name
from dasklimits.replay import changes
from dasklimits.replay.job import Job, Pool
from dasklimits.tables import quoted
from dasklimits.trace.model import Flags, Floats
from dasklimits.units import counted


@dataclass(frozen=True)
class Trial:
    action: str
    job: Callable[[], Job]
    pool: Pool | None = None
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Advice:
    summary: str
    evidence: str
    remedy: str
    trials: Sequence[Trial]  # the first that wins back half of the loss is the one advised


@dataclass(frozen=True)
class Case:
    study: Study
    finding: Finding

    @property
    def job(self) -> Job:
        return self.study.needed

    @property
    def pool(self) -> Pool:
        return self.finding.pool

    @property
    def name(self) -> str:
        name = step_name(self.job, self.finding.step)
        return "the job" if name is None else quoted(name)

    @property
    def mine(self) -> Flags:
        nodes, step = self.job.nodes, self.finding.step
        return (nodes.submission >= 0) & ~nodes.aside & ((nodes.step == step) | (step == NO_STEP))

    @property
    def tasks(self) -> str:
        return counted(int(self.mine.sum()), "task")

    @property
    def work(self) -> Floats:
        return self.job.nodes.work_s[self.mine]

    def split(self, counts: dict[int, int], action: str) -> Trial:
        options = [
            word
            for step, n in counts.items()
            for word in ("--split", f"{self.job.steps.name[step]}={n}")
        ]
        return Trial(
            action, lambda: changes.split_steps(self.study.job, counts), options=tuple(options)
        )

    def removed(self, action: str, remove: Callable[[Job], Job]) -> Trial:
        return Trial(action, lambda: remove(self.study.job))

    def reshaped(self, workers: int, threads: int) -> Trial:
        pool = replace(self.pool, workers=workers, threads=threads)
        return Trial(f"Run on {pool_name(pool)}", lambda: self.study.job, pool)
