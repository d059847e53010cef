"""Jobs that really use the CPU."""

import bz2
import difflib
import hashlib
import json
import random
import re
import time
import zlib

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pandas as pd
from distributed import as_completed

from benchmarks.jobs.parts import (
    by_name,
    frame,
    nap,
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


def monte_carlo(client):
    x = da.random.default_rng(6).standard_normal((40, 4_000_000), chunks=(1, -1))
    da.exp(x / 10).mean().compute()


def throttled_numpy(client):
    client.gather(client.map(numpy_loop, [50] * 30, pure=False))


def throttled_rounds(client):
    for _ in range(3):
        client.gather(client.map(python_loop, [450_000] * 12, pure=False))
        time.sleep(0.1)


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
    log_bag,
    spectra,
    key_stretching,
    medians,
    relaxation,
    mixed_kernels,
    near_duplicates,
    archives,
    monte_carlo,
)
QUOTA = by_name(
    short_python,
    read_and_count,
    throttled_tree,
    throttled_downloads,
    throttled_numpy,
    throttled_rounds,
)
