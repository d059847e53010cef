"""Clean records in three streaming steps, then drop duplicates in one blocking step.

The level of parallelism is a step's number of tasks. It comes from --step for that step, else
from --parallelism, else from the file given to --config, and is otherwise 1. A file looks like:

    parallelism = 4
    [steps]
    deduplicate = 2
"""

import argparse
import statistics
import sys
import time
import tomllib
import zlib
from pathlib import Path

from dask import delayed

from dasklimits import record
from dasklimits.errors import LimitsError
from dasklimits.pools.connect import open_pool

STEPS = ("read", "normalise", "validate", "deduplicate")
MAX_LEVEL = 1000


def read(task: int, tasks: int, rows: int) -> list[str]:
    """Sample addresses. Each is typed three ways in three parts of the input, or is broken."""
    people = -(-rows // 3)
    forms = ("user{}@example.org", "  User{}@Example.org ", "USER{}@EXAMPLE.ORG\t")
    return [
        forms[row // people].format(row % people) if row % people % 10 else "not an address"
        for row in range(task * rows // tasks, (task + 1) * rows // tasks)
    ]


def normalise(records: list[str]) -> list[str]:
    return [text.strip().lower() for text in records]


def validate(records: list[str]) -> list[str]:
    return [text for text in records if text.count("@") == 1 and " " not in text]


def deduplicate(parts: list[list[str]], task: int, tasks: int) -> set[str]:
    """Needs every partition, since a duplicate can be in any. Each task keeps its share of them."""
    return {text for part in parts for text in part if zlib.crc32(text.encode()) % tasks == task}


def rebalance(parts: list[list[str]], task: int, tasks: int) -> list[str]:
    return [text for part in parts for text in part[task::tasks]]


def clean(client, rows: int, levels: dict[str, int]) -> list[str]:
    parts = [delayed(read)(task, levels["read"], rows) for task in range(levels["read"])]
    for step in (normalise, validate):
        tasks = levels[step.__name__]
        if tasks != len(parts):
            parts = [delayed(rebalance)(parts, task, tasks) for task in range(tasks)]
        parts = [delayed(step)(part) for part in parts]
    tasks = levels["deduplicate"]
    parts = [delayed(deduplicate)(parts, task, tasks) for task in range(tasks)]
    return [text for part in client.compute(parts, sync=True) for text in part]


def check(cleaned: list[str], rows: int) -> None:
    expected = [f"user{person}@example.org" for person in range(-(-rows // 3)) if person % 10]
    if sorted(cleaned) != sorted(expected):
        sys.exit(f"Wrong result: {len(cleaned):,} records are not the {len(expected):,} expected.")


def chosen_levels(options: argparse.Namespace) -> dict[str, int]:
    config = tomllib.loads(options.config.read_text("utf-8-sig")) if options.config else {}
    levels = dict.fromkeys(STEPS, config.pop("parallelism", 1)) | config.pop("steps", {})
    if options.parallelism is not None:
        levels |= dict.fromkeys(STEPS, options.parallelism)
    for setting in options.step:
        step, _, level = setting.partition("=")
        levels[step] = int(level)
    if unknown := [*config, *(step for step in levels if step not in STEPS)]:
        raise ValueError(f"{unknown[0]!r} is unknown; the steps are {', '.join(STEPS)}")
    if not all(type(level) is int and 1 <= level <= MAX_LEVEL for level in levels.values()):
        raise ValueError(f"each must be a whole number from 1 to {MAX_LEVEL:,}")
    return levels


def compare_levels(client, rows: int) -> None:
    runs: dict[int, list[float]] = {level: [] for level in (1, 2, 4, 8)}
    for _ in range(3):
        for level, seconds in runs.items():
            start = time.perf_counter()
            cleaned = clean(client, rows, dict.fromkeys(STEPS, level))
            seconds.append(time.perf_counter() - start)
            check(cleaned, rows)
    medians = {level: statistics.median(seconds) for level, seconds in runs.items()}
    print(f"{'Parallelism':>11}{'Seconds':>9}")
    for level, median in medians.items():
        print(f"{level:>11}{median:>9.3f}")
    best = min(level for level in medians if medians[level] <= 1.1 * min(medians.values()))
    print(f"For {rows:,} records the best level is {best}: the lowest within 10% of the fastest.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scheduler", nargs="?", help="its address; without it, an embedded pool")
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--parallelism", type=int, metavar="N", help="for every step")
    parser.add_argument("--step", action="append", default=[], metavar="NAME=N")
    parser.add_argument("--config", type=Path, metavar="FILE.toml")
    parser.add_argument("--trace", help="save the recording here")
    options = parser.parse_args()
    if options.rows < 1:
        parser.error("--rows must be at least 1")
    try:
        levels = chosen_levels(options)
    except (OSError, TypeError, ValueError) as error:
        parser.error(f"cannot set the levels of parallelism: {error}")

    with open_pool(options.scheduler) as client:
        compare_levels(client, options.rows)
        with record(options.trace, client=client) as recording:
            cleaned = clean(client, options.rows, levels)
            recording.facts.update(rows=options.rows)

    check(cleaned, options.rows)
    print(f"Checked: {options.rows:,} records leave the {len(cleaned):,} that were expected.")
    print("Recorded with " + ", ".join(f"{step}={level}" for step, level in levels.items()) + "\n")
    print(recording.analysis)


if __name__ == "__main__":
    try:
        main()
    except LimitsError as error:
        sys.exit(str(error))
