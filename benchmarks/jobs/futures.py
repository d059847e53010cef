"""Sleeping jobs that their clients, or their own tasks, steer."""

import random
import time

import dask
import numpy as np
from distributed import (
    Semaphore,
    as_completed,
    get_client,
    get_worker,
    rejoin,
    secede,
    wait,
    worker_client,
)

from benchmarks.jobs.parts import by_name, launch, named, nap, task


def independent(client):
    rng = random.Random(1)
    client.gather(client.map(nap, [rng.uniform(0.02, 0.08) for _ in range(150)], pure=False))


def descending(client):
    wait(client.map(nap, [0.4 / (1 + i) + 0.01 for i in range(50)], pure=False))


def compute_loop(client):
    for _ in range(6):
        task("update", 0.03, *[task("gradient", 0.05) for _ in range(16)]).compute()
        time.sleep(0.04)


def trivial(client):
    wait(client.map(abs, range(2500), pure=False))


def refill(client):
    """Keeps 12 tasks in flight, and submits one more as each ends."""
    rng = random.Random(3)
    durations = [rng.uniform(0.03, 0.09) for _ in range(90)]
    running = as_completed([client.submit(nap, durations.pop(), pure=False) for _ in range(12)])
    for future in running:
        future.result()
        if durations:
            running.add(client.submit(nap, durations.pop(), pure=False))


def follow_ups(client):
    rng = random.Random(4)
    firsts = client.map(
        named(nap, "fetch"), [rng.uniform(0.02, 0.1) for _ in range(40)], pure=False
    )
    client.gather([client.submit(named(nap, "parse"), 0.08, f) for f in as_completed(firsts)])


def pairwise(client):
    """Merges whichever two results are there, so each pool builds another tree."""
    done = as_completed(client.map(named(nap, "leaf"), [0.05] * 40, pure=False))
    while done.count() > 1:
        done.add(client.submit(named(nap, "merge"), 0.04, next(done), next(done)))
    next(done).result()


def stages(client):
    """One loop takes each item through three steps."""
    rng, running, left = random.Random(1), as_completed(), {}
    for _ in range(20):
        future = client.submit(named(nap, "get"), rng.uniform(0.02, 0.08), pure=False)
        left[future] = ["parse", "store"]
        running.add(future)
    for future in running:
        if steps := left.pop(future):
            following = client.submit(named(nap, steps[0]), rng.uniform(0.03, 0.06), future)
            left[following] = steps[1:]
            running.add(following)


def slow_consumer(client):
    for future in as_completed(client.map(nap, [0.07] * 64, pure=False)):
        future.result()
        time.sleep(0.012)


def halving(client):
    """A search that keeps the better half of its models in each round, and trains them longer."""
    models, seconds = [None] * 32, 0.04
    while len(models) >= 2:
        models = client.map(named(nap, "train"), [seconds] * len(models), models, pure=False)
        wait(models)
        models, seconds = models[::2], seconds * 1.7


def persisted(client):
    weights = client.scatter(np.ones(1000), hash=False)
    parts = client.persist([task("load", 0.07) for _ in range(24)])
    wait(parts)
    for _ in range(3):
        dask.compute(*[task("score", 0.04, part, weights) for part in parts])


def nested(client):
    client.gather(client.map(launch, [16] * 4, pure=False))


def fibonacci(n):
    time.sleep(0.05)
    if n < 2:
        return n
    client = get_client()
    parts = [client.submit(fibonacci, n - step, pure=False) for step in (1, 2)]
    secede()
    total = sum(client.gather(parts))
    rejoin()
    return total


def recursive(client):
    client.submit(fibonacci, 7, pure=False).result()


def predict_with_model(run):
    loaded = vars(get_worker()).setdefault("models", {})
    if run not in loaded:
        time.sleep(0.4)
        loaded[run] = True
    time.sleep(0.04)


def warm_up(client):
    client.gather(client.map(predict_with_model, [time.time()] * 90, pure=False))


def query(name):
    with Semaphore(max_leases=6, name=name):
        time.sleep(0.08)


def six_connections(client):
    wait(client.map(query, [f"database-{time.time()}"] * 54, pure=False))


def plan_region(towns):
    time.sleep(0.04)
    with worker_client() as client:
        for name in ("survey", "route"):
            client.gather(client.map(named(nap, name), [0.05] * towns, pure=False))


def regions(client):
    client.gather(client.map(plan_region, [4, 6, 8, 12], pure=False))


JOBS = by_name(
    independent,
    descending,
    compute_loop,
    trivial,
    refill,
    follow_ups,
    pairwise,
    stages,
    slow_consumer,
    halving,
    persisted,
    nested,
    recursive,
    warm_up,
    six_connections,
    regions,
)
