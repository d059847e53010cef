"""Jobs that stream results or stop early, written after the model was frozen. Tune nothing here."""

import random
import time
from itertools import islice

import dask
from distributed import as_completed, wait

from benchmarks.jobs.parts import by_name, named, nap, task


def holds_a_match(index):
    return nap(0.04) and index == 70


def first_match(client):
    files = client.map(holds_a_match, range(300), pure=False)
    next(found for _, found in as_completed(files, with_results=True) if found)
    client.cancel(files)
    client.submit(named(nap, "extract"), 0.1, pure=False).result()


def quorum_reads(client):
    rng = random.Random(81)
    for _ in range(8):
        replies = [client.submit(nap, rng.uniform(0.04, 0.12), pure=False) for _ in range(7)]
        list(islice(as_completed(replies), 4))
        client.cancel(replies)


def time_budget(client):
    trials = client.map(named(nap, "trial"), [0.09] * 500, pure=False)
    time.sleep(0.7)
    client.cancel(trials)
    wait(client.map(named(nap, "refit"), [0.1] * 16, pure=False))


def drops_its_futures(client):
    rng = random.Random(82)

    def enough():
        draws = client.map(nap, [rng.uniform(0.02, 0.08) for _ in range(90)], pure=False)
        wait(draws[:24])

    for _ in range(3):
        enough()


def trials_on_shared_data(client):
    rng = random.Random(83)
    data = client.submit(named(nap, "load"), 0.2, nbytes=500_000, pure=False)
    lengths = [rng.uniform(0.05, 0.15) for _ in range(120)]
    trials = client.map(named(nap, "trial"), lengths, [data] * 120, pure=False)
    list(islice(as_completed(trials), 36))
    client.cancel(trials)


def pipelines_until_enough(client):
    chains = [task("score", 0.03, task("fit", 0.06)) for _ in range(100)]
    scores = client.compute(chains)
    list(islice(as_completed(scores), 40))
    client.cancel(scores)
    client.compute(task("report", 0.05)).result()


def streams_into_a_file(client):
    parts = client.map(nap, [0.03] * 140, nbytes=20_000, pure=False)
    for _ in as_completed(parts, with_results=True):
        time.sleep(0.002)


def streams_large_results(client):
    for _ in as_completed(
        client.map(nap, [0.08] * 48, nbytes=1_000_000, pure=False), with_results=True
    ):
        pass


def asks_and_tells(client):
    rng = random.Random(84)
    asked = (client.submit(nap, rng.uniform(0.03, 0.07), pure=False) for _ in range(90))
    running = as_completed(islice(asked, 24), with_results=True)
    for _ in running:
        running.update(list(islice(asked, 1)))


def streams_delayed(client):
    pairs = [task("merge", 0.02, task("left", 0.03), task("right", 0.03)) for _ in range(48)]
    for _ in as_completed(client.compute(pairs), with_results=True).batches():
        time.sleep(0.004)
    dask.compute(task("close", 0.05))


JOBS = by_name(
    first_match,
    quorum_reads,
    time_budget,
    drops_its_futures,
    trials_on_shared_data,
    pipelines_until_enough,
    streams_into_a_file,
    streams_large_results,
    asks_and_tells,
    streams_delayed,
)
