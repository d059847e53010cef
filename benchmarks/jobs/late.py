"""Jobs written after the replay's model was frozen. Tune nothing to them: add new ones instead."""

import bz2
import csv
import difflib
import io
import random
import time

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pandas as pd
import xarray as xr
from distributed import (
    as_completed,
    wait,
    worker_client,
)

from benchmarks.jobs.parts import (
    by_name,
    frame,
    named,
    nap,
    numpy_loop,
    python_loop,
    random_graph,
    slowly,
    task,
    tree,
)


def butterfly(client):
    """The graph of a fast Fourier transform."""
    row = [task("sample", 0.03) for _ in range(16)]
    for bit in (1, 2, 4, 8):
        row = [task("twiddle", 0.05, row[i], row[i ^ bit]) for i in range(16)]
    dask.compute(*row)


def cross_validation(client):
    folds = [task("fold", 0.06) for _ in range(5)]
    scores = [
        task("score", 0.015, task("fit", 0.03 + 0.008 * depth, fold), fold)
        for depth in range(9)
        for fold in folds
    ]
    task("refit", 0.15, *scores).compute()


def nightly_build(client):
    rng = random.Random(21)
    units = [task("compile", rng.lognormvariate(-3.1, 0.6)) for _ in range(60)]
    libraries = [task("link", 0.07, *units[i::6]) for i in range(6)]
    suites = [task("check", 0.05, *rng.sample(libraries, 2)) for _ in range(14)]
    task("package", 0.1, *suites).compute()


def k_means(client):
    points = client.persist([task("points", 0.04) for _ in range(20)])
    centres = 0
    for turn in range(4):
        sums = [task("assign", 0.03, part, centres) for part in points]
        centres = task("centres", 0.02, *sums).compute() + turn


def running_total(client):
    table = frame(28, 0.07).v.cumsum()
    table.map_partitions(slowly, 0.05, meta=table._meta).max().compute()


def distinct_keys(client):
    table = frame(24, 0.1).groupby("k").v.sum(split_out=6)
    table.map_partitions(slowly, 0.12, meta=table._meta).compute()


def regional_means(client):
    data = da.ones((96, 60, 60), chunks=(8, 30, 30)).map_blocks(slowly, 0.07, dtype=float)
    array = xr.DataArray(data, dims=("time", "y", "x"))
    dask.compute(array.mean("time"), array.max(("y", "x")))


def word_counts(client):
    lines = db.from_sequence([f"meter {i % 11} read" for i in range(400)], npartitions=40)
    lines.map_partitions(slowly, 0.08).map(str.split).flatten().frequencies().compute()


def crawl(client):
    """Each page may name further pages."""
    rng = random.Random(22)
    running = as_completed(client.map(named(nap, "page"), [0.06] * 6, pure=False))
    left = 54
    for page in running:
        page.result()
        for _ in range(min(left, rng.choice((1, 1, 2)))):
            left -= 1
            running.add(client.submit(named(nap, "page"), rng.uniform(0.04, 0.08), pure=False))


def written_in_order(client):
    for future in client.map(named(nap, "render"), [0.06] * 56, pure=False):
        future.result()
        time.sleep(0.005)


def plan_region(towns):
    time.sleep(0.04)
    with worker_client() as client:
        for name in ("survey", "route"):
            client.gather(client.map(named(nap, name), [0.05] * towns, pure=False))


def regions(client):
    client.gather(client.map(plan_region, [4, 6, 8, 12], pure=False))


def video(client):
    """Each frame needs the one before it in its scene."""
    scenes = []
    for length in (3, 9, 5, 7, 4, 8, 6, 5, 3, 6):
        encoded = task("keyframe", 0.07)
        for _ in range(length):
            encoded = task("encode", 0.035, encoded, task("decode", 0.015))
        scenes.append(encoded)
    task("mux", 0.08, *scenes).compute()


def star_join(client):
    names = pd.DataFrame({"k": range(500), "region": np.arange(500) % 5})
    table = frame(30, 0.07).merge(names, on="k")
    table.map_partitions(slowly, 0.04, meta=table._meta).groupby("region").v.sum().compute()


def smoothing(client):
    x = da.ones(2400, chunks=100).map_blocks(slowly, 0.06, dtype=float)
    x.map_overlap(slowly, seconds=0.08, depth=3, boundary="none", dtype=float).mean().compute()


def rounds_with_checkpoints(client):
    saved = []
    for _ in range(4):
        state = client.compute(tree("average", 0.02, [task("step", 0.05) for _ in range(12)], 4))
        state.result()
        saved.append(client.submit(named(nap, "checkpoint"), 0.15, state))
    wait(saved)


def count_rows(count):
    text = "".join(f"{i},north,{i / 3:.2f}\n" for i in range(20_000))
    return sum(float(row[2]) for _ in range(count) for row in csv.reader(io.StringIO(text)))


def csv_rows(client):
    dask.delayed(sum)([dask.delayed(count_rows)(12) for _ in range(32)]).compute()


def similarity(seed):
    rng = random.Random(seed)
    first, second = ([rng.randrange(120) for _ in range(2600)] for _ in range(2))
    return difflib.SequenceMatcher(None, first, second, autojunk=False).ratio()


def near_duplicates(client):
    for future in as_completed(client.map(similarity, range(36), pure=False)):
        future.result()


def archive_size(seed):
    return len(bz2.compress(np.random.default_rng(seed).bytes(600_000)))


def archives(client):
    db.range(40, npartitions=40).map(archive_size).sum().compute()


def solve(seed):
    matrix = np.random.default_rng(seed).random((1000, 1000))
    return np.linalg.solve(matrix, matrix[:, :400]).sum()


def linear_systems(client):
    client.gather(client.map(solve, range(48), pure=False))


def monte_carlo(client):
    x = da.random.default_rng(6).standard_normal((40, 4_000_000), chunks=(1, -1))
    da.exp(x / 10).mean().compute()


def fetch_and_crunch(seconds):
    time.sleep(seconds)
    return numpy_loop(70)


def half_idle(client):
    client.gather(client.map(fetch_and_crunch, [0.025] * 36, pure=False))


def python_pipeline(client):
    setup = dask.delayed(python_loop)(4_000_000)
    parts = [dask.delayed(python_loop)(700_000, setup) for _ in range(30)]
    merged = [dask.delayed(python_loop)(2_000_000, *parts[i::5]) for i in range(5)]
    dask.compute(*merged)


def throttled_numpy(client):
    client.gather(client.map(numpy_loop, [50] * 30, pure=False))


def throttled_rounds(client):
    for _ in range(3):
        client.gather(client.map(python_loop, [450_000] * 12, pure=False))
        time.sleep(0.1)


SLEEPING = by_name(
    butterfly,
    cross_validation,
    nightly_build,
    k_means,
    running_total,
    distinct_keys,
    regional_means,
    word_counts,
    crawl,
    written_in_order,
    regions,
    video,
    star_join,
    smoothing,
    rounds_with_checkpoints,
) | {
    "random_21": random_graph(21, 5, 50, 0.06),
    "random_22": random_graph(22, 8, 24, 0.07),
    "random_23": random_graph(23, 3, 90, 0.05),
}
CPU = by_name(
    csv_rows, near_duplicates, archives, linear_systems, monte_carlo, half_idle, python_pipeline
)
QUOTA = by_name(throttled_numpy, throttled_rounds)
