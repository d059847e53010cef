"""Jobs written after the replay's model was frozen. Tune nothing to them: add new ones instead."""

import hashlib
import random
import re
import time

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pandas as pd
import xarray as xr
from distributed import (
    as_completed,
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


def gram_matrix(client):
    x = da.ones((2400, 60), chunks=(100, 30)).map_blocks(slowly, 0.065, dtype=float)
    (x.T @ x).compute()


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


def parse_logs(count):
    text = "\n".join(f"2026-03-{i % 28 + 1:02} meter={i} m3={i % 97}" for i in range(4000))
    return sum(int(m3) for _ in range(count) for m3 in re.findall(r"m3=(\d+)", text))


def log_bag(client):
    db.from_sequence([70] * 36, npartitions=36).map(parse_logs).max().compute()


def spectra(client):
    x = da.random.default_rng(5).random((768, 131_072), chunks=(16, -1))
    abs(da.fft.rfft(x, axis=1)).max().compute()


def stretch_key(seed):
    return hashlib.pbkdf2_hmac("sha256", bytes(seed), b"meter", 300_000)


def key_stretching(client):
    client.gather(client.map(stretch_key, range(44), pure=False))


def sorted_readings(index):
    rng = np.random.default_rng(index)
    table = pd.DataFrame({"k": rng.integers(0, 5000, 400_000), "v": rng.random(400_000)})
    return table.sort_values("v").groupby("k").v.median()


def medians(client):
    parts = [dask.delayed(sorted_readings)(index) for index in range(48)]
    dask.delayed(pd.concat)(parts).compute()


def relaxation(client):
    for _ in range(5):
        client.gather(client.map(python_loop, [1_200_000] * 8, pure=False))
        python_loop(500_000)


def mixed_kernels(client):
    decoded = [dask.delayed(python_loop)(600_000) for _ in range(32)]
    dask.compute(*[dask.delayed(numpy_loop)(50, part) for part in decoded])


def throttled_tree(client):
    level = [dask.delayed(python_loop)(600_000) for _ in range(16)]
    while len(level) > 1:
        level = [
            dask.delayed(python_loop)(400_000, *level[i : i + 4]) for i in range(0, len(level), 4)
        ]
    level[0].compute()


def throttled_downloads(client):
    files = client.map(nap, [0.12] * 18, pure=False)
    client.gather(client.map(python_loop, [900_000] * 18, files))


SLEEPING = by_name(
    butterfly,
    cross_validation,
    nightly_build,
    k_means,
    running_total,
    distinct_keys,
    gram_matrix,
    regional_means,
    word_counts,
    crawl,
    written_in_order,
    regions,
) | {
    "random_21": random_graph(21, 5, 50, 0.06),
    "random_22": random_graph(22, 8, 24, 0.07),
    "random_23": random_graph(23, 3, 90, 0.05),
}
CPU = by_name(log_bag, spectra, key_stretching, medians, relaxation, mixed_kernels)
QUOTA = by_name(throttled_tree, throttled_downloads)
