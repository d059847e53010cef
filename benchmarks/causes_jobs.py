"""Jobs with one planted cause each, and healthy ones, for benchmarks/causes.py.

A job takes a client. Where the advised change can be made, it also takes that change, and then
runs as a user would have rewritten it.
"""

import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
from distributed import Lock, wait

from benchmarks.jobs.parts import grid, named, nap, slowly, task


@dataclass(frozen=True)
class Setup:
    workers: int = 2
    threads: int = 1
    config: tuple[tuple[str, object], ...] = ()
    memory_limit: str | None = None
    native_threads: int = 1
    resource: str | None = None  # one unit of it, on the first worker alone


@dataclass(frozen=True)
class Case:
    run: Callable[..., None]
    cause: str | None
    step: str | None
    setup: Setup
    changeable: bool


CASES: dict[str, Case] = {}


def planted(cause, step=None, *, changeable=False, **setup):
    def register(run):
        CASES[run.__name__] = Case(run, cause, step, Setup(**setup), changeable)
        return run

    return register


def healthy(**setup):
    return planted(None, **setup)


def pieces(change):
    """What the advised --split asks for; 1 before the change."""
    return int(change.options[1].rpartition("=")[2]) if change else 1


def spin(loops):
    total = 0
    for number in range(loops):
        total += number * number
    return total


def sort_numbers(seed):
    numbers = np.random.default_rng(seed).random(1_000_000)
    return sum(np.sort(numbers)[0] for _ in range(8))


def multiply(seed):
    matrix = np.random.default_rng(seed).random((1200, 1200))
    return (matrix @ matrix @ matrix)[0, 0]


def append(seconds, name):
    with Lock(name):
        time.sleep(seconds)


def calls(function, name, arguments, *more):
    return [dask.delayed(named(function, name), pure=False)(each, *more) for each in arguments]


@planted("serial-step", "read", changeable=True)
def one_read(client, change=None):
    parts = [task("read", 1.2 / pieces(change)) for _ in range(pieces(change))]
    dask.compute([task("parse", 0.04, parts[i % len(parts)]) for i in range(48)])


@planted("serial-step", "concat", changeable=True, workers=4)
def final_concat(client, change=None):
    parts, count = [task("load", 0.1) for _ in range(24)], pieces(change)
    dask.compute([task("concat", 1.2 / count, *parts[i::count]) for i in range(count)])


@planted("client", changeable=True)
def long_planning(client, change=None):
    time.sleep(0 if change else 1.2)
    dask.compute([task("work", 0.06) for _ in range(32)])


@planted("client", changeable=True, workers=4)
def loop_of_computes(client, change=None):
    results = [task("score", 0.08) for _ in range(24)]
    for batch in [results] if change else results:
        dask.compute(batch)


@planted("client")
def embedded_objects(client):
    tables = [np.full(3_000_000, seed, float) for seed in range(8)]
    dask.compute([task("lookup", 0.02, table) for table in tables])


@planted("few-partitions", "crunch", changeable=True, workers=2, threads=4)
def three_partitions(client, change=None):
    count = pieces(change)
    task("total", 0, *(task("crunch", 1.5 / count) for _ in range(3 * count))).compute()


@planted("skew", "group", changeable=True, workers=4)
def hot_key(client, change=None):
    sizes = [0.1] * 7 + ([0.1] * 15 if change else [1.5]) + [0.1] * 8
    task("total", 0, *(task("group", seconds) for seconds in sizes)).compute()


@planted("dependencies", "update", changeable=True)
def long_chain(client, change=None):
    links = [task("update", 0.05)]
    for _ in range(39):
        links.append(task("update", 0.05, *([] if change else links[-1:])))
    task("total", 0, *links).compute()


@planted("scheduler", "increment")
def trivial_tasks(client):
    client.gather(client.map(named(abs, "increment"), range(10_000), pure=False))


@planted("placement", "fit", changeable=True, config=(("scheduler.work-stealing", False),))
def stealing_is_off(client, change=None):
    [table] = client.scatter([np.arange(1000)], hash=False)
    models = [task("fit", 0.3, table, task("prepare", 0, table)) for _ in range(8)]
    dask.compute(models)


@planted("placement", "cell", workers=4)
def wavefront(client):
    grid(10).compute()


@planted("gil", "tokenise", changeable=True, workers=1, threads=2)
def python_on_threads(client, change=None):
    dask.compute(calls(spin, "tokenise", [2_000_000] * 20))


@planted("cpu-contention", "sort", workers=2, threads=4)
def more_threads_than_cores(client):
    dask.compute(calls(sort_numbers, "sort", range(48)))


@planted("cpu-contention", "multiply", native_threads=2)
def native_thread_pools(client):
    dask.compute(calls(multiply, "multiply", range(16)))


@planted("shared-resource", "append", changeable=True, workers=4)
def one_lock(client, change=None):
    write = dask.delayed(named(append, "append"), pure=False)
    dask.compute([write(0.1, f"file-{i if change else 0}") for i in range(24)])


@planted("transfer", "join")
def large_inputs(client):
    left, right = client.nthreads()
    join = named(nap, "join")
    for _ in range(2):
        pairs = [
            [
                client.submit(named(nap, "load"), 0, nbytes=60_000_000, workers=[w], pure=False)
                for w in (left, right)
            ]
            for _ in range(6)
        ]
        client.gather([client.submit(join, 0.01, *pair) for pair in pairs])


@planted("spill", "load", memory_limit="900MB", config=(("worker.memory.target", 0.15),))
def spilling(client):
    blocks = client.persist([task("load", 0.01, nbytes=30_000_000) for _ in range(32)])
    wait(blocks)
    dask.compute([task("scan", 0.01, block) for block in blocks])


@planted("recompute", "load", changeable=True)
def computed_three_times(client, change=None):
    parts = [task("load", 0.12) for _ in range(16)]
    parts = client.persist(parts) if change else parts
    for name in ("mean", "low", "high"):
        task(name, 0.01, *parts).compute()
        time.sleep(0.03)  # until the scheduler has dropped the keys


@planted("recompute", "load", config=(("scheduler.allowed-failures", 5),))
def worker_dies(client):
    parts = client.persist([task("load", 0.15) for _ in range(24)])
    wait(parts)
    with suppress(OSError):
        client.run(os._exit, 1, workers=[min(client.nthreads())])
    task("total", 0.01, *parts).compute()


@planted("restrictions", "train", changeable=True, workers=4, resource="GPU")
def scarce_resource(client, change=None):
    needs = None if change else {"GPU": 1}
    client.gather(client.map(named(nap, "train"), [0.1] * 24, resources=needs, pure=False))


@healthy()
def even_map(client):
    task("total", 0, *(task("work", 0.06) for _ in range(64))).compute()


@healthy(workers=4)
def pipeline(client):
    parts = [task("save", 0.03, task("clean", 0.06, task("load", 0.06))) for _ in range(48)]
    dask.compute(parts)


@healthy(workers=1)
def futures_on_one_worker(client):
    client.gather(client.map(named(nap, "work"), [0.05] * 48, pure=False))


@healthy(workers=2, threads=4)
def uneven_waits_on_threads(client):
    chance = random.Random(0)
    dask.compute([task("fetch", chance.uniform(0.05, 0.15)) for _ in range(160)])


@healthy()
def array_sum(client):
    blocks = da.ones((4800, 100), chunks=(100, 100))
    blocks.map_blocks(slowly, 0.1, meta=np.empty((0, 0))).sum().compute()


@healthy()
def python_on_processes(client):
    dask.compute(calls(spin, "tokenise", [1_500_000] * 48))
