"""Small applications, written after the replay's model was frozen. Tune nothing to them."""

import random
import time
from types import SimpleNamespace

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import xarray as xr
from distributed import Semaphore, as_completed, wait, worker_client

from benchmarks.jobs.parts import by_name, frame, named, nap, slowly, task, tree


def genetic_search(client):
    rng, population = random.Random(91), [None] * 20
    for _ in range(4):
        parents = [rng.choice(population) for _ in population]
        population = client.map(named(nap, "breed"), [0.04] * 20, parents, pure=False)
        client.gather(population)


def feature_store(client):
    sources = [task("source", 0.1) for _ in range(6)]
    features = [task("feature", 0.04, sources[i % 6], sources[i // 7]) for i in range(42)]
    dask.compute(*[task("view", 0.08, *features[i::4]) for i in range(4)])


def merge_sort(client):
    level, seconds = [task("run", 0.05, nbytes=200_000) for _ in range(32)], 0.02
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=True)
        level, seconds = [task("merge", seconds, *pair) for pair in pairs], seconds * 1.6
    level[0].compute()


def tokens(count):
    time.sleep(0.08)
    return [f"word{i}" for i in range(count)]


def inverted_index(client):
    pages = [dask.delayed(tokens, pure=False)(600) for _ in range(32)]
    tree("postings", 0.04, pages, 4).compute()


def checkpoint(size):
    time.sleep(0.06)
    return SimpleNamespace(weights=np.ones(size), history=list(range(500)))


def federated_average(client):
    for _ in range(3):
        updates = [dask.delayed(checkpoint, pure=False)(300_000) for _ in range(14)]
        task("average", 0.03, *updates).compute()


def sharded_training(client):
    workers = list(client.nthreads())
    shards = [None] * 16
    for _ in range(3):
        shards = [
            client.submit(nap, 0.06, shard, workers=[workers[i % len(workers)]], pure=False)
            for i, shard in enumerate(shards)
        ]
    wait(shards)


def replicated_model(client):
    model = client.compute(task("train", 0.15, *[task("sample", 0.04) for _ in range(12)]))
    client.replicate(model)
    client.gather(client.map(named(nap, "predict"), [0.07] * 32, [model] * 32, pure=False))


def call_api(name, seconds):
    with Semaphore(10, name=name):
        time.sleep(seconds)
    time.sleep(0.02)


def rate_limited_api(client):
    rng = random.Random(92)
    durations = [rng.uniform(0.03, 0.09) for _ in range(40)]
    client.gather(client.map(call_api, [f"api-{time.time()}"] * 40, durations, pure=False))


def backtest(days):
    with worker_client() as client:
        client.gather(client.map(named(nap, "day"), [0.07] * days, pure=False))
    time.sleep(0.08)


def strategies(client):
    client.gather(client.map(backtest, [6, 9, 12, 9], pure=False))


def best_of_many(client):
    rng = random.Random(93)
    tries = client.map(nap, [rng.uniform(0.03, 0.1) for _ in range(44)], pure=False)
    *_, last = as_completed(tries)
    client.submit(named(nap, "polish"), 0.12, last).result()


def thumbnails(client):
    rng = random.Random(94)
    images = [task("open", rng.uniform(0.02, 0.06), nbytes=1_000_000) for _ in range(24)]
    dask.compute(*[task("resize", 0.01 * size, image) for image in images for size in (1, 2, 4)])


def standardised(client):
    x = da.ones((2400, 40), chunks=(100, 40)).map_blocks(slowly, 0.07, dtype=float)
    ((x - x.mean(axis=0)) / (x.std(axis=0) + 1)).map_blocks(slowly, 0.05, dtype=float).compute()


def weighted_mean(client):
    data = da.ones((120, 30, 30), chunks=(5, 30, 30)).map_blocks(slowly, 0.11, dtype=float)
    weights = xr.DataArray(np.linspace(1, 2, 30), dims="y")
    xr.DataArray(data, dims=("time", "y", "x")).weighted(weights).mean(("y", "x")).compute()


def filtered_sample(client):
    table = frame(28, 0.1)
    table[table.v > 0.5].sample(frac=0.1, random_state=1).compute()


def stacked_tables(client):
    first, second = frame(14, 0.09), frame(16, 0.07)
    dask.compute(first.v.sum() + second.v.sum(), first.k.max(), second.k.min())


def bag_pipeline(client):
    lines = db.range(3000, npartitions=30).map_partitions(slowly, 0.09)
    lines.filter(lambda n: n % 50 == 0).map(str).compute()


def bag_zip(client):
    left = db.range(800, npartitions=20).map_partitions(slowly, 0.07)
    right = db.range(800, npartitions=20).map_partitions(slowly, 0.06)
    db.zip(left, right).map(sum).mean().compute()


def micro_batches(client):
    """Work arrives at a steady rate, whatever the pool."""
    running = []
    for _ in range(8):
        running += client.map(named(nap, "event"), [0.06] * 6, pure=False)
        time.sleep(0.04)
    wait(running)


JOBS = by_name(
    genetic_search,
    feature_store,
    merge_sort,
    inverted_index,
    federated_average,
    sharded_training,
    replicated_model,
    rate_limited_api,
    strategies,
    best_of_many,
    thumbnails,
    standardised,
    weighted_mean,
    filtered_sample,
    stacked_tables,
    bag_pipeline,
    bag_zip,
    micro_batches,
)
