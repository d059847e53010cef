"""Jobs that really use the CPU."""

import hashlib
import json
import zlib

import dask
import dask.array as da
import dask.bag as db
import numpy as np

from benchmarks.jobs.parts import (
    by_name,
    frame,
    numpy_loop,
    python_loop,
    task,
)


def pure_python(client):
    client.gather(client.map(python_loop, [1_500_000] * 40, pure=False))


def numpy_tasks(client):
    client.gather(client.map(numpy_loop, [100] * 40, pure=False))


def read_then_parse(client):
    parsed = [dask.delayed(python_loop)(800_000, task("read", 0.04)) for _ in range(36)]
    dask.delayed(python_loop)(3_000_000, *parsed).compute()


def array_math(client):
    x = da.random.default_rng(1).random((8000, 8000), chunks=1000)
    (da.sin(x) ** 2 + da.cos(x.T)).sum().compute()


def frame_groupby(client):
    frame(40, 0, rows=1_500_000).groupby("k").v.agg(["mean", "std"]).compute()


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


def short_python(client):
    parts = [dask.delayed(python_loop)(700_000) for _ in range(24)]
    dask.delayed(python_loop)(1_000_000, *parts).compute()


def read_and_count(client):
    dask.compute(*[dask.delayed(python_loop)(500_000, task("read", 0.06)) for _ in range(24)])


JOBS = by_name(
    pure_python,
    numpy_tasks,
    read_then_parse,
    array_math,
    frame_groupby,
    json_bag,
    compress,
    sort_blocks,
    uneven_python,
)
QUOTA = by_name(short_python, read_and_count)
