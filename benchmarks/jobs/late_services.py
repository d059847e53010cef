"""Jobs with caches and callbacks, written after the model was frozen. Tune nothing to them."""

import functools
import queue
import random
import threading
import time

import dask
import dask.array as da
import dask.bag as db
from distributed import as_completed, wait

from benchmarks.jobs.parts import by_name, frame, named, nap, slowly, task, tree


@functools.cache
def open_tile(run, tile):
    time.sleep(0.15)


def sample_tile(point, run):
    open_tile(run, point // 16)
    return nap(0.035)


def points_on_tiles(client):
    db.range(64, npartitions=64).map(sample_tile, time.time()).sum().compute()


def chunk_by_chunk(client):
    finished = queue.Queue()
    futures = client.map(nap, [0.06] * 12, pure=False)
    for future in futures:
        future.add_done_callback(finished.put)
    for turn in range(60):
        finished.get()
        if turn < 48:
            futures.append(client.submit(nap, 0.06, pure=False))
            futures[-1].add_done_callback(finished.put)


def uploads_in_the_background(client):
    def upload(futures):
        for future in futures:
            nap(0.012 * future.result())

    for _ in range(2):
        futures = client.map(nap, [0.055] * 30, pure=False)
        uploader = threading.Thread(target=upload, args=(futures,))
        uploader.start()
        uploader.join()


def logs_progress(client):
    rng, lines = random.Random(81), []
    for count in (40, 24):
        futures = client.map(nap, [rng.uniform(0.02, 0.09) for _ in range(count)], pure=False)
        for future in futures:
            future.add_done_callback(lines.append)
        client.gather(futures)
        time.sleep(0.1)


def trims_between_steps(client):
    x = da.ones((24, 100), chunks=(1, 100))
    for _ in range(3):
        x = x.map_blocks(slowly, 0.045, dtype=float).persist()
        client.run(time.sleep, 0.05)
        wait(x)


def one_stream_each(client):
    loaded = client.map(named(nap, "load"), [0.04] * 48, pure=False)
    with dask.annotate(executor="offload"):
        scored = client.map(named(nap, "score"), [0.03] * 48, loaded)
    list(as_completed(scored))


def expanding_mean(client):
    values = frame(40, 0.08).v
    (values.cumsum() / values.notnull().cumsum()).max().compute()


def yearly_reports(client):
    years = [tree("add", 0.02, [task("month", 0.05) for _ in range(12)], 3) for _ in range(4)]
    for _ in as_completed(client.compute([task("render", 0.1, year) for year in years])):
        time.sleep(0.05)


JOBS = by_name(
    points_on_tiles,
    chunk_by_chunk,
    uploads_in_the_background,
    logs_progress,
    trims_between_steps,
    one_stream_each,
    expanding_mean,
    yearly_reports,
)
