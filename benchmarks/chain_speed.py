"""The report chain against dask.dataframe and DuckDB alone, and at ten times the size.

Each contender reads, filters (m3 > 5), reduces to count, sum, mean, min and max, sorts and writes
Parquet. The pool is 2 warm workers of 1 thread, and DuckDB has 2 threads.

Run from the repository's root: python -m benchmarks.chain_speed [CASE]...
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import dask.dataframe as dd
import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from distributed import Client, LocalCluster
from pyarrow import csv

from dasklimits.chain.job import Chain
from dasklimits.chain.query import Query, parse_where
from dasklimits.chain.sample import readings

FILE_ROWS = 2_000_000
METERS = 1_000_000

# name: (format, key column, the least speedup over dask.dataframe that is aimed for)
RACES = {
    "few-keys": ("parquet", "region", 2),
    "million-keys": ("parquet", "meter", 2),
    "million-sparse-keys": ("parquet", "serial", 2),
    "million-text-keys": ("parquet", "label", 2),
    "csv": ("csv", "region", 1.5),
}
SCALES = {"scale-few-keys": "region", "scale-million-keys": "meter"}


def write_file(path: Path, seed: int, every_key: bool) -> None:
    table = readings(FILE_ROWS, METERS, seed)
    table = table.set_column(0, "region", table["region"].cast(pa.string()))
    if path.suffix == ".csv":
        csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))
        return
    if every_key:
        label = pc.binary_join_element_wise("meter", table["meter"].cast(pa.string()), "-")
        table = table.append_column("label", label)
        table = table.append_column("serial", pc.multiply(table["meter"], 1_000_003))
    pq.write_table(table, path)


def dataset(client: Client, root: Path, kind: str, rows: int, every_key: bool = False) -> Path:
    folder = root / f"{kind}-{rows}{'-wide' * every_key}"
    if not folder.exists():
        folder.mkdir()
        paths = [folder / f"{index:04}.{kind}" for index in range(rows // FILE_ROWS)]
        client.gather(client.map(write_file, paths, range(len(paths)), every_key=every_key))
    return folder


def with_chain(client: Client, folder: Path, key: str, out: Path) -> None:
    Chain(client, [folder], out, Query((key,), "m3", parse_where("m3 > 5"))).run()


def with_dataframe(folder: Path, kind: str, key: str, out: Path) -> None:
    if kind == "csv":
        frame = dd.read_csv(f"{folder}/*.csv", usecols=[key, "m3"])
    else:
        frame = dd.read_parquet(folder, columns=[key, "m3"])
    table = frame[frame.m3 > 5].groupby(key).m3.agg(["count", "sum", "min", "max"]).compute()
    table.insert(2, "mean", table["sum"] / table["count"])
    table.sort_index().reset_index().to_parquet(out)


def with_duckdb(database: duckdb.DuckDBPyConnection, folder: Path, key: str, out: Path) -> None:
    database.sql(
        f"SELECT {key}, count(m3) count, sum(m3) sum, avg(m3) mean, min(m3) min, max(m3) max "
        f"FROM '{folder}/*{next(folder.iterdir()).suffix}' WHERE m3 > 5 GROUP BY 1 ORDER BY 1"
    ).write_parquet(str(out))


def medians(ways: dict[str, Callable[[], None]], repeat: int) -> dict[str, float]:
    """The ways take turns, after one round that warms them."""
    runs: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(repeat + 1):
        for name, way in ways.items():
            start = time.perf_counter()
            way()
            runs[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in runs.items()}


def race(client: Client, root: Path, case: str, rows: int, repeat: int) -> None:
    kind, key, target = RACES[case]
    folder = dataset(client, root, kind, rows, every_key=key in ("serial", "label"))
    ours, theirs, floor = (root / f"{name}.parquet" for name in ("chain", "dataframe", "duckdb"))
    with duckdb.connect(config={"threads": 2}) as database:
        ways = {
            "chain": lambda: with_chain(client, folder, key, ours),
            "dask.dataframe": lambda: with_dataframe(folder, kind, key, theirs),
            "DuckDB alone": lambda: with_duckdb(database, folder, key, floor),
        }
        seconds = medians(ways, repeat)
    for other in (theirs, floor):
        expected = pd.read_parquet(other)
        pd.testing.assert_frame_equal(pd.read_parquet(ours), expected, check_dtype=False)
    ratio = seconds["dask.dataframe"] / seconds["chain"]
    timings = ", ".join(f"{name} {median:.2f} s" for name, median in seconds.items())
    print(f"{case}: {timings}; {ratio:.2f} times as fast (target: {target})", flush=True)


def scale(client: Client, root: Path, case: str, rows: int, repeat: int) -> None:
    small, large = (dataset(client, root, "parquet", count) for count in (rows, 10 * rows))
    key, out = SCALES[case], root / "chain.parquet"
    workers = set(client.nthreads())
    ways = {
        "small": lambda: with_chain(client, small, key, out),
        "large": lambda: with_chain(client, large, key, out),
    }
    seconds = medians(ways, repeat)
    assert set(client.nthreads()) == workers, "a worker was restarted"
    print(
        f"{case}: {rows:,} rows {seconds['small']:.2f} s, {10 * rows:,} rows "
        f"{seconds['large']:.2f} s with 1 GB a worker; "
        f"{seconds['large'] / seconds['small']:.2f} times as long (target: at most 11)",
        flush=True,
    )


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice([*RACES, *SCALES]))
@click.option("--rows", default=32_000_000, show_default=True)
@click.option("--repeat", default=3, show_default=True)
@click.option("--data", type=Path, help="Keep the data in this folder for the next run.")
def main(cases: tuple[str, ...], rows: int, repeat: int, data: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = (data or Path(scratch)).absolute()
        root.mkdir(exist_ok=True)
        for case in cases or (*RACES, *SCALES):
            with (
                LocalCluster(
                    n_workers=2,
                    threads_per_worker=1,
                    memory_limit="1GB" if case in SCALES else "auto",
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                ) as cluster,
                Client(cluster) as client,
            ):
                (scale if case in SCALES else race)(client, root, case, rows, repeat)


if __name__ == "__main__":
    main()
