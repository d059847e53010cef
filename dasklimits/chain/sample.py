"""Seeded water-meter readings. The workers write them, so they can always read them."""

import asyncio
import math
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dask.config
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

from dasklimits.chain.job import on_workers, prepare
from dasklimits.errors import LimitsError
from dasklimits.files import atomic_write
from dasklimits.units import size

REGIONS = ("central", "east", "north", "south", "west")
MAX_ROWS = 2_000_000_000

_FILE_ROWS = 2_000_000
_MAX_METERS = 1_000_000
_ROW_BYTES = 7  # on disk, rounded up
_MONTHS = np.arange("2024-01", "2025-01", dtype="datetime64[M]").astype("datetime64[D]")


def readings(rows: int, meters: int, seed: int = 0) -> pa.Table:
    random = np.random.default_rng(seed)
    meter = random.integers(meters, size=rows)
    region = (meter % len(REGIONS)).astype(np.int32)
    return pa.table(
        {
            "region": pa.DictionaryArray.from_arrays(region, REGIONS),
            "meter": meter,
            "period": pa.array(_MONTHS).take(random.integers(len(_MONTHS), size=rows)),
            "m3": np.round(random.gamma(2, 6, rows), 2),
        }
    )


def sample_tables(rows: int) -> Iterator[pa.Table]:
    """What the files of a sample hold."""
    return (_file_table(rows, index) for index in _file_numbers(rows))


def check_rows(rows: int) -> None:
    if not 1 <= rows <= MAX_ROWS:
        raise LimitsError(f"--rows runs from 1 to {MAX_ROWS:,}. Ask for fewer.")


@contextmanager
def sample_data(client: Client, rows: int) -> Iterator[list[str]]:
    """The chain's sources: a folder of readings that every worker can read, removed afterwards.

    It lies in the workers' ``limits.data-dir``, or else in their temporary folder. Each worker
    writes a share of the files, and then any that it cannot see: none where the folder is shared.
    """
    check_rows(rows)
    prepare(client)
    bases = on_workers(client, _base_folder)
    folder = Path(next(iter(bases.values())), f".dasklimits-sample-{uuid.uuid4().hex}")
    try:
        for workers in (sorted(bases), []):
            for failure in on_workers(client, _write_share, folder, rows, workers).values():
                if failure:
                    raise LimitsError(failure)
        yield [str(folder)]
    finally:
        with suppress(Exception):  # the pool may be gone; an embedded one shared this disk
            client.run(shutil.rmtree, folder, ignore_errors=True, on_error="ignore")
        shutil.rmtree(folder, ignore_errors=True)


def _file_numbers(rows: int) -> range:
    return range(math.ceil(rows / _FILE_ROWS))


def _file_table(rows: int, index: int) -> pa.Table:
    meters = len(REGIONS) * max(1, min(rows // len(_MONTHS), _MAX_METERS) // len(REGIONS))
    return readings(min(_FILE_ROWS, rows - index * _FILE_ROWS), meters, seed=index)


def _base_folder() -> str:
    return str(Path(dask.config.get("limits.data-dir", None) or tempfile.gettempdir()).absolute())


async def _write_share(
    folder: Path, rows: int, workers: Sequence[str], dask_worker: Any
) -> str | None:
    """Why it failed, if it did. A worker that is not among ``workers`` writes all that it lacks."""
    files = _file_numbers(rows)
    if dask_worker.address in workers:
        files = files[workers.index(dask_worker.address) :: len(workers)]
    try:
        await asyncio.to_thread(_write_files, folder, rows, files)
    except (OSError, LimitsError) as error:
        return (
            f"The workers cannot write sample data in {folder.parent}: {error}".rstrip(".")
            + ". Ask for fewer --rows, or set limits.data-dir on them to another folder."
        )
    return None


def _write_files(folder: Path, rows: int, files: range) -> None:
    is_first = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    if is_first and shutil.disk_usage(folder).free < rows * _ROW_BYTES:
        raise OSError(f"it has no room for {size(rows * _ROW_BYTES)}")
    for index in files:
        path = folder / f"readings-{index:04}.parquet"
        if not path.exists():
            with atomic_write(path) as scratch:
                pq.write_table(
                    _file_table(rows, index),
                    scratch,
                    row_group_size=max(64, min(math.ceil(rows / 64), 250_000)),
                    use_dictionary=["region", "period", "m3"],
                )
