"""A sum by key: two stages around one shuffle, and what decides how many records it moves.

The pairs (i mod 1000, i mod 17) start in 8 partitions and are summed by key into 8 partitions.
"""

import argparse
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import futures_of

from dasklimits import record
from dasklimits.errors import LimitsError
from dasklimits.pools.connect import open_pool

KEYS, VALUES, PARTITIONS = 1000, 17, 8
LEAST = 12  # the filter keeps values from this one up

VARIANTS = {
    "no local reduce": {"reduce_first": False},
    "filter after the shuffle": {"reduce_first": False, "filter_at": "after"},
    "filter before the shuffle": {"reduce_first": False, "filter_at": "before"},
    "filter before, local reduce": {"filter_at": "before"},
}


def make_pairs(partition: int, rows: int) -> pd.DataFrame:
    i = np.arange(partition * rows // PARTITIONS, (partition + 1) * rows // PARTITIONS)
    return pd.DataFrame({"key": i % KEYS, "value": i % VALUES})


def keep_large(pairs: pd.DataFrame) -> pd.DataFrame:
    return pairs[pairs["value"] >= LEAST]


def local_reduce(pairs: pd.DataFrame) -> pd.DataFrame:
    return pairs.groupby("key", as_index=False).sum()


def final_reduce(pairs: pd.DataFrame, filtered: bool) -> pd.DataFrame:
    """For each key: its sum, and how many of its records came through the shuffle."""
    sums = local_reduce(keep_large(pairs) if filtered else pairs).set_index("key")["value"]
    moved = pairs.groupby("key").size()
    return pd.DataFrame({"sum": sums.reindex(moved.index, fill_value=0), "moved": moved})


def keyed_sum(client, rows: int, reduce_first: bool = True, filter_at: str = "") -> pd.DataFrame:
    """The filter is a function of ours, so Dask's optimiser leaves it where it is put."""
    pairs = dd.from_map(make_pairs, range(PARTITIONS), rows=rows, meta=make_pairs(0, 0))
    if filter_at == "before":
        pairs = pairs.map_partitions(keep_large)
    if reduce_first:
        pairs = pairs.map_partitions(local_reduce)
    pairs = pairs.shuffle("key", npartitions=PARTITIONS)
    sums = client.persist(pairs.map_partitions(final_reduce, filter_at == "after"))
    return pd.concat(client.gather(futures_of(sums)))


def check(sums: pd.DataFrame, rows: int, filtered: bool) -> None:
    expected = np.zeros(KEYS)
    for partition in range(PARTITIONS):
        key, value = make_pairs(partition, rows).to_numpy().T
        expected += np.bincount(key, value * (value >= LEAST) if filtered else value, KEYS)
    found = sums["sum"].reindex(range(KEYS), fill_value=0)
    if len(sums) > KEYS or not np.array_equal(found, expected):
        sys.exit("Wrong result: the sums differ from those that NumPy gives.")


def show_lineage(tally) -> None:
    for stage in tally.stages:
        print(f"Stage {stage.number}: " + " -> ".join(tally.steps[i].name for i in stage.steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler", nargs="?", help="its address; without it, an embedded pool")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--trace", help="save the recording here")
    options = parser.parse_args()
    if options.rows < 1:
        parser.error("--rows must be at least 1")

    def show(name: str, sums: pd.DataFrame, filtered: bool) -> None:
        check(sums, options.rows, filtered)
        print(f"{name:<30}{sums['moved'].sum():>14,}{len(sums):>11,}")

    with open_pool(options.scheduler) as client:
        print(f"{'Sum by key':<30}{'Records moved':>14}{'Collected':>11}")
        for name, variant in VARIANTS.items():
            show(name, keyed_sum(client, options.rows, **variant), "filter_at" in variant)
        with record(options.trace, client=client) as recording:
            sums = keyed_sum(client, options.rows)
            recording.facts.update(rows=options.rows, input_bytes=16 * options.rows)
        show("local reduce (recorded)", sums, filtered=False)

    print("Checked: every sum equals the one that NumPy gives.\n")
    show_lineage(recording.analysis.tally)
    print()
    print(recording.analysis)


if __name__ == "__main__":
    try:
        main()
    except LimitsError as error:
        sys.exit(str(error))
