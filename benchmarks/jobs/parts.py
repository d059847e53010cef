"""What the jobs are made of."""

import functools
import random
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import (
    wait,
    worker_client,
)


def nap(seconds, *inputs, nbytes=0):
    time.sleep(seconds)
    return np.ones(nbytes, np.uint8) if nbytes else 1


def slowly(block, seconds):
    """Pass a partition through; not slowly when Dask only probes with an empty one."""
    time.sleep(seconds if len(block) else 0)
    return block


def task(name, seconds, *inputs, **options):
    return dask.delayed(named(nap, name), pure=False)(seconds, *inputs, **options)


@functools.cache
def named(function, name):
    """A copy of a function, so that its tasks form a step called ``name``."""

    def call(*args, **options):
        return function(*args, **options)

    call.__name__ = name
    return call


def tree(name, seconds, level, fan):
    while len(level) > 1:
        level = [task(name, seconds, *level[i : i + fan]) for i in range(0, len(level), fan)]
    return level[0]


def grid(side):
    """The last cell of a square in which each cell needs the ones above it and to its left."""
    cells = {}
    for i in range(side):
        for j in range(side):
            before = [cells[at] for at in ((i - 1, j), (i, j - 1)) if at in cells]
            cells[i, j] = task("cell", 0.03, *before)
    return cells[side - 1, side - 1]


def neighbours(width, first_s, name, seconds):
    """The last of six rows in which each task needs the three above it."""
    row = [task("init", first_s) for _ in range(width)]
    for _ in range(6):
        row = [task(name, seconds, *row[max(i - 1, 0) : i + 2]) for i in range(width)]
    return row


def frame(partitions, seconds, rows=2000):
    def read(index):
        rng = np.random.default_rng(index)
        return slowly(
            pd.DataFrame({"k": rng.integers(0, 500, rows), "v": rng.random(rows)}), seconds
        )

    meta = pd.DataFrame({"k": [0], "v": [0.0]}).iloc[:0]
    return dd.from_map(read, range(partitions), meta=meta)


def random_graph(seed, layers=6, widest=40, longest=0.08):
    return functools.partial(run_random_graph, seed, layers, widest, longest)


def run_random_graph(seed, layers, widest, longest, client):
    rng = random.Random(seed)
    made, last = [], []
    for layer in range(layers):
        seconds, name = rng.uniform(0.015, longest), f"layer{'abcdefghijkl'[layer]}"
        last = [
            task(
                name,
                seconds * rng.uniform(0.5, 1.5),
                *rng.sample(last, min(len(last), rng.randint(1, 3))),
            )
            for _ in range(rng.randint(3, widest))
        ]
        made += last
    task("end", 0.01, *made).compute()


def launch(count):
    time.sleep(0.05)
    with worker_client() as client:
        client.gather(client.map(nap, [0.06] * count, pure=False))
    time.sleep(0.05)


def python_loop(count, *inputs):
    total = 0
    for i in range(count):
        total += i * i % 7
    return total


def numpy_loop(count, *inputs):
    values = np.linspace(0, 1, 100_000)
    out = np.empty_like(values)
    for _ in range(count):
        np.sin(values, out=out)
    return 1


def warm_pool(client, collections):
    """Imports and connections between workers, so that no job pays for those after it."""
    workers = list(client.nthreads())
    parts = [client.submit(nap, 0, nbytes=10, workers=[w], pure=False) for w in workers]
    wait([client.submit(nap, 0, *parts, workers=[w], pure=False) for w in workers])
    wait([client.submit(launch, 1, workers=[w], pure=False) for w in workers])
    if collections:
        client.run(exec, "import dask.array, dask.bag, dask.dataframe, xarray")
        frame(4 * len(workers), 0).shuffle("k").groupby("k").v.mean().compute()
        da.random.default_rng(0).random((64, 64), chunks=8).std().compute()


def by_name(*jobs):
    return {job.__name__: job for job in jobs}
