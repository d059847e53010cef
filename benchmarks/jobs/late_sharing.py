"""Jobs with locks, actors and parents, written after the model was frozen. Tune nothing to them."""

import fcntl
import random
import tempfile
import threading
import time

import dask
import dask.array as da
import dask.bag as db
from distributed import get_client, get_worker, rejoin, secede, wait, worker_client

from benchmarks.jobs.parts import by_name, frame, named, nap, slowly, task, tree

DECODER_LOCK = threading.RLock()
LICENCES = threading.Semaphore(3)


def decode(block):
    DECODER_LOCK.acquire()
    try:
        return slowly(block, 0.04)
    finally:
        DECODER_LOCK.release()


def legacy_decoder(client):
    x = da.ones((64, 50), chunks=(1, 50)).map_blocks(decode, dtype=float)
    x.map_blocks(slowly, 0.02, dtype=float).sum().compute()


def solve(seed):
    with LICENCES:
        nap(random.Random(seed).uniform(0.03, 0.09))
    return nap(0.01)


def licensed_solver(client):
    db.range(64, npartitions=64).map(solve).sum().compute()


def infer(seconds, *inputs):
    with get_worker().device_lock:
        return nap(seconds)


def device_on_each_worker(client):
    client.run(lambda dask_worker: setattr(dask_worker, "device_lock", threading.Lock()))
    scores = [dask.delayed(infer, pure=False)(0.03, task("load", 0.03)) for _ in range(60)]
    tree("merge", 0.01, scores, 8).compute()


def checkpoint(seed, path):
    for _ in range(2):
        nap(random.Random(seed).uniform(0.02, 0.04))
        with open(path, "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            nap(0.005)
            fcntl.flock(file, fcntl.LOCK_UN)


def checkpoints_twice(client):
    with tempfile.NamedTemporaryFile() as file:
        client.gather(client.map(checkpoint, range(60), path=file.name, pure=False))


def embed(part):
    with LICENCES:
        return slowly(part, 0.05)


def embedded_partitions(client):
    table = frame(48, 0.02)
    table.map_partitions(embed, meta=table._meta).v.max().compute()


class Index:
    def look_up(self):
        return nap(0.008)


def enrich(_, index):
    for _ in range(2):
        nap(0.025)
        index.look_up().result()


def shared_index(client):
    index = client.submit(Index, actor=True, pure=False).result()
    wait(client.map(enrich, range(56), index=index, pure=False))


def remote_query(seed):
    nap(0.02)
    secede()
    nap(random.Random(seed).uniform(0.1, 0.6))
    rejoin()
    return nap(0.02)


def slow_queries(client):
    rows = [dask.delayed(remote_query, pure=False)(seed) for seed in range(48)]
    dask.compute(*[task("store", 0.03, row) for row in rows])


def sweep_region(count):
    nap(0.05)
    with worker_client() as client:
        parts = client.map(named(nap, "cell"), [0.05] * count, pure=False)
        nap(0.15)
        return client.submit(named(nap, "total"), 0.04, parts, pure=False).result()


def regions_with_totals(client):
    client.gather(client.map(sweep_region, [8, 12, 16, 24], pure=False))


def tune():
    client = get_client()
    secede()
    for count in (24, 12, 6, 3):
        wait(client.map(named(nap, "trial"), [1.0 / count] * count, pure=False))
        nap(0.03)
    rejoin()


def tuner_in_a_task(client):
    client.submit(tune, pure=False).result()


def summarise(rows):
    with worker_client():
        x = da.ones((rows, 20), chunks=(1, 20)).map_blocks(slowly, 0.05, dtype=float)
        return (x + random.random()).sum().compute()


def arrays_in_tasks(client):
    client.gather(client.map(summarise, [18, 22, 26], pure=False))


def one_by_one():
    with worker_client() as client:
        parts = []
        for _ in range(48):
            nap(0.012)
            parts.append(client.submit(nap, 0.07, pure=False))
        return [part.result() for part in parts]


def lists_as_it_goes(client):
    client.submit(one_by_one, pure=False).result()


def own_lock(_):
    with threading.Lock():
        return nap(0.05)


def private_locks(client):
    client.gather(client.map(own_lock, range(80), pure=False))


def lock_own_file(index, folder):
    with open(f"{folder}/{index}", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return nap(0.05)


def a_file_each(client):
    with tempfile.TemporaryDirectory() as folder:
        client.gather(client.map(lock_own_file, range(80), folder=folder, pure=False))


def count_call(seconds):
    with DECODER_LOCK:
        started = time.time()
    return nap(seconds), started


def brief_lock(client):
    client.gather(client.map(count_call, [0.05] * 80, pure=False))


JOBS = by_name(
    legacy_decoder,
    licensed_solver,
    device_on_each_worker,
    checkpoints_twice,
    embedded_partitions,
    shared_index,
    slow_queries,
    regions_with_totals,
    tuner_in_a_task,
    arrays_in_tasks,
    lists_as_it_goes,
    private_locks,
    a_file_each,
    brief_lock,
)
