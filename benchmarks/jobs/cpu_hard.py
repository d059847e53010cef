"""CPU jobs that lean on memory, on caches, or on how often the GIL changes hands."""

import heapq
import random
import subprocess
import sys
import tempfile

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import as_completed

from benchmarks.jobs.parts import by_name, frame, python_loop


def shortest_paths(seed):
    rng = random.Random(seed)
    heap = [(rng.random(), i) for i in range(50_000)]
    heapq.heapify(heap)
    return sum(heapq.heappop(heap)[1] for _ in range(len(heap)))


def routes(client):
    list(as_completed(client.map(shortest_paths, range(36), pure=False), with_results=True))


def large_blocks(client):
    x = da.random.default_rng(7).random((24, 6_000_000), chunks=(1, -1))
    (da.sqrt(x) * x + 1).std().compute()


def small_arrays(seed):
    x = np.random.default_rng(seed).random(3000)
    for _ in range(9000):
        x = np.sqrt(x * 0.5 + 0.1)
    return x.sum()


def many_small_arrays(client):
    client.gather(client.map(small_arrays, range(36), pure=False))


def clean_names(seed):
    names = pd.Series(np.random.default_rng(seed).integers(0, 9999, 60_000)).astype(str)
    return names.str.zfill(6).str.replace("00", "-").map(len).sum()


def text_columns(client):
    dask.compute(*[dask.delayed(clean_names)(i) for i in range(48)])


def matrix_product(client):
    x = da.random.default_rng(8).random((4000, 4000), chunks=1000)
    (x @ x.T).sum().compute()


def shuffled_rows(client):
    frame(16, 0, rows=500_000).shuffle("k").groupby("k").v.sum().compute()


def quick_python(client):
    client.gather(client.map(python_loop, [100_000] * 400, pure=False))


def convert(count):
    subprocess.run([sys.executable, "-S", "-c", f"sum(range({count}))"], check=True)


def other_programs(client):
    client.gather(client.map(convert, [2_000_000] * 24, pure=False))


def parquet_round_trip(client):
    with tempfile.TemporaryDirectory() as folder:
        frame(16, 0, rows=400_000).to_parquet(folder)
        dd.read_parquet(folder).groupby("k").v.sum().compute()


def resampled_means(seed):
    rng = np.random.default_rng(seed)
    values = rng.random(20_000)
    return [rng.choice(values, len(values)).mean() for _ in range(300)]


def bootstrap(client):
    db.range(36, npartitions=36).map(resampled_means).flatten().std().compute()


def gzip_size(seed):
    data = np.random.default_rng(seed).integers(0, 32, 1_200_000, np.uint8).tobytes()
    return len(subprocess.run(["gzip", "-c"], input=data, capture_output=True, check=True).stdout)


def shell_tool(client):
    client.gather(client.map(gzip_size, range(24), pure=False))


JOBS = by_name(
    other_programs,
    parquet_round_trip,
    routes,
    large_blocks,
    many_small_arrays,
    text_columns,
    matrix_product,
    shuffled_rows,
    quick_python,
    bootstrap,
    shell_tool,
)
