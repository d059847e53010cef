"""Everyday pipelines, written after the model was frozen. Tune nothing to them."""

import asyncio

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
from distributed import Semaphore, as_completed, fire_and_forget, wait

from benchmarks.jobs.parts import by_name, frame, named, nap, slowly, task, tree


def readings(day):
    times = pd.date_range("2024-01-01", periods=24, freq="h") + pd.Timedelta(days=day)
    return slowly(pd.DataFrame({"v": np.arange(24.0)}, times), 0.06)


def weekly_resample(client):
    divisions = tuple(pd.date_range("2024-01-01", periods=43))
    days = dd.from_map(readings, range(42), meta=readings(0).iloc[:0], divisions=divisions)
    days.v.resample("7D").mean().compute()


def centred_in_groups(client):
    groups = frame(20, 0.06).groupby("k").v
    groups.transform("mean", meta=("v", float)).map_partitions(slowly, 0.05).sum().compute()


def histogram_of_range(client):
    x = da.random.default_rng(2).random(4800, chunks=100).map_blocks(slowly, 0.035, dtype=float)
    bounds = dask.compute(x.min(), x.max())
    da.histogram(x, bins=10, range=bounds)[0].compute()


def compressed_svd(client):
    x = da.random.default_rng(3).random((600, 200), chunks=100)
    dask.compute(*da.linalg.svd_compressed(x.map_blocks(slowly, 0.2, dtype=float), 3, seed=1))


def detrended_cells(client):
    cube = xr.DataArray(da.ones((30, 48), chunks=(10, 3)), dims=("time", "cell"))
    cube = cube.copy(data=cube.data.map_blocks(slowly, 0.03, dtype=float)).chunk(time=-1)
    series = [["time"]]
    xr.apply_ufunc(
        slowly, cube, kwargs={"seconds": 0.09}, dask="parallelized", output_dtypes=[float],
        input_core_dims=series, output_core_dims=series,
    ).mean().compute()  # fmt: skip


def running_bag(client):
    parts = db.range(40, npartitions=40).map(lambda _: nap(0.07))
    parts.accumulate(lambda total, part: total + part).max().compute()


def successive_halving(client):
    models, seconds = [None] * 27, 0.04
    while models:
        models = client.map(named(nap, "train"), [seconds] * len(models), models, pure=False)
        client.gather(models)
        models, seconds = models[: len(models) // 3], seconds * 2


def bounded_coroutines(client):
    async def request(gate):
        async with gate:
            found = await client.submit(named(nap, "find"), 0.04, pure=False)
            await client.submit(named(nap, "rank"), 0.02, found, pure=False)

    async def requests():
        gate = asyncio.Semaphore(10)
        await asyncio.gather(*(request(gate) for _ in range(50)))

    client.sync(requests)


def with_side_outputs(client):
    for future in as_completed(client.map(named(nap, "score"), [0.06] * 36, pure=False)):
        fire_and_forget(client.submit(named(nap, "archive"), 0.02, future, pure=False))
    wait(client.map(named(nap, "publish"), [0.05] * 12, pure=False, priority=-1))


def page_through(gate):
    for _ in range(3):
        with gate:
            nap(0.015)
        nap(0.02)


def paged_api(client):
    wait(client.map(page_through, [Semaphore(max_leases=4)] * 30, pure=False))


def star_schema(client):
    lookups = [task("dimension", seconds) for seconds in (0.3, 0.1, 0.05)]
    facts = [task("fact", 0.03) for _ in range(24)]
    for lookup in lookups:
        facts = [task("enrich", 0.025, fact, lookup) for fact in facts]
    tree("total", 0.02, facts, 8).compute()


JOBS = by_name(
    weekly_resample,
    centred_in_groups,
    histogram_of_range,
    compressed_svd,
    detrended_cells,
    running_bag,
    successive_halving,
    bounded_coroutines,
    with_side_outputs,
    paged_api,
    star_schema,
)
