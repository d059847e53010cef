"""The pools of the accuracy benchmark.

Each runner yields ``run(job, trace=None)``, which gives the job's seconds. A suite's pools are all
open at once, and each is frozen while it is not in use.
"""

import gc
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import psutil
from distributed import Client, Future

from benchmarks.jobs import late_cpu, parts
from dasklimits import record
from dasklimits.pools.embedded import embedded_pool
from dasklimits.trace import load

QUOTA = 0.25
THAW_S = 0.12  # for the timers that fell due while a pool was frozen
FRESH_SCRIPT = """
from distributed import Client
from {job.__module__} import {job.__name__} as job
job(Client())
"""


@contextmanager
def on_fresh(pool):
    """Each run is `dasklimits run` on a new pool, whose workers must import."""

    def run(job, trace=None):
        script, trace = Path(scratch, "job.py"), trace or Path(scratch, "job.trace")
        script.write_text(FRESH_SCRIPT.format(job=job))
        options = [f"--workers={pool[0]}", f"--threads={pool[1]}", f"--trace={trace}"]
        command = [sys.executable, "-m", "dasklimits", "run", *options, script]
        subprocess.run(command, check=True, capture_output=True)
        return load(trace).wall_s

    with tempfile.TemporaryDirectory() as scratch:
        yield run


def on_warm(pool):
    return _hosted(partial(_embedded, pool))


@contextmanager
def on_compose(pool):
    """The compose pool, each worker held to a fraction of a core."""
    workers, threads = pool
    env = os.environ | {
        "DASKLIMITS_CPUS": str(QUOTA),
        "DASKLIMITS_THREADS": str(threads),
        "DASKLIMITS_PORT": str(18700 + 2 * workers),
        "DASKLIMITS_DASHBOARD_PORT": str(18701 + 2 * workers),
    }
    call = partial(subprocess.run, env=env, check=True, capture_output=True, text=True)
    compose = ["docker-compose", "-p", f"limits-accuracy-{workers}"]

    def freeze(frozen):
        call(["docker", "pause" if frozen else "unpause", *containers])

    try:
        call([*compose, "up", "-d", "--scale", f"worker={workers}"])
        containers = call([*compose, "ps", "-q"]).stdout.split()
        with _hosted(partial(_connected, env["DASKLIMITS_PORT"], workers), freeze) as run:
            yield run
    finally:
        call([*compose, "down", "--timeout", "1"])


@contextmanager
def _embedded(pool):
    with embedded_pool(*pool, dashboard=False) as client:
        parts.warm_pool(client, collections=True)
        yield client


@contextmanager
def _connected(port, workers):
    with Client(f"tcp://127.0.0.1:{port}") as client:
        client.wait_for_workers(workers, timeout=120)
        # The containers have this folder mounted, and import the jobs from it.
        importing = f"import sys; sys.path.append({os.getcwd()!r}); import {late_cpu.__name__}"
        client.run_on_scheduler(exec, importing, {})
        client.run(exec, importing, {})
        parts.warm_pool(client, collections=False)
        yield client


@contextmanager
def _hosted(opening, freeze_containers=None):
    """The client, and an embedded pool, live in a process of their own that can be stopped."""
    ours, theirs = multiprocessing.Pipe()
    host = multiprocessing.get_context("spawn").Process(target=_serve, args=(opening, theirs))
    host.start()
    theirs.close()

    def freeze(frozen):
        if freeze_containers:
            freeze_containers(frozen)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend() if frozen else process.resume()

    def run(job, trace=None):
        freeze(False)
        try:
            time.sleep(THAW_S)
            ours.send((job, trace))
            return ours.recv()
        finally:
            freeze(True)

    ours.recv()
    processes = [psutil.Process(host.pid), *psutil.Process(host.pid).children(recursive=True)]
    freeze(True)
    try:
        yield run
    finally:
        freeze(False)
        ours.close()
        host.join()


def _serve(opening, pipe):
    with opening() as client, suppress(EOFError):
        pipe.send("ready")
        while True:
            job, trace = pipe.recv()
            _as_if_fresh(client)
            with record(trace, client=client) if trace else nullcontext():
                began = time.perf_counter()
                job(client)
                seconds = time.perf_counter() - began
            pipe.send(seconds)


def _as_if_fresh(client):
    """Let the last job drain, and make the scheduler forget how long its steps took."""
    gc.collect()
    # A client keeps a task's exception, whose traceback keeps the job's futures.
    if left := [Future(key, client) for key in list(client.futures)]:
        client.cancel(left)
    while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
        time.sleep(0.02)
    client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.task_prefixes.clear())
    time.sleep(random.uniform(0.02, 0.1))
