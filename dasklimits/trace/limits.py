"""The largest trace that is recorded or read."""

from dasklimits.errors import LimitsError
from dasklimits.files import PathLike

ROWS = {
    "tasks": 10_000_000,
    "edges": 100_000_000,
    "submissions": 10_000_000,
    "waits": 10_000_000,
    "cancellations": 10_000_000,
    "transfers": 100_000_000,
}
FILE_BYTES = 4 * 2**30
HEADER_BYTES = 64 * 2**20
KEY_BYTES = 2 * 2**30
THREADS = 1_000_000  # of the recorded pool
SECONDS = 1e9


def refuse_above(path: PathLike, count: int, most: int, what: str) -> None:
    if count > most:
        raise LimitsError(
            f"{path} holds {count:,} {what}, and the limit is {most:,}. "
            "Record a smaller part of the job."
        )
