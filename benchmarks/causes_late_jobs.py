"""More jobs for benchmarks/causes.py, which the analysis was not developed against."""

import json
import time

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Semaphore, as_completed

from benchmarks.causes_jobs import calls, healthy, pieces, planted
from benchmarks.jobs.parts import named, nap, slowly, task


def per_row(frame):
    time.sleep(len(frame) * 0.0005)
    return frame


def query(seconds, semaphore):
    with semaphore:
        time.sleep(seconds)


def parse(count):
    return sum(len(json.loads(json.dumps({"id": i, "tags": [i] * 5}))) for i in range(count))


@planted("skew", "per_row")
def hot_key_in_a_shuffle(client):
    keys = np.where(np.arange(4000) % 4 == 0, np.arange(4000), 0)
    table = dd.from_pandas(pd.DataFrame({"key": keys}), npartitions=8)
    table.shuffle("key").map_partitions(per_row, meta=table._meta).compute()


@planted("few-partitions", "slowly", changeable=True, workers=4)
def array_of_two_chunks(client, change=None):
    count = pieces(change)
    blocks = da.zeros((1200, 10), chunks=(600 // count, 10))
    blocks.map_blocks(slowly, 1.4 / count, meta=np.empty((0, 0))).compute()


@planted("serial-step", "solve", changeable=True)
def serial_step_in_the_middle(client, change=None):
    parts = [task("prepare", 0.05) for _ in range(24)]
    solved = [task("solve", 1.2 / pieces(change), *parts) for _ in range(pieces(change))]
    dask.compute([task("apply", 0.05, *solved) for _ in range(24)])


@planted("shared-resource", "query", workers=2, threads=4)
def two_connections(client):
    dask.compute(calls(query, "query", [0.1] * 40, Semaphore(max_leases=2)))


@planted("gil", "parse", workers=1, threads=4)
def json_in_a_bag(client):
    db.from_sequence([20_000] * 24, npartitions=24).map(parse).compute(optimize_graph=False)


@planted("client")
def slow_driver(client):
    running = as_completed(client.submit(named(nap, "trial"), 0.05, pure=False) for _ in range(2))
    for count, _ in enumerate(running):
        time.sleep(0.08)
        if count < 20:
            running.add(client.submit(named(nap, "trial"), 0.05, pure=False))


@planted("dependencies", "advance", workers=2, threads=2)
def two_time_series(client):
    series = [task("start", 0.01) for _ in range(2)]
    for _ in range(30):
        series = [task("advance", 0.05, state) for state in series]
    dask.compute(series)


@planted("scheduler", "add", workers=4)
def tiny_chunks(client):
    (da.ones(4000, chunks=1) + 1).compute()


@healthy(workers=2, threads=2)
def bag_of_waits(client):
    db.from_sequence([0.08] * 128, npartitions=128).map(nap).sum().compute()


@healthy()
def persisted_and_used_twice(client):
    parts = client.persist([task("load", 0.06) for _ in range(32)])
    for name in ("mean", "spread"):
        dask.compute([task(name, 0.05, part) for part in parts])
