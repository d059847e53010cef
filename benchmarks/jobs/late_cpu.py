"""CPU jobs written after the replay's model was frozen. Tune nothing to them."""

import csv
import hashlib
import io
import operator
import random
import time
from collections import Counter
from fractions import Fraction

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pandas as pd
from distributed import (
    as_completed,
)

from benchmarks.jobs.parts import (
    by_name,
    nap,
    numpy_loop,
    python_loop,
)


def count_rows(count):
    text = "".join(f"{i},north,{i / 3:.2f}\n" for i in range(20_000))
    return sum(float(row[2]) for _ in range(count) for row in csv.reader(io.StringIO(text)))


def csv_rows(client):
    dask.delayed(sum)([dask.delayed(count_rows)(12) for _ in range(32)]).compute()


def solve(seed):
    matrix = np.random.default_rng(seed).random((1000, 1000))
    return np.linalg.solve(matrix, matrix[:, :400]).sum()


def linear_systems(client):
    client.gather(client.map(solve, range(48), pure=False))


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


def harmonic(count):
    return float(sum(Fraction(1, n) for n in range(1, count)))


def fractions_sum(client):
    for future in as_completed(client.map(harmonic, range(3000, 3200), pure=False)):
        future.result()


def index_words(seed):
    rng = random.Random(seed)
    return Counter(f"w{rng.randrange(400)}" for _ in range(150_000))


def word_index(client):
    db.range(40, npartitions=40).map(index_words).fold(operator.add).compute()


def blur(image):
    for _ in range(12):
        image = (image + np.roll(image, 1, 0) + np.roll(image, 1, 1)) / 3
    return image


def image_filter(client):
    images = da.random.default_rng(9).random((72 * 600, 600), chunks=600)
    images.map_blocks(blur, dtype=float).max().compute()


def checksum(rounds, *inputs):
    block, digest = bytes(250_000), hashlib.sha512()
    for _ in range(rounds):
        digest.update(block)
    return digest.hexdigest()


def checksums(client):
    dask.delayed(sorted)([dask.delayed(checksum)(200) for _ in range(44)]).compute()


def pivot(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers(0, 40, (300_000, 3)), columns=["a", "b", "v"])
    return table.pivot_table("v", "a", "b", ["mean", "max"])


def pivot_tables(client):
    client.gather(client.map(pivot, range(64), pure=False))


def parse_then_solve(client):
    parsed = [dask.delayed(count_rows)(3) for _ in range(40)]
    dask.compute(*[dask.delayed(solve)(dask.delayed(int)(rows)) for rows in parsed])


def throttled_hashes(client):
    client.gather(client.map(checksum, [110] * 30, pure=False))


def throttled_fan_in(client):
    parts = [dask.delayed(count_rows)(4) for _ in range(24)]
    dask.delayed(python_loop)(800_000, *parts).compute()


def throttled_mix(client):
    read = client.map(nap, [0.08] * 20, pure=False)
    client.gather(client.map(numpy_loop, [40] * 20, read))


def merges_as_they_come(client):
    for _ in as_completed(client.map(checksum, [100] * 32, pure=False), with_results=True):
        count_rows(1)


def sorted_chunks(client):
    x = da.random.default_rng(11).random(24 * 1_000_000, chunks=1_000_000)
    da.histogram(x.map_blocks(np.sort, dtype=float), bins=100, range=(0, 1))[0].compute()


def collatz_lengths(first):
    lengths = {}
    for start in range(first, first + 500):
        for _ in range(20):
            number, steps = start, 0
            while number > 1:
                number, steps = 3 * number + 1 if number % 2 else number // 2, steps + 1
        lengths[start] = steps
    return lengths


def longest_orbits(client):
    parts = [dask.delayed(collatz_lengths)(10_000 + 500 * i) for i in range(28)]
    dask.delayed(len)(parts).compute()


def eigenvalues(seed):
    return np.linalg.eigvalsh(np.random.default_rng(seed).random((700, 700))).max()


def spectral_radii(client):
    client.gather(client.map(eigenvalues, range(48), pure=False))


def hash_then_count(client):
    hashes = client.map(checksum, [80] * 28, pure=False)
    client.gather(client.map(python_loop, [500_000] * 28, hashes, pure=False))


JOBS = by_name(
    longest_orbits,
    spectral_radii,
    hash_then_count,
    merges_as_they_come,
    sorted_chunks,
    csv_rows,
    linear_systems,
    half_idle,
    python_pipeline,
    fractions_sum,
    word_index,
    image_filter,
    checksums,
    pivot_tables,
    parse_then_solve,
)
QUOTA = by_name(throttled_hashes, throttled_fan_in, throttled_mix)
