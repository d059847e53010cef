"""Graphs of sleeping tasks, through delayed and the collections."""

import random

import dask
import dask.array as da
import dask.bag as db
import xarray as xr

from benchmarks.jobs.parts import by_name, frame, grid, neighbours, random_graph, slowly, task, tree


def fan_out(client):
    plan = task("plan", 0.1, task("schema", 0.15))
    parts = [task("local", 0.04, task("filter", 0.04, plan)) for _ in range(64)]
    task("write", 0.06, *[task("final", 0.02, *parts) for _ in range(5)]).compute()


def wavefront(client):
    grid(14).compute()


def tree_sum(client):
    tree("add", 0.03, [task("leaf", 0.04) for _ in range(96)], 2).compute()


def skewed(client):
    rng = random.Random(2)
    parts = [task("part", min(0.03 * rng.paretovariate(1.3), 0.9)) for _ in range(70)]
    task("join", 0.05, *parts).compute()


def stencil(client):
    dask.compute(*neighbours(20, 0.03, "relax", 0.035))


def large_results(client):
    parts = [task("make", 0.06, nbytes=8_000_000) for _ in range(36)]
    pairs = [task("cross", 0.06, a, b) for a, b in zip(parts, parts[7:] + parts[:7], strict=True)]
    task("end", 0.01, *pairs).compute()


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


def daily_files(client):
    rng = random.Random(7)
    months = []
    for _ in range(6):
        days = [task("clean", 0.02, task("download", rng.uniform(0.02, 0.06))) for _ in range(12)]
        months.append(task("month", 0.12, *days))
    task("publish", 0.2, *months).compute()


def two_speeds(client):
    """Long and short branches that meet in one tree."""
    leaves = [task("survey", 0.3) for _ in range(6)] + [task("sample", 0.025) for _ in range(90)]
    tree("pool", 0.02, leaves, 6).compute()


def array_anomaly(client):
    x = da.ones((800, 800), chunks=100).map_blocks(slowly, 0.04, dtype=float)
    (x - x.mean(axis=0)).map_blocks(slowly, 0.03, dtype=float).std().compute()


def frame_shuffle(client):
    table = frame(32, 0.08).shuffle("k")
    table.map_partitions(slowly, 0.06, meta=table._meta).v.sum().compute()


def bag_fold(client):
    bag = db.from_sequence(range(480), npartitions=48).map_partitions(slowly, 0.09)
    bag.foldby(lambda n: n % 7, max).compute()


def climatology(client):
    data = da.ones((240, 40, 40), chunks=(4, 40, 40)).map_blocks(slowly, 0.07, dtype=float)
    array = xr.DataArray(data, dims=("time", "y", "x"))
    array.coarsen(time=12).mean().mean(("y", "x")).compute()


def prefix_sum(client):
    x = da.ones(4800, chunks=100).map_blocks(slowly, 0.08, dtype=float)
    x.cumsum(axis=0).max().compute()


def frame_counts(client):
    frame(40, 0.1).k.value_counts(split_out=1).nlargest(3).compute()


def gram_matrix(client):
    x = da.ones((2400, 60), chunks=(100, 30)).map_blocks(slowly, 0.065, dtype=float)
    (x.T @ x).compute()


JOBS = by_name(
    fan_out,
    wavefront,
    tree_sum,
    skewed,
    stencil,
    large_results,
    cholesky,
    daily_files,
    two_speeds,
    array_anomaly,
    frame_shuffle,
    bag_fold,
    climatology,
    prefix_sum,
    frame_counts,
    gram_matrix,
) | {
    "random_1": random_graph(1),
    "random_2": random_graph(2),
    "random_11": random_graph(11, 4, 70, 0.05),
    "random_12": random_graph(12, 9, 20, 0.07),
}
FRESH = by_name(stencil, frame_shuffle)
