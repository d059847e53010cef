"""The report chain: schema, plan, filter, local-reduce, shuffle, final-reduce, write.

It reports the water used in each region, over the readings above 5 cubic metres.
"""

import argparse
import sys

import pandas as pd

from dasklimits import record
from dasklimits.chain.job import Chain
from dasklimits.chain.query import Query, parse_where
from dasklimits.chain.sample import sample_data, sample_tables
from dasklimits.errors import LimitsError
from dasklimits.files import unused_path
from dasklimits.pools.connect import open_pool

QUERY = Query(by=("region",), value="m3", where=parse_where("m3 > 5"))


def check(table: pd.DataFrame, rows: int) -> None:
    """The sample is seeded, so pandas can make the same readings here and add them up."""
    frames = (part.to_pandas() for part in sample_tables(rows))
    expected = sum(
        frame[frame.m3 > 5].groupby("region", observed=False).m3.agg(["count", "sum"])
        for frame in frames
    )
    found = table.set_index("region")[["count", "sum"]].reindex(expected.index, fill_value=0)
    if not ((found - expected).abs() <= 1e-9 * expected).all(axis=None):
        sys.exit("Wrong result: the table differs from the one that pandas gives.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler", nargs="?", help="its address; without it, an embedded pool")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--trace", help="save the recording here")
    options = parser.parse_args()
    out = unused_path("report.parquet")

    with open_pool(options.scheduler) as client, sample_data(client, options.rows) as sources:
        chain = Chain(client, sources, out, QUERY)
        with record(options.trace, client=client) as recording:
            recording.facts.update(chain.run().facts)

    table = pd.read_parquet(out)
    check(table, options.rows)
    print(table.to_string(index=False, float_format="{:,.2f}".format))
    print(f"Checked: {out} equals the table that pandas gives.\n")
    print(recording.analysis)


if __name__ == "__main__":
    try:
        main()
    except LimitsError as error:
        sys.exit(str(error))
