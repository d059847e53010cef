"""Sleeping jobs that use less common operations of the client and the collections."""

import time

import dask
import dask.array as da
import dask.dataframe as dd
from dask.graph_manipulation import bind
from distributed import wait

from benchmarks.jobs.parts import by_name, frame, named, nap, slowly, task


def preferred_worker(client):
    first = min(client.nthreads())
    options = {"workers": [first], "allow_other_workers": True, "pure": False}
    client.gather(client.map(nap, [0.06] * 64, **options))


def bound_stages(client):
    x = da.ones((40, 10), chunks=(1, 10)).map_blocks(slowly, 0.04, dtype=float)
    y = da.zeros((40, 10), chunks=(1, 10)).map_blocks(slowly, 0.05, dtype=float)
    bind(y, x).sum().compute()


def unknown_chunks(client):
    x = da.arange(4000, chunks=100).map_blocks(slowly, 0.04, dtype=int)
    x[x % 3 == 0].compute_chunk_sizes()[::2].sum().compute()


def nearest_readings(client):
    left, right = (frame(n, 0.06).sort_values("v") for n in (16, 12))
    dd.merge_asof(left, right, on="v").k_x.sum().compute()


def cancels_the_rest(client):
    futures = client.map(nap, [0.05] * 400, pure=False)
    wait(futures[:60])
    client.cancel(futures)
    client.submit(named(nap, "summarise"), 0.1, pure=False).result()


def unpacked_results(client):
    pairs = [dask.delayed(lambda s: (nap(s), 2), nout=2, pure=False)(0.05) for _ in range(36)]
    dask.compute(*[task("use", 0.025, part) for pair in pairs for part in pair])


def asks_every_worker(client):
    for _ in range(3):
        futures = client.map(nap, [0.05] * 24, pure=False)
        client.run(time.sleep, 0.1)
        wait(futures)


JOBS = by_name(
    preferred_worker,
    bound_stages,
    unknown_chunks,
    nearest_readings,
    cancels_the_rest,
    unpacked_results,
    asks_every_worker,
)
