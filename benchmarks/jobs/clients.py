"""Jobs that lean on their client: it works while tasks run, or waits in a way of its own."""

import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from distributed import Event, Queue, as_completed, fire_and_forget, wait

from benchmarks.jobs.parts import by_name, named, nap, numpy_loop, python_loop


def python_consumer(client):
    rng = random.Random(51)
    for future in as_completed(client.map(nap, [rng.uniform(0.04, 0.08) for _ in range(60)])):
        future.result()
        python_loop(150_000)


def numpy_consumer(client):
    for _ in as_completed(client.map(nap, [0.06] * 60, pure=False), with_results=True):
        numpy_loop(10)


def streams_results(client):
    list(as_completed(client.map(nap, [0.02] * 200, pure=False), with_results=True))


def works_meanwhile(client):
    running = client.map(nap, [0.03] * 120, pure=False)
    python_loop(6_000_000)
    client.gather(running)


def prepares_each(client):
    running = []
    for _ in range(50):
        python_loop(100_000)
        running.append(client.submit(named(nap, "score"), 0.07, pure=False))
    client.gather(running)


def builds_the_next_request(client):
    running = []
    for _ in range(3):
        running += client.map(named(nap, "simulate"), [0.06] * 20, pure=False)
        python_loop(1_500_000)
    wait(running)


def request_threads(client):
    def session(_):
        for _ in range(6):
            client.submit(named(nap, "query"), 0.05, pure=False).result()
            time.sleep(0.02)

    with ThreadPoolExecutor(10) as threads:
        list(threads.map(session, range(10)))


def awaited_sessions(client):
    async def session(length):
        state = None
        for _ in range(length):
            state = await client.submit(named(nap, "turn"), 0.05, state, pure=False)

    async def sessions():
        await asyncio.gather(*map(session, [3, 7] * 6))

    client.sync(sessions)


def through_an_executor(client):
    with client.get_executor(pure=False) as executor:
        for seconds in (0.05, 0.03):
            list(executor.map(nap, [seconds] * 36))


def polls(client):
    for _ in range(2):
        running = client.map(nap, [0.06] * 24, pure=False)
        while not all(future.done() for future in running):
            time.sleep(0.05)


def report_to(queue):
    time.sleep(0.06)
    queue.put(1)


def reads_a_queue(client):
    queue = Queue(client=client)
    fire_and_forget(client.map(report_to, [queue] * 48, pure=False))
    for _ in range(48):
        queue.get()


def announce(event, seconds):
    time.sleep(seconds)
    Event(event).set()


def waits_for_events(client):
    rng, run = random.Random(61), time.time()
    for turn in range(2):
        names = [f"{run}-{turn}-{i}" for i in range(22)]
        running = client.map(announce, names, [rng.uniform(0.04, 0.1) for _ in names])
        for name in names:
            Event(name, client=client).wait()
        del running


def first_completed(client):
    running, left = set(client.map(nap, [0.05] * 16, pure=False)), 44
    while running:
        done, running = wait(running, return_when="FIRST_COMPLETED")
        more = min(len(done), left)
        running |= {client.submit(nap, 0.05, pure=False) for _ in range(more)}
        left -= more


def broadcasts(client):
    table = client.scatter(np.ones(5_000_000), broadcast=True, hash=False)
    client.gather(client.map(nap, [0.06] * 48, [table] * 48, pure=False))


def sends_arrays(client):
    client.gather([client.submit(nap, 0.06, np.full(60_000, i), pure=False) for i in range(48)])


def parses_results(client):
    for future in as_completed(client.map(python_loop, [600_000] * 30, pure=False)):
        future.result()
        python_loop(300_000)


def plots_meanwhile(client):
    running = client.map(numpy_loop, [50] * 24, pure=False)
    numpy_loop(700)
    client.gather(running)


def fetches_each(client):
    for future in client.map(python_loop, [60_000] * 200, pure=False):
        future.result()


def arriving_files(client):
    futures = []
    for _ in range(8):
        time.sleep(0.08)
        parts = client.map(named(nap, "parse"), [0.06] * 6, pure=False)
        futures.append(client.submit(named(nap, "load"), 0.03, parts, pure=False))
    wait(futures)


def loops_within_a_loop(client):
    for found in as_completed(client.map(named(nap, "list"), [0.03] * 12, pure=False)):
        list(as_completed(client.map(named(nap, "get"), [0.06] * 3, [found] * 3, pure=False)))


def rounds_before_a_backlog(client):
    backlog = client.map(named(nap, "archive"), [0.04] * 48, pure=False, priority=-1)
    for _ in range(8):
        list(as_completed(client.map(named(nap, "trial"), [0.07] * 3, pure=False)))
    list(as_completed(backlog))


JOBS = by_name(
    python_consumer,
    numpy_consumer,
    streams_results,
    works_meanwhile,
    prepares_each,
    builds_the_next_request,
    request_threads,
    awaited_sessions,
    through_an_executor,
    polls,
    reads_a_queue,
    waits_for_events,
    first_completed,
    broadcasts,
    sends_arrays,
    arriving_files,
)
CPU = by_name(parses_results, plots_meanwhile, fetches_each)
LOOPS = by_name(loops_within_a_loop, rounds_before_a_backlog)
