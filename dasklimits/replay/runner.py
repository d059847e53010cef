"""Run the engine, as plain Python or compiled: whichever will be done sooner."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dasklimits.errors import LimitsError
from dasklimits.replay.cancelling import with_unstarted
from dasklimits.replay.engine import loop
from dasklimits.replay.engine.clock import GOLDEN
from dasklimits.replay.engine.state import IN_MEMORY, State
from dasklimits.replay.job import Job, Pool, Schedule
from dasklimits.replay.layout import as_objects, lay_out

MAX_WORKERS = 4096
MAX_THREADS = 1024  # per worker

# Task replays that plain Python does in the time of loading numba, and of compiling.
WORTH_LOADING = 15_000
WORTH_COMPILING = 150_000


class _Engine:
    """Counts the work asked of this process, and turns to the compiled loop once that pays."""

    def __init__(self) -> None:
        self.compiled: Callable[[State], object] | None = None
        self.spent = 0

    def expect(self, tasks: int) -> None:
        total = self.spent + tasks
        if self.compiled is not None or total <= WORTH_LOADING:
            return
        if total > WORTH_COMPILING or _was_compiled():
            with _no_collecting():
                from dasklimits.replay.engine.compiled import compiled_run

                self.compiled = compiled_run()

    def run(self, state: State) -> State:
        self.expect(len(state.tasks))
        self.spent += len(state.tasks)
        if self.compiled:
            self.compiled(state)
            return state
        with _no_collecting():
            state = as_objects(state)
            loop.run(state)
        return state


_engine = _Engine()


@contextmanager
def _no_collecting() -> Iterator[None]:
    """Python's collector would keep going through the many new objects, for a tenth of the time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def expect(job: Job, replays: int) -> None:
    """Announce a batch of replays, so that the choice of engine is made before the first."""
    _engine.expect(len(job.nodes) * replays)


def check_pool(pool: Pool) -> None:
    if not (1 <= pool.workers <= MAX_WORKERS and 1 <= pool.threads <= MAX_THREADS):
        raise LimitsError(
            f"A replay takes 1 to {MAX_WORKERS:,} workers of 1 to {MAX_THREADS:,} threads, "
            f"not {pool.workers:,} of {pool.threads:,}. Ask for a smaller pool."
        )


def simulate(job: Job, pool: Pool, seed: int | None = None) -> Schedule:
    """One replay. The same arguments always give the same schedule.

    The seed sets when stealing first runs, and the small delays of timers. With none, stealing
    runs as it did in the recording if this is the recorded pool, and else after half its interval.
    """
    check_pool(pool)
    phase_s = (0.5 + (seed or 0) * GOLDEN) % 1 * job.settings.steal_interval_s
    if seed is None and pool == job.pool and job.settings.steal_phase_s is not None:
        phase_s = job.settings.steal_phase_s % job.settings.steal_interval_s
    state = _engine.run(lay_out(with_unstarted(job, seed or 0), pool, seed or 0, phase_s))

    def column(records: object, name: str) -> np.ndarray:
        if isinstance(records, np.ndarray):
            return records[name].copy()
        assert isinstance(records, list)
        return np.array([getattr(record, name) for record in records])

    def per_node(name: str) -> np.ndarray:
        return column(state.tasks[: len(job.nodes)], name)

    def total(name: str) -> float:
        return column(state.world, name)[0].item()

    stuck = ((per_node("state") != IN_MEMORY) & ~job.nodes.cancelled).any()
    if stuck or column(state.clients, "blocked").any():
        raise LimitsError(
            "The trace contradicts itself: its client waits for a task that it has not yet "
            "submitted. Record the job again."
        )
    return Schedule(
        wall_s=total("wall_s"),
        ready=per_node("ready"),
        start=per_node("start"),
        stop=per_node("stop"),
        worker=per_node("worker"),
        peak_bytes=total("peak_bytes"),
        spills=total("peak_stored_bytes") > total("spill_bytes"),
        moved_bytes=total("moved_bytes"),
        steals=int(total("steals")),
    )


def _was_compiled() -> bool:
    """Whether numba's cache holds the engine, found without the cost of importing numba."""
    cache = os.environ.get("NUMBA_CACHE_DIR")
    folder = Path(cache) if cache else Path(loop.__file__).parent
    newest = max(path.stat().st_mtime for path in Path(loop.__file__).parent.glob("*.py"))
    return any(path.stat().st_mtime >= newest for path in folder.glob("*/compiled.*.nbi"))
