"""Late jobs whose clients do several things at once."""

import asyncio
import random
import time
from concurrent import futures as standard
from queue import Queue
from threading import Barrier

import dask.array as da
from distributed import as_completed, wait, worker_client

from benchmarks.jobs.parts import by_name, frame, named, nap, slowly, task
from benchmarks.jobs.strands import side_by_side


def monitor_beside_a_report(client):
    def monitor():
        for _ in range(6):
            client.submit(named(nap, "check"), 0.03, pure=False, priority=5).result()
            time.sleep(0.1)

    side_by_side(monitor, lambda: frame(24, 0.1).groupby("k").v.sum().compute())


def solver_beside_an_array(client):
    def solve():
        for _ in range(5):
            task("update", 0.04, *[task("gradient", 0.06) for _ in range(2)]).compute()

    blocks = da.ones((32, 10), chunks=(1, 10)).map_blocks(slowly, 0.07, dtype=float)
    side_by_side(solve, lambda: blocks.sum().compute())


def customers_in_a_pool(client):
    def customer(seed):
        rng = random.Random(seed)
        for _ in range(rng.randint(1, 4)):
            client.gather(client.map(nap, [0.04] * rng.randint(1, 6), pure=False))

    with standard.ThreadPoolExecutor(4) as threads:
        for done in standard.as_completed([threads.submit(customer, n) for n in range(10)]):
            done.result()


def threads_at_a_barrier(client):
    barrier = Barrier(3)

    def member(width):
        for _ in range(4):
            client.gather(client.map(nap, [0.04] * width, pure=False))
            barrier.wait()

    side_by_side(*[lambda width=width: member(width) for width in (2, 5, 11)])


def bounded_hand_over(client):
    batches = Queue(1)

    def load():
        for _ in range(6):
            batches.put(client.gather(client.map(named(nap, "load"), [0.05] * 8, pure=False)))

    def train():
        for _ in range(6):
            client.submit(named(nap, "train"), 0.12, batches.get(), pure=False).result()

    side_by_side(load, train)


def coroutines_in_stages(client):
    async def branch(depth, width):
        for _ in range(depth):
            await client.gather(client.map(nap, [0.04] * width, pure=False))

    async def stages():
        for _ in range(2):
            await client.submit(named(nap, "plan"), 0.03, pure=False)
            await asyncio.gather(branch(5, 1), branch(1, 20), branch(2, 4))

    client.sync(stages)


def folds_as_they_load(client):
    for fold in as_completed(client.map(named(nap, "load"), [0.05] * 6, pure=False)):
        fits = client.map(named(nap, "fit"), [0.04, 0.06, 0.08, 0.1, 0.05, 0.07], pure=False)
        client.gather([fold, *as_completed(fits)])


def slow_results_first(client):
    models = client.map(named(nap, "model"), [0.4] * 3, pure=False)
    tables = client.map(named(nap, "table"), [0.04] * 30, pure=False)
    scores = [client.submit(named(nap, "score"), 0.2, m, pure=False) for m in as_completed(models)]
    list(as_completed(tables))
    wait(scores)


def anneal(steps):
    with worker_client() as client:
        for _ in range(steps):
            client.gather(client.map(named(nap, "move"), [0.03] * 6, pure=False))
            time.sleep(0.04)


def chains_of_unlike_length(client):
    client.gather(client.map(anneal, [2, 3, 6, 3], pure=False))


JOBS = by_name(
    monitor_beside_a_report,
    solver_beside_an_array,
    customers_in_a_pool,
    threads_at_a_barrier,
    bounded_hand_over,
    coroutines_in_stages,
    folds_as_they_load,
    slow_results_first,
    chains_of_unlike_length,
)
