"""The running pool of a compose project, scaled for a while and then put back."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from distributed import Client

from dasklimits.errors import LimitsError
from dasklimits.units import counted
from dasklimits.views.terminal import working

_JOIN_S = 120


@cache
def compose_command() -> tuple[str, ...]:
    for command in (("docker", "compose"), ("docker-compose",)):
        if shutil.which(command[0]) and _run(*command, "version").returncode == 0:
            return command
    raise LimitsError(
        "Neither `docker compose` nor `docker-compose` is installed. "
        "Install one, or leave out --compose to use embedded pools."
    )


def scheduler_address() -> str:
    """Where this host reaches the scheduler of the project that compose finds from here."""
    if not _running("scheduler"):
        raise LimitsError("The compose pool is not running. Start it with `docker compose up -d`.")
    port = _compose("port", "scheduler", "8786").strip().rpartition(":")[2]
    return f"tcp://127.0.0.1:{port}"


def worker_count() -> int:
    return len(_running("worker"))


@contextmanager
def restoring_workers() -> Iterator[None]:
    before = worker_count()
    try:
        yield
    finally:
        with working(f"Restoring {counted(before, 'worker')}"):
            _scale(before)


def scale(client: Client, workers: int) -> None:
    """Return once the scheduler has exactly ``workers`` workers."""
    with working(f"Scaling to {counted(workers, 'worker')}"):
        _scale(workers)
        deadline = time.monotonic() + _JOIN_S
        while (joined := len(client.nthreads())) != workers:
            if time.monotonic() > deadline:
                raise LimitsError(
                    f"The scheduler has {counted(joined, 'worker')}, not {workers}, after "
                    f"{_JOIN_S} s. Read `docker compose logs worker`, and stop any worker that "
                    "is not of this project."
                )
            time.sleep(0.1)


def _scale(workers: int) -> None:
    _compose("up", "-d", "--no-deps", "--no-recreate", "--scale", f"worker={workers}", "worker")


def _running(service: str) -> list[str]:
    """The old tool also lists stopped containers, so ask the engine."""
    filters = [f"--filter=id={container}" for container in _compose("ps", "-q", service).split()]
    return _run("docker", "ps", "-q", *filters).stdout.split() if filters else []


def _compose(*args: str) -> str:
    command = compose_command()
    done = _run(*command, *args)
    if done.returncode:
        raise LimitsError(
            f"`{' '.join(command)} {args[0]}` failed: {' '.join(done.stderr.split())[-300:]} "
            "(Docker must be running, and docker-compose.yml in this folder or in COMPOSE_FILE.)"
        )
    return done.stdout


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
