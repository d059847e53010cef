"""Sleeping jobs that cache, cancel, or handle results beside the thread that submits."""

import functools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import dask
import dask.array as da
from distributed import WorkerPlugin, as_completed, wait

from benchmarks.jobs.parts import by_name, named, nap, slowly, task, tree


@functools.lru_cache(maxsize=8)
def model_for(run, language):
    time.sleep(0.2)


def transcribe(language, run):
    model_for(run, language)
    nap(0.04)


def three_models(client):
    languages = [random.Random(i).randrange(3) for i in range(72)]
    client.gather(client.map(transcribe, languages, run=time.time(), pure=False))


def models_in_order(client):
    client.gather(client.map(transcribe, sorted([0, 1, 2] * 24), run=time.time(), pure=False))


async def grant(dask_worker):
    await dask_worker.set_resources(MEMORY=4, DISK=1)


def two_needs(client):
    client.run(grant)
    both = client.map(
        named(nap, "both"), [0.05] * 32, resources={"MEMORY": 2, "DISK": 1}, pure=False
    )
    disk = client.map(named(nap, "disk"), [0.04] * 24, resources={"DISK": 1}, pure=False)
    memory = client.map(named(nap, "mem"), [0.04] * 32, resources={"MEMORY": 2}, pure=False)
    wait(both + disk + memory)


def hedged_requests(client):
    rng = random.Random(5)
    for _ in range(8):
        copies = client.map(nap, [rng.uniform(0.05, 0.3) for _ in range(4)], pure=False)
        wait(copies, return_when="FIRST_COMPLETED")
        client.cancel(copies)


def async_refill(client):
    async def crawl():
        running, left = as_completed(client.map(nap, [0.05] * 16, pure=False), loop=client.loop), 64
        async for _ in running:
            if left:
                left -= 1
                running.add(client.submit(nap, 0.05, pure=False))

    client.sync(crawl)


def triangular_solve(client):
    a = (da.eye(60, chunks=12) + 0.001).map_blocks(slowly, 0.1, dtype=float)
    da.linalg.solve(a, da.ones(60, chunks=12)).compute()


class Connect(WorkerPlugin):
    def setup(self, worker):
        time.sleep(0.3)


def plugin_midway(client):
    futures = client.map(nap, [0.05] * 64, pure=False)
    client.register_plugin(Connect(), name="connect")
    wait(futures)
    client.unregister_worker_plugin("connect")


def offloaded(client):
    with dask.annotate(executor="offload"):
        wait(client.map(nap, [0.05] * 64, pure=False))


def computes_in_threads(client):
    def report(count):
        for _ in range(2):
            tree("sum", 0.02, [task("read", 0.05) for _ in range(count)], 4).compute()
            time.sleep(0.1)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(report, (4, 8, 16)))


def writer_thread(client):
    futures = client.map(nap, [0.05] * 64, pure=False)
    writer = threading.Thread(target=lambda: [nap(0.008) for _ in as_completed(futures)])
    writer.start()
    writer.join()
    client.submit(named(nap, "index"), 0.1, pure=False).result()


def fails_fast(client):
    def check(index):
        nap(0.05)
        if index == 60:
            raise ValueError(index)

    try:
        client.gather(client.map(check, range(200), pure=False))
    except ValueError:
        client.submit(nap, 0.05, pure=False, priority=9).result()


def saving_callbacks(client):
    saved = threading.Semaphore(0)
    futures = client.map(nap, [0.05] * 64, pure=False)
    for future in futures:
        future.add_done_callback(lambda _: saved.release(nap(0.01)))
    for _ in futures:
        saved.acquire()


def search_then_train(client):
    rng = random.Random(3)
    trials = client.map(named(nap, "trial"), [rng.uniform(0.2, 0.5) for _ in range(12)], pure=False)
    list(islice(as_completed(trials), 5))
    client.cancel(trials)
    wait(client.map(named(nap, "train"), [0.05] * 24, pure=False))


JOBS = by_name(
    saving_callbacks,
    search_then_train,
    three_models,
    models_in_order,
    two_needs,
    hedged_requests,
    async_refill,
    triangular_solve,
    plugin_midway,
    offloaded,
    computes_in_threads,
    writer_thread,
    fails_fast,
)
