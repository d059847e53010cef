"""The time of each command in a new process, at a usual size and at ten times that.

python -m benchmarks.commands
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.synthetic import map_reduce
from dasklimits.trace import save

JOB = """
import sys
from distributed import Client, wait
wait(Client().map(abs, range(int(sys.argv[1]))))
"""
COMMANDS = [
    "--help",
    "report 10000.trace",
    "report 100000.trace",
    "report 10000.trace --html page.html",
    "report 100000.trace --html page.html",
    "predict 1000.trace --workers 4,8,16",
    "predict 10000.trace --workers 4,8,16",
    "predict 100000.trace --workers 4,8,16",
    "run --workers 2 job.py 200",
    "run --workers 2 job.py 2000",
]
ENTRY_POINT = """
import time, click
began = time.perf_counter()
import dasklimits.cli
print(time.perf_counter() - began)
"""


def python(folder, *args):
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *args], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began, done.stdout


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.py").write_text(JOB)
        for count in (1000, 10_000, 100_000):
            save(map_reduce(count, seed=5), folder / f"{count}.trace")
        added_s = median(float(python(folder, "-c", ENTRY_POINT)[1]) for _ in range(5))
        print(f"{added_s * 1000:6.1f} ms  added to every `dask` command")
        for command in COMMANDS:
            runs = [python(folder, "-m", "dasklimits", *command.split())[0] for _ in range(3)]
            print(f"{median(runs):6.2f} s   dasklimits {command}", flush=True)


if __name__ == "__main__":
    main()
