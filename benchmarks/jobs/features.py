"""Sleeping jobs that use Dask's less usual features, or its scheduler at full stretch."""

import random
import time
from itertools import islice

import dask
import dask.array as da
import dask.bag as db
import numpy as np
from distributed import Variable, as_completed, get_worker, wait

from benchmarks.jobs.parts import by_name, frame, named, nap, slowly, task


def early_stop(client):
    """Takes the first 40 trials to end, and cancels the rest."""
    rng = random.Random(71)
    trials = client.map(nap, [rng.uniform(0.04, 0.12) for _ in range(160)], pure=False)
    list(islice(as_completed(trials), 40))
    client.cancel(trials)


async def grant_a_gpu(dask_worker):
    await dask_worker.set_resources(GPU=1)


def one_gpu_each(client):
    client.run(grant_a_gpu)
    loaded = client.map(named(nap, "load"), [0.03] * 40, pure=False)
    wait(client.map(named(nap, "infer"), [0.05] * 40, loaded, resources={"GPU": 1}))


class Tally:
    total = 0

    def add(self, amount):
        time.sleep(0.004)
        self.total += amount


def report_to_actor(tally):
    time.sleep(0.05)
    tally.add(1).result()


def actor_calls(client):
    tally = client.submit(Tally, actor=True).result()
    client.gather(client.map(report_to_actor, [tally] * 48, pure=False))


def read_setting(setting):
    time.sleep(0.03)
    setting.get()
    time.sleep(0.03)


def shared_variable(client):
    setting = Variable(client=client)
    setting.set(1)
    client.gather(client.map(read_setting, [setting] * 48, pure=False))


def replicated(client):
    table = client.submit(nap, 0.05, nbytes=5_000_000, pure=False)
    client.replicate([table])
    client.gather(client.map(named(nap, "look"), [0.06] * 40, [table] * 40, pure=False))


def trivial_chain(client):
    link = None
    for _ in range(150):
        link = task("link", 0, link)
    link.compute()


def tiny_chunks(client):
    x = da.ones((400, 400), chunks=20)
    (x + x.T).mean(axis=0).compute()


def many_partitions(client):
    frame(300, 0.004, rows=50).groupby("k").v.sum().compute()


def log_progress(number):
    for _ in range(5):
        time.sleep(0.012)
        get_worker().log_event("progress", number)


def chatty_tasks(client):
    client.gather(client.map(log_progress, range(48), pure=False))


def persisted_bag(client):
    rows = db.range(9600, npartitions=24).map_partitions(slowly, 0.05).map(str).persist()
    wait(rows)
    rows.map_partitions(slowly, 0.05).repartition(npartitions=6).count().compute()


def scatters_each_round(client):
    for turn in range(5):
        weights = client.scatter(np.full(500_000, turn), hash=False)
        client.gather(client.map(named(nap, "gradient"), [0.04] * 16, [weights] * 16, pure=False))


def waits_with_a_timeout(client):
    running = client.map(nap, [0.06] * 50, pure=False)
    while any(future.status == "pending" for future in running):
        try:
            wait(running, timeout=0.3)
        except TimeoutError:
            continue


def fragile(number):
    time.sleep(0.05)
    return 1 / (number % 4)


def skips_failures(client):
    parts = client.map(fragile, range(48), pure=False)
    client.gather(client.map(named(nap, "use"), [0.03] * 48, parts), errors="skip")


def shared_subgraph(client):
    parts = [task("read", 0.04) for _ in range(20)]
    first = client.compute([task("left", 0.04, part) for part in parts])
    second = client.compute([task("right", 0.04, part) for part in parts])
    client.gather([first, second])
    dask.compute(*[task("again", 0.01, part) for part in parts])


JOBS = by_name(
    early_stop,
    one_gpu_each,
    actor_calls,
    shared_variable,
    replicated,
    trivial_chain,
    tiny_chunks,
    many_partitions,
    chatty_tasks,
    persisted_bag,
    scatters_each_round,
    waits_with_a_timeout,
    skips_failures,
    shared_subgraph,
)
