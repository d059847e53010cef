"""A pool of processes on this machine that lasts for one command and listens on loopback alone."""

import logging
import os
import signal
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any, Literal

import dask.config
import psutil
from distributed import Client, LocalCluster, Nanny, Worker
from distributed.core import Status
from distributed.system import MEMORY_LIMIT

from dasklimits.config import setting
from dasklimits.errors import LimitsError
from dasklimits.units import counted
from dasklimits.views.terminal import working

LOOPBACK = "127.0.0.1"

# Dask itself holds OpenMP (which Arrow obeys), MKL and OpenBLAS to one thread.
NATIVE_THREADS = (
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_POOL_MARK = "DASKLIMITS_EMBEDDED_POOL"  # in the environment of its workers
_PROCESS_BYTES = 256 * 2**20


@contextmanager
def embedded_pool(
    workers: int | None = None, threads: int | None = None, *, dashboard: bool = True
) -> Iterator[Client]:
    workers = _count("workers", workers)
    threads = _count("threads", threads)
    check_room(workers)
    with ExitStack() as stack:
        # Programs that tasks started would outlive their workers. They are listed before the pool
        # closes and ended after it: ended sooner, they would free their threads to start more.
        programs: list[psutil.Process] = []
        mark = uuid.uuid4().hex
        stack.callback(lambda: _end(programs + _marked(mark)))
        with working(f"Starting {counted(workers, 'worker')}"), _interrupts_held():
            cluster = stack.enter_context(_start(workers, threads, dashboard, mark))
        stack.callback(lambda: programs.extend(_task_programs(cluster)))
        yield stack.enter_context(Client(cluster))


def check_room(processes: int, noun: str = "worker") -> None:
    most = max(MEMORY_LIMIT // _PROCESS_BYTES, 1)
    if processes > most:
        raise LimitsError(
            f"This machine's memory holds {counted(most, noun)}, not {processes:,}. "
            "Record on a small pool, and ask `dasklimits predict` about the large one."
        )


def _count(name: str, given: int | None) -> int:
    count = setting(name) if given is None else given
    if not isinstance(count, int) or count < 1:
        raise LimitsError(
            f"A pool cannot have {count!r} {name}. Set --{name}, or limits.{name} in Dask's "
            "configuration, to a whole number above 0."
        )
    return count


def _start(workers: int, threads: int, dashboard: bool, mark: str) -> LocalCluster:
    preload = list(dask.config.get("distributed.scheduler.preload"))
    if dashboard:
        preload.append("dasklimits.preload")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port .* is already in use")
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            processes=True,
            worker_class=_Nanny,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:{8787 if dashboard else 0}",
            scheduler_kwargs={"dashboard": dashboard, "preload": preload},
            env={name: os.environ.get(name, "1") for name in NATIVE_THREADS} | {_POOL_MARK: mark},
            silence_logs=logging.CRITICAL,
        )


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Workers started in this block never see Ctrl-C, so this process alone answers it."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting it would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _task_programs(cluster: LocalCluster) -> Iterator[psutil.Process]:
    for nanny in cluster.workers.values():
        if nanny.pid and nanny.status == Status.running:
            with suppress(psutil.Error):
                yield from psutil.Process(nanny.pid).children(recursive=True)


def _marked(mark: str) -> list[psutil.Process]:
    """Finds the programs that tasks started while the pool closed, and that have no parent now."""
    everyone = psutil.process_iter(["environ"], ad_value={})
    return [each for each in everyone if each.info["environ"].get(_POOL_MARK) == mark]


def end_descendants(pid: int) -> None:
    with suppress(psutil.Error):
        _end(psutil.Process(pid).children())


def _end(processes: list[psutil.Process]) -> None:
    """With their descendants. Each is stopped first, so that it cannot start another unseen."""
    for process in processes:
        with suppress(psutil.Error):
            process.suspend()
            _end(process.children())
            process.kill()


class _Worker(Worker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        os.dup2(2, 1)  # what tasks print must stay out of the command's result
        super().__init__(*args, **kwargs)


class _Nanny(Nanny):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["worker_class"] = _Worker
        super().__init__(*args, **kwargs)

    async def close(  # type: ignore[override]
        self, timeout: float = 1, reason: str = "nanny-close"
    ) -> Literal["OK"]:
        """Nobody is waiting for a task that still runs, so wait one second for it, not five."""
        return await super().close(timeout, reason)
