"""Jobs written after the replay's model was frozen. Tune nothing to them: add new ones instead."""

import functools
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import xarray as xr
from distributed import as_completed, wait

from benchmarks.jobs.parts import (
    by_name,
    frame,
    named,
    nap,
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


def video(client):
    """Each frame needs the one before it in its scene."""
    scenes = []
    for length in (3, 9, 5, 7, 4, 8, 6, 5, 3, 6):
        encoded = task("keyframe", 0.07)
        for _ in range(length):
            encoded = task("encode", 0.035, encoded, task("decode", 0.015))
        scenes.append(encoded)
    task("mux", 0.08, *scenes).compute()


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


def rounds_of_gossip(client):
    rng = random.Random(31)
    peers = [task("join", 0.03) for _ in range(18)]
    for _ in range(5):
        peers = [task("gossip", 0.03, own, rng.choice(peers)) for own in peers]
    task("tally", 0.02, *peers).compute()


def etl_by_day(client):
    rules = task("rules", 0.08)
    days = [task("clean", 0.04, task("extract", 0.05), rules) for _ in range(28)]
    weeks = [task("week", 0.07, *days[i : i + 7]) for i in range(0, 28, 7)]
    task("publish", 0.1, *weeks).compute()


def pyramid(client):
    """Map tiles: each level is made from the one below, and all are saved."""
    level, saved = [task("tile", 0.025, nbytes=100_000) for _ in range(64)], []
    while len(level) > 1:
        saved += [task("save", 0.012, tile) for tile in level]
        level = [
            task("shrink", 0.03, *level[i : i + 4], nbytes=100_000) for i in range(0, len(level), 4)
        ]
    dask.compute(*level, *saved)


def beam_search(client):
    beam = client.map(named(nap, "seed"), [0.03] * 4, pure=False)
    for _ in range(4):
        grown = client.map(named(nap, "expand"), [0.04] * 16, beam * 4, pure=False)
        client.gather(grown)
        beam = grown[::4]


def ensemble(client):
    rng = random.Random(32)
    members = []
    for _ in range(14):
        state = task("perturb", 0.02)
        for _ in range(4):
            state = task("advance", rng.uniform(0.03, 0.06), state, nbytes=300_000)
        members.append(state)
    dask.compute(task("mean", 0.05, *members), task("spread", 0.06, *members))


def transposed_sum(client):
    x = da.ones((700, 700), chunks=100).map_blocks(slowly, 0.035, dtype=float)
    (x + x.T).map_blocks(slowly, 0.025, dtype=float).sum(axis=0).compute()


def zonal_anomaly(client):
    data = da.ones((120, 40, 40), chunks=(4, 40, 40)).map_blocks(slowly, 0.06, dtype=float)
    array = xr.DataArray(data, dims=("time", "y", "x"))
    anomaly = (array - array.mean("x")).data.map_blocks(slowly, 0.04, dtype=float)
    anomaly.std(axis=0).compute()


def download(folder, number):
    """One in five fails at its first attempt."""
    time.sleep(0.05)
    tried = Path(folder, str(number))
    if number % 5 == 0 and not tried.exists():
        tried.touch()
        raise ConnectionError


def retried_downloads(client):
    with tempfile.TemporaryDirectory() as folder:
        client.gather(client.map(download, [folder] * 50, range(50), retries=1))


def pinned_step(client):
    """Only the first worker can take the second step."""
    first = min(client.nthreads())
    decoded = client.map(named(nap, "decode"), [0.06] * 40, pure=False)
    wait(client.map(named(nap, "infer"), [0.015] * 40, decoded, workers=[first], pure=False))


def scattered_parts(client):
    parts = client.scatter([np.full(20_000, i) for i in range(32)], hash=False)
    sums = client.map(named(nap, "summarise"), [0.085] * 32, parts, pure=False)
    client.submit(named(nap, "combine"), 0.05, *sums).result()


def monthly_totals(client):
    frame(32, 0.09).groupby("k").v.agg(["sum", "count"], split_out=4).compute()


def repartitioned(client):
    table = frame(36, 0.06).repartition(npartitions=12)
    table.map_partitions(slowly, 0.08, meta=table._meta).v.mean().compute()


def unique_visitors(client):
    frame(26, 0.11).k.nunique().compute()


def batched_inserts(client):
    rng = random.Random(41)
    running = client.map(nap, [rng.uniform(0.02, 0.06) for _ in range(72)], pure=False)
    for _ in as_completed(running).batches():
        time.sleep(0.03)


def batched_checks(client):
    rng = random.Random(42)
    running = client.map(nap, [rng.uniform(0.02, 0.06) for _ in range(72)], pure=False)
    for batch in as_completed(running).batches():
        time.sleep(0.006 * len(batch))


def bracket(client):
    tree("match", 0.05, [task("qualify", 0.035) for _ in range(54)], 3).compute()


def layered_sums(client):
    x = da.ones((16, 300, 300), chunks=(2, 150, 100)).map_blocks(slowly, 0.06, dtype=float)
    dask.compute(x.sum(axis=0), x.min(axis=(1, 2)))


def staggered_chains(client):
    ends = []
    for length in range(1, 12):
        link = None
        for _ in range(length):
            link = task("link", 0.045, link)
        ends.append(link)
    dask.compute(*ends)


def large_files_first(client):
    sizes = [0.6, 0.55] + [0.1] * 8 + [0.03] * 50
    dask.compute(*[task("parse", size) for size in sizes])


@functools.lru_cache(maxsize=1)
def dictionary(run):
    time.sleep(0.3)


def translate(run, seconds):
    dictionary(run)
    time.sleep(seconds)


def cached_lookup(client):
    rng = random.Random(62)
    durations = [rng.uniform(0.02, 0.08) for _ in range(60)]
    client.gather(client.map(translate, [time.time()] * 60, durations))


class SlowStore:
    shape, dtype, ndim = (4800,), np.dtype(float), 1

    def __getitem__(self, where):
        return slowly(np.zeros(self.shape)[where], 0.035)


def locked_store(client):
    x = da.from_array(SlowStore(), chunks=100, lock=True, name=False, meta=np.empty(0))
    x.map_blocks(slowly, 0.04, dtype=float).sum().compute()


def commits_each_batch(client):
    for batch in as_completed(client.map(nap, [0.07] * 56, pure=False)).batches():
        time.sleep(0.012 + 0.002 * len(batch))


def two_tenants(client):
    def tenant(widths):
        for width in widths:
            client.compute(
                tree("roll", 0.03, [task("scan", 0.05) for _ in range(width)], 5)
            ).result()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(tenant, [(20, 10), (8, 8, 14)]))


def urgent_first(client):
    routine = client.map(named(nap, "routine"), [0.05] * 50, pure=False)
    for _ in range(3):
        client.gather(client.map(named(nap, "urgent"), [0.06] * 4, priority=10, pure=False))
    wait(routine)


def row_differences(client):
    table = frame(24, 0.08).v.diff()
    table.map_partitions(slowly, 0.05, meta=table._meta).max().compute()


JOBS = by_name(
    large_files_first,
    cached_lookup,
    locked_store,
    commits_each_batch,
    two_tenants,
    urgent_first,
    row_differences,
    monthly_totals,
    repartitioned,
    unique_visitors,
    batched_inserts,
    batched_checks,
    bracket,
    layered_sums,
    staggered_chains,
    butterfly,
    cross_validation,
    nightly_build,
    k_means,
    running_total,
    regional_means,
    word_counts,
    crawl,
    written_in_order,
    rounds_of_gossip,
    etl_by_day,
    pyramid,
    beam_search,
    ensemble,
    transposed_sum,
    zonal_anomaly,
    retried_downloads,
    pinned_step,
    scattered_parts,
    video,
    smoothing,
    rounds_with_checkpoints,
) | {
    "random_21": random_graph(21, 5, 50, 0.06),
    "random_22": random_graph(22, 8, 24, 0.07),
    "random_23": random_graph(23, 3, 90, 0.05),
}
