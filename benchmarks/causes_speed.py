"""Time and peak memory of `dasklimits report`, each run in a new process, on made traces.

Run from the repository's root: python -m benchmarks.causes_speed [TASKS]...
"""

import os
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import click

from benchmarks.synthetic import map_reduce
from dasklimits.trace import save
from dasklimits.trace.model import Worker
from dasklimits.units import size


def timed_report(path, environment):
    command = [sys.executable, "-m", "dasklimits", "report", str(path)]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    began = time.perf_counter()
    _, status, usage = os.wait4(
        os.posix_spawn(command[0], command, environment, file_actions=quiet), 0
    )
    assert status == 0
    return time.perf_counter() - began, usage.ru_maxrss * 1024


@click.command()
@click.argument("counts", nargs=-1, type=int, metavar="[TASKS]...")
@click.option("--repeat", default=3, help="Runs after the first.")
def main(counts, repeat):
    for count in counts or (1_000, 100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "job.trace")
            save(replace(map_reduce(count), workers=(Worker("0", 2), Worker("1", 2))), path)
            environment = os.environ | {"NUMBA_CACHE_DIR": folder}
            first, *later = (timed_report(path, environment) for _ in range(repeat + 1))
        line = f"{count:>9,} tasks: {first[0]:.2f} s with nothing compiled"
        if later:
            line += f", then {statistics.median(seconds for seconds, _ in later):.2f} s"
        click.echo(f"{line}; peak {size(max(peak for _, peak in (first, *later)))}")


if __name__ == "__main__":
    main()
