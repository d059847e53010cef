"""How long `model` and `fit` take as whole commands, on usual inputs and at their limits.

Run from the repository's root: python -m benchmarks.laws
"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dasklimits.readers.steps import MAX_STEPS
from dasklimits.readers.timings import MAX_TIMINGS

REPEAT = 5


def timings(count: int) -> str:
    noise = random.Random(0)
    sizes = [2 ** (row % 7) for row in range(count)]
    rows = (f"{n},{(10 + 90 / n) * noise.lognormvariate(0, 0.03):.4f}" for n in sizes)
    return "\n".join(["workers,seconds", *rows])


def steps(count: int) -> str:
    serial = "[[step]]\ntouches = 5\ndivisible = false\n"
    return "rows = 1000\n" + serial + "[[step]]\nper_row = 1\ndivisible = true\n" * (count - 1)


def median_s(*args: object) -> float:
    runs = []
    for _ in range(REPEAT):
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, args)], check=True, capture_output=True)
        runs.append(time.perf_counter() - start)
    return statistics.median(runs)


def main() -> None:
    print(f"{'python alone':<28}{median_s('-c', 'pass'):>6.2f} s")
    print(f"{'model':<28}{median_s('-m', 'dasklimits', 'model'):>6.2f} s (target 0.5)")
    cases = [("model", steps, count, "steps") for count in (70, MAX_STEPS)]
    cases += [("fit", timings, count, "timings") for count in (7, 1000, MAX_TIMINGS)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        for command, make, count, noun in cases:
            path.write_text(make(count))
            seconds = median_s("-m", "dasklimits", command, path)
            target = 0.5 if command == "model" else 2
            print(f"{f'{command}, {count:,} {noun}':<28}{seconds:>6.2f} s (target {target})")


if __name__ == "__main__":
    main()
