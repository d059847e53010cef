"""Really run a script on pools of each size, for each number of users."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dask.system import CPU_COUNT
from distributed import Client

from dasklimits.analysis.sweep import Run
from dasklimits.pools import compose
from dasklimits.pools.connect import connect
from dasklimits.pools.embedded import check_room, embedded_pool
from dasklimits.pools.users import run_together
from dasklimits.recorder.script import importable_beside
from dasklimits.units import counted, seconds
from dasklimits.views.terminal import say, working

Opener = Callable[[], AbstractContextManager[Client]]


@dataclass(frozen=True)
class Plan:
    command: Sequence[str]  # the script and its arguments
    workers: Sequence[int]  # rising; empty for a running pool as it is
    users: Sequence[int]  # rising
    repeat: int = 3
    warm_up: bool = True
    threads: int | None = None
    address: str | None = None
    compose: bool = False


def measure(plan: Plan, keep: Callable[[Run], None]) -> None:
    """Hand each run to ``keep`` as it ends, so that an interruption loses only the current one."""
    check_room(max(plan.workers, default=1))
    check_room(max(plan.users), "user")
    total = max(len(plan.workers), 1) * len(plan.users) * plan.repeat
    done = 0
    with importable_beside(Path(plan.command[0])), ExitStack() as stack:
        for open_pool in _pools(plan, stack):
            with open_pool() as client:
                for run in _runs(plan, client):
                    keep(run)
                    done += 1
                    say(f"[{done}/{total}] {_name(run.workers, run.users)}: {seconds(run.wall_s)}")


def _pools(plan: Plan, stack: ExitStack) -> list[Opener]:
    if not (plan.compose or plan.address):
        return [partial(embedded_pool, n, plan.threads, dashboard=False) for n in plan.workers]
    client = stack.enter_context(connect(plan.address or compose.scheduler_address()))
    if not plan.workers:
        return [lambda: nullcontext(client)]
    stack.enter_context(compose.restoring_workers())
    return [partial(_scaled, client, count) for count in plan.workers]


@contextmanager
def _scaled(client: Client, workers: int) -> Iterator[Client]:
    compose.scale(client, workers)
    yield client


def _runs(plan: Plan, client: Client) -> Iterator[Run]:
    """Numbers of users take turns, so that a drift in the machine's speed hits them alike."""
    threads = list(client.nthreads().values())
    cores = _shared_cores(client, embedded=client.cluster is not None)
    run = partial(run_together, client, plan.command)
    if plan.warm_up:
        with working(f"Warming up {counted(len(threads), 'worker')}"):
            run(1)
    for _ in range(plan.repeat):
        for users in plan.users:
            with working(f"Running on {_name(len(threads), users)}"):
                traces = run(users)
            yield Run.of(traces, len(threads), sum(threads), cores)


def _shared_cores(client: Client, embedded: bool) -> int:
    """The physical cores of the machines that the workers are on."""

    def machine() -> tuple[int, int]:
        import psutil

        process = psutil.Process()
        logical = psutil.cpu_count() or 1
        allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else logical
        # Containers have host names of their own, but share their machine's boot time.
        return int(psutil.boot_time()), min(psutil.cpu_count(logical=False) or logical, allowed)

    cores = sum(dict(client.run(machine).values()).values())
    return min(cores, CPU_COUNT) if embedded else cores


def _name(workers: int, users: int) -> str:
    return counted(workers, "worker") + (f", {users} users" if users > 1 else "")
