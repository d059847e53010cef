"""Jobs written after the replay's model was frozen. Tune nothing to them: add new ones instead."""

import hashlib
import json
import random
import time
import zlib

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import xarray as xr
from distributed import Semaphore, as_completed, wait

from benchmarks.accuracy_jobs import frame, named, nap, random_graph, slowly, task, tree


def cholesky(client):
    """The graph of a tiled factorisation."""
    size = 7
    tiles = {(i, j): task("tile", 0.01) for i in range(size) for j in range(i + 1)}
    for k in range(size):
        tiles[k, k] = task("factor", 0.04, tiles[k, k])
        for i in range(k + 1, size):
            tiles[i, k] = task("solve", 0.05, tiles[i, k], tiles[k, k])
        for i in range(k + 1, size):
            for j in range(k + 1, i + 1):
                tiles[i, j] = task("update", 0.06, tiles[i, j], tiles[i, k], tiles[j, k])
    tiles[size - 1, size - 1].compute()


def climatology(client):
    data = da.ones((240, 40, 40), chunks=(4, 40, 40)).map_blocks(slowly, 0.07, dtype=float)
    array = xr.DataArray(data, dims=("time", "y", "x"))
    array.coarsen(time=12).mean().mean(("y", "x")).compute()


def halving(client):
    """A search that keeps the better half of its models in each round, and trains them longer."""
    models, seconds = [None] * 32, 0.04
    while len(models) >= 2:
        models = client.map(named(nap, "train"), [seconds] * len(models), models, pure=False)
        wait(models)
        models, seconds = models[::2], seconds * 1.7


def daily_files(client):
    rng = random.Random(7)
    months = []
    for _ in range(6):
        days = [task("clean", 0.02, task("download", rng.uniform(0.02, 0.06))) for _ in range(12)]
        months.append(task("month", 0.12, *days))
    task("publish", 0.2, *months).compute()


def prefix_sum(client):
    x = da.ones(4800, chunks=100).map_blocks(slowly, 0.08, dtype=float)
    x.cumsum(axis=0).max().compute()


def query(name):
    with Semaphore(max_leases=6, name=name):
        time.sleep(0.08)


def six_connections(client):
    wait(client.map(query, [f"database-{time.time()}"] * 54, pure=False))


def slow_consumer(client):
    for future in as_completed(client.map(nap, [0.07] * 64, pure=False)):
        future.result()
        time.sleep(0.012)


def frame_counts(client):
    frame(40, 0.1).k.value_counts(split_out=1).nlargest(3).compute()


def two_speeds(client):
    """Long and short branches that meet in one tree."""
    leaves = [task("survey", 0.3) for _ in range(6)] + [task("sample", 0.025) for _ in range(90)]
    tree("pool", 0.02, leaves, 6).compute()


def parse_records(count):
    text = json.dumps([{"id": i, "name": f"meter {i}", "m3": i / 7} for i in range(2000)])
    return sum(len(json.loads(text)) for _ in range(count))


def json_bag(client):
    db.from_sequence([70] * 32, npartitions=32).map(parse_records).sum().compute()


def digest(seed):
    data = np.random.default_rng(seed).integers(0, 16, 1_200_000, np.uint8).tobytes()
    return hashlib.sha256(zlib.compress(data)).hexdigest()


def compress(client):
    client.gather(client.map(digest, range(48), pure=False))


def sort_blocks(client):
    x = da.random.default_rng(2).random((96, 2_000_000 // 8), chunks=(2, -1))
    for _ in range(4):
        x = x.map_blocks(lambda block: np.sort(np.cos(block * 1000)), dtype=float)
    x.max().compute()


def primes_below(limit, *inputs):
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in range(2, limit))


def uneven_python(client):
    plan = dask.delayed(primes_below)(120_000)
    parts = [dask.delayed(primes_below)(20_000 + 2500 * i, plan) for i in range(28)]
    dask.delayed(sum)(parts).compute()


SLEEPING = {
    job.__name__: job
    for job in (
        cholesky,
        climatology,
        halving,
        daily_files,
        prefix_sum,
        six_connections,
        slow_consumer,
        frame_counts,
        two_speeds,
    )
} | {"random_11": random_graph(11, 4, 70, 0.05), "random_12": random_graph(12, 9, 20, 0.07)}
CPU = {job.__name__: job for job in (json_bag, compress, sort_blocks, uneven_python)}
