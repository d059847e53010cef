"""Clients whose threads or coroutines each send graphs, and wait for their own results."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from io import StringIO
from queue import SimpleQueue
from threading import Lock, Thread

from distributed import progress

from benchmarks.jobs.parts import by_name, named, nap, task, tree


def side_by_side(*works):
    threads = [Thread(target=work) for work in works]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def dialogue_beside_a_batch(client):
    def dialogue():
        for _ in range(12):
            client.submit(named(nap, "answer"), 0.06, pure=False, priority=1).result()

    side_by_side(dialogue, lambda: client.gather(client.map(nap, [0.05] * 64, pure=False)))


def unlike_tenants(client):
    def tenant(rounds, width, pause_s):
        for _ in range(rounds):
            client.gather(client.map(nap, [0.04] * width, pure=False))
            time.sleep(pause_s)

    side_by_side(lambda: tenant(8, 1, 0.08), lambda: tenant(2, 24, 0), lambda: tenant(4, 6, 0.03))


def queue_of_reports(client):
    def report(count):
        task("plan", 0.05).compute()
        tree("sum", 0.02, [task("read", 0.04) for _ in range(count)], 8).compute()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(report, (24, 2, 3, 2, 16, 2, 3, 2, 2)))


def coroutines_of_two_kinds(client):
    async def dialogue():
        for _ in range(10):
            await client.submit(named(nap, "answer"), 0.05, pure=False, priority=1)
            await asyncio.sleep(0.03)

    async def batches():
        for _ in range(2):
            await client.gather(client.map(nap, [0.05] * 30, pure=False))

    async def both():
        await asyncio.gather(dialogue(), batches())

    client.sync(both)


def handed_over(client):
    """The second thread's pauses are waits for the first."""
    made = SimpleQueue()

    def produce():
        for _ in range(8):
            made.put(client.gather(client.map(nap, [0.05] * 8, pure=False)))

    def consume():
        for _ in range(8):
            client.submit(named(nap, "store"), 0.02, made.get(), pure=False, priority=1).result()

    side_by_side(produce, consume)


def one_at_a_time(client):
    gate = Lock()

    def tenant():
        for _ in range(3):
            with gate:
                client.gather(client.map(nap, [0.05] * 8, pure=False))
            time.sleep(0.002)

    side_by_side(tenant, tenant, tenant)


def loop_beside_a_progress_bar(client):
    batch = client.map(nap, [0.05] * 64, pure=False)
    for _ in range(10):
        client.submit(named(nap, "answer"), 0.06, pure=False, priority=1).result()
    with redirect_stdout(StringIO()):
        progress(batch)


def executor_beside_a_backlog(client):
    backlog = client.map(nap, [0.05] * 60, pure=False, priority=-1)
    with client.get_executor(pure=False) as executor:
        for _ in range(10):
            executor.submit(named(nap, "answer"), 0.06).result()
    client.gather(backlog)


JOBS = by_name(
    loop_beside_a_progress_bar,
    executor_beside_a_backlog,
    dialogue_beside_a_batch,
    unlike_tenants,
    queue_of_reports,
    coroutines_of_two_kinds,
    handed_over,
    one_at_a_time,
)
