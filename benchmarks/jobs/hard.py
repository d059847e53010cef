"""Sleeping jobs in which Dask's own costs, or large data, decide the time on a large pool."""

import asyncio
import random
import time

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pandas as pd
import xarray as xr
from distributed import Semaphore, as_completed, wait
from xarray.backends.locks import HDF5_LOCK, NETCDFC_LOCK

from benchmarks.jobs.parts import by_name, frame, named, nap, neighbours, slowly, task, tree


def short_naps(client):
    client.gather(client.map(nap, [0.005] * 600, pure=False))


def short_tree(client):
    tree("add", 0.004, [task("leaf", 0.008) for _ in range(256)], 2).compute()


def monthly_means(client):
    data = da.ones((240, 40), chunks=(6, 40)).map_blocks(slowly, 0.05, dtype=float)
    a = xr.DataArray(data, dims=("time", "x"), coords={"month": ("time", np.arange(240) % 12)})
    a.groupby("month").mean().compute()


def rechunked(client):
    x = da.ones((1200, 1200), chunks=(50, -1)).map_blocks(slowly, 0.06, dtype=float)
    x.rechunk((-1, 50)).map_blocks(slowly, 0.06, dtype=float).sum().compute()


def sorted_frame(client):
    # Dask would reuse the quantiles of an equal frame, and so skip half of every later run.
    t = frame(20, 0.05 + random.random() / 1e6).set_index("v")
    t.map_partitions(slowly, 0.06, meta=t._meta).k.sum().compute()


def joined(client):
    t = frame(14, 0.06, 200).merge(frame(12, 0.07, 300), on="k", broadcast=False)
    t.map_partitions(slowly, 0.08, meta=t._meta).k.sum().compute()


def bag_groups(client):
    b = (
        db.range(400, npartitions=20)
        .map_partitions(slowly, 0.07)
        .groupby(lambda x: x % 40, shuffle="tasks")
    )
    b.map_partitions(slowly, 0.05).count().compute()


def longest_first(client):
    client.gather(client.map(nap, [0.5, 0.5] + [0.04] * 50, pure=False))


def big_broadcast(client):
    model = task("model", 0.1, nbytes=40_000_000)
    dask.compute(*[task("score", 0.06, model, task("part", 0.02)) for _ in range(40)])


def all_to_all(client):
    a = [task("a", 0.06, nbytes=200_000) for _ in range(24)]
    dask.compute(*[task("b", 0.07, *a) for _ in range(24)])


def submit_loop(client):
    fs = [client.submit(nap, 0.02, pure=False) for _ in range(100)]
    gs = [client.submit(named(nap, "next"), 0.015, f, pure=False) for f in fs]
    client.gather(gs)


def many_rounds(client):
    for _ in range(20):
        client.gather(client.map(nap, [0.02] * 8, pure=False))


def tall_qr(client):
    x = (
        da.random.default_rng(1)
        .random((32000, 20), chunks=(1000, 20))
        .map_blocks(slowly, 0.08, dtype=float)
    )
    da.linalg.svd(x)[1].compute()


def limited(seconds):
    time.sleep(seconds)
    with Semaphore(3, name="db"):
        time.sleep(0.02)


def three_connections(client):
    client.gather(client.map(limited, [0.04] * 48, pure=False))


def diamonds(client):
    x = None
    for _ in range(6):
        x = task("join", 0.02, *[task("arm", 0.04, x) for _ in range(12)])
    x.compute()


def persisted_loop(client):
    x = da.ones(2000, chunks=100).map_blocks(slowly, 0.03, dtype=float).persist()
    for _ in range(4):
        x = (x.map_blocks(slowly, 0.03, dtype=float) - x.mean()).persist()
        wait(x)


def stencil_steps(client):
    dask.compute(*neighbours(24, 0.02, "step", 0.02))


def described_frame(client):
    t = frame(30, 0.06).v.abs()
    t.map_partitions(slowly, 0.04, meta=t._meta).to_frame().describe().compute()


def heavy_tail(client):
    rng = random.Random(5)
    dask.delayed(sum)(
        [task("sim", min(0.015 * rng.paretovariate(1.3), 0.6)) for _ in range(80)]
    ).compute()


def wide_results(client):
    client.gather([client.submit(nap, 0.05, nbytes=2_000_000, pure=False) for _ in range(60)])


def distinct_keys(client):
    table = frame(24, 0.1).groupby("k").v.sum(split_out=6)
    table.map_partitions(slowly, 0.12, meta=table._meta).compute()


def star_join(client):
    names = pd.DataFrame({"k": range(500), "region": np.arange(500) % 5})
    table = frame(30, 0.07).merge(names, on="k")
    table.map_partitions(slowly, 0.04, meta=table._meta).groupby("region").v.sum().compute()


def top_sellers(client):
    table = frame(36, 0.08)
    dask.compute(table.nlargest(5, "v"), table.groupby("k").v.max())


def deduplicated(client):
    table = frame(20, 0.09).drop_duplicates("k", split_out=10)
    table.map_partitions(slowly, 0.1, meta=table._meta).v.sum().compute()


def batches_of_results(client):
    rng = random.Random(33)
    running = client.map(nap, [rng.uniform(0.02, 0.07) for _ in range(64)], pure=False)
    for _ in as_completed(running, with_results=True).batches():
        time.sleep(0.008)


async def fetch_page(seconds):
    await asyncio.sleep(seconds)


def coroutine_tasks(client):
    client.gather(client.map(fetch_page, [0.05] * 64, pure=False))


def locked_read(block):
    with HDF5_LOCK, NETCDFC_LOCK:
        time.sleep(0.04 * bool(block.size))
    return slowly(block, 0.02)


def netcdf_reads(client):
    da.ones(6400, chunks=100).map_blocks(locked_read, dtype=float).mean().compute()


JOBS = by_name(
    netcdf_reads,
    coroutine_tasks,
    distinct_keys,
    star_join,
    top_sellers,
    deduplicated,
    batches_of_results,
    short_naps,
    short_tree,
    monthly_means,
    rechunked,
    sorted_frame,
    joined,
    bag_groups,
    longest_first,
    big_broadcast,
    all_to_all,
    submit_loop,
    many_rounds,
    tall_qr,
    three_connections,
    diamonds,
    persisted_loop,
    stencil_steps,
    described_frame,
    heavy_tail,
    wide_results,
)
