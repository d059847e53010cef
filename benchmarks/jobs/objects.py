"""Jobs whose results cost more to send than Dask's figure for their size suggests."""

import random
from collections import Counter
from dataclasses import dataclass
from typing import Any

import dask
import dask.bag as db
import numpy as np
from distributed import wait

from benchmarks.jobs.parts import by_name, named, nap, python_loop, slowly, task, tree


@dataclass
class Model:
    """Dask takes an instance for 48 bytes, whatever it holds."""

    content: Any


def records(count):
    return [{"id": i, "name": f"meter {i}"} for i in range(count)]


def matched(left, right):
    return sum(a["name"] == b["name"] for a, b in zip(left, right, strict=True))


def python_objects(client):
    parts = [dask.delayed(records, pure=False)(40_000) for _ in range(24)]
    dask.compute(*[dask.delayed(matched)(parts[i], parts[i - 5]) for i in range(24)])


def vocabulary(seed):
    rng = random.Random(seed)
    return dict(Counter(f"w{rng.randrange(3000)}" for _ in range(150_000)))


def merged(*parts):
    return dict(sum(map(Counter, parts), Counter()))


def merged_dicts(client):
    level = [dask.delayed(vocabulary)(seed) for seed in range(27)]
    while len(level) > 1:
        level = [dask.delayed(merged)(*level[i : i + 3]) for i in range(0, len(level), 3)]
    level[0].compute()


def rows_of(count):
    python_loop(600_000)
    return list(range(count))


def gathered_lists(client):
    client.gather(client.map(rows_of, [2500] * 24, pure=False))


def grow_forest(seconds):
    nap(seconds)
    return Model(records(20_000))


def opaque_models(client):
    models = [dask.delayed(grow_forest, pure=False)(0.07) for _ in range(24)]
    dask.compute(*[task("compare", 0.06, models[i], models[i - 7]) for i in range(24)])


def fit_weights(seconds):
    return Model(np.ones(nap(seconds) * 1_500_000))


def wrapped_arrays(client):
    models = [dask.delayed(fit_weights, pure=False)(0.07) for _ in range(24)]
    dask.compute(*[task("blend", 0.06, models[i], models[i - 7]) for i in range(24)])


def bag_rows(client):
    db.range(24_000, npartitions=24).map_partitions(slowly, 0.1).map(str).compute()


def bag_distinct(client):
    visits = db.range(3200, npartitions=32).map_partitions(slowly, 0.09)
    visits.map(lambda visit: visit % 97).distinct().count().compute()


def bag_product(client):
    left = db.range(40, npartitions=8).map_partitions(slowly, 0.08)
    pairs = left.product(db.range(20, npartitions=5)).map_partitions(list)
    pairs.map_partitions(slowly, 0.06).count().compute()


def broadcast_each_round(client):
    for _ in range(4):
        weights = client.scatter(np.ones(3_000_000), broadcast=True, hash=False)
        client.gather(client.map(nap, [0.05] * 16, [weights] * 16, pure=False))


def broadcast_list(client):
    (table,) = client.scatter([list(range(2000))], broadcast=True, hash=False)
    client.gather(client.map(nap, [0.05] * 48, [table] * 48, pure=False))


def replicated_each_epoch(client):
    for _ in range(3):
        weights = client.submit(named(nap, "average"), 0.03, nbytes=12_000_000, pure=False)
        client.replicate([weights])
        wait(client.map(named(nap, "epoch"), [0.06] * 16, [weights] * 16, pure=False))


def broadcast_lookups(client):
    lookups = client.scatter([np.arange(400_000) + n for n in range(5)], broadcast=True, hash=False)
    tree("sum", 0.02, [task("join", 0.06, lookups[n % 5]) for n in range(40)], 8).compute()


JOBS = by_name(opaque_models, wrapped_arrays, bag_rows, bag_distinct, bag_product)
CPU = by_name(python_objects, merged_dicts, gathered_lists)
BROADCASTS = by_name(replicated_each_epoch, broadcast_lookups, broadcast_each_round, broadcast_list)
