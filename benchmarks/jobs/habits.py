"""Sleeping jobs written the ways that people write them, good and bad."""

import random
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.bag as db
import xarray as xr
from distributed import Lock, wait

from benchmarks.jobs.parts import by_name, frame, named, nap, slowly, task


def shared_argument(client):
    """Every task carries the same long list in the graph."""
    table = list(range(20_000))
    client.gather(client.map(nap, [0.05] * 48, [tuple(table)] * 48, pure=False))


def scattered_list(client):
    (table,) = client.scatter([list(range(3000))], hash=False)
    client.gather(client.map(nap, [0.04] * 72, [table] * 72, pure=False))


def scattered_objects(client):
    parts = client.scatter([set(range(i, i + 1500)) for i in range(16)], hash=False)
    client.gather(client.map(nap, [0.06] * 48, parts * 3, (parts[5:] + parts[:5]) * 3, pure=False))


def download_all(count):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(time.sleep, [0.03] * count))


def threads_in_tasks(client):
    client.gather(client.map(download_all, [8] * 48, pure=False))


def compute_inside(count):
    dask.compute(*[task("inner", 0.05) for _ in range(count)])


def nested_compute(client):
    dask.compute(*[dask.delayed(compute_inside, pure=False)(8) for _ in range(6)])


connections = threading.local()


def query_with_connection(run):
    if getattr(connections, "run", None) != run:
        time.sleep(0.25)
        connections.run = run
    time.sleep(0.04)


def connection_per_thread(client):
    client.gather(client.map(query_with_connection, [time.time()] * 72, pure=False))


def append_to(name):
    time.sleep(0.04)
    with Lock(name):
        time.sleep(0.02)


def three_files(client):
    run = time.time()
    client.gather(client.map(append_to, [f"{run}-{i % 3}" for i in range(48)], pure=False))


def stored_array(client):
    with tempfile.TemporaryDirectory() as folder:
        x = da.ones((4800, 50), chunks=(100, 50)).map_blocks(slowly, 0.06, dtype=float)
        da.to_npy_stack(folder, x)


def written_csv(client):
    with tempfile.TemporaryDirectory() as folder:
        frame(24, 0.1).to_csv(f"{folder}/all.csv", single_file=True)


def peeks_first(client):
    table = frame(24, 0.05)
    table.head()
    len(table)
    table.v.mean().compute()


def rolling_mean(client):
    data = da.ones((240, 30), chunks=(10, 30)).map_blocks(slowly, 0.1, dtype=float)
    xr.DataArray(data, dims=("time", "x")).rolling(time=5).mean().max().compute()


def window_of_chunks(client):
    """Submits in chunks, so as not to flood the scheduler."""
    rng = random.Random(81)
    for _ in range(5):
        wait(client.map(nap, [rng.uniform(0.02, 0.08) for _ in range(12)], pure=False))


def batched_map(client):
    client.gather(client.map(nap, [0.03] * 100, batch_size=10, pure=False))


def pinned_to_all(client):
    """Deals the tasks out itself, over whichever workers there are."""
    workers = list(client.nthreads())
    dealt = [workers[i % len(workers)] for i in range(48)]
    wait([client.submit(nap, 0.06, workers=[worker], pure=False) for worker in dealt])


def prioritised_stages(client):
    with dask.annotate(priority=5):
        slow = [task("slow", 0.3) for _ in range(3)]
    dask.compute(*[task("quick", 0.03) for _ in range(70)], *slow, optimize_graph=False)


def bag_topk(client):
    rows = db.range(12_000, npartitions=24).map_partitions(slowly, 0.1)
    rows.map(lambda n: n % 900).frequencies().topk(5, key=1).compute()


def results_as_arguments(client):
    """Fetches each result, only to send it back in the next call."""
    made = client.gather(client.map(named(nap, "make"), [0.04] * 32, nbytes=400_000, pure=False))
    client.gather(client.map(named(nap, "use"), [0.04] * 32, made, pure=False))


JOBS = by_name(
    shared_argument,
    scattered_list,
    scattered_objects,
    threads_in_tasks,
    nested_compute,
    connection_per_thread,
    three_files,
    stored_array,
    written_csv,
    peeks_first,
    rolling_mean,
    window_of_chunks,
    batched_map,
    pinned_to_all,
    prioritised_stages,
    bag_topk,
    results_as_arguments,
)
