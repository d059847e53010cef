"""How well one recording predicts other pools, beside Amdahl's law and list scheduling.

    python -m benchmarks.accuracy [SUITE]... [--folder DIR] [--score-only]

Each job is recorded once, then really run, unrecorded, on every other pool of its suite.
"""

import gc
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import click
from distributed import Client

from benchmarks import accuracy_jobs, accuracy_late_jobs, baselines
from dasklimits import record
from dasklimits.analysis.sizing import size_pool
from dasklimits.analysis.study import Study
from dasklimits.pools.embedded import embedded_pool
from dasklimits.replay import Pool, build_job, forecast
from dasklimits.trace import load

CORES = os.cpu_count()
QUOTA = 0.25
LARGE = ((4, 1), (8, 1), (4, 4), (8, 4))
SMALL = ((1, 1), (2, 1), (1, 2), (4, 1), (2, 4))
FRESH_SCRIPT = """
from distributed import Client
from benchmarks import accuracy_jobs
accuracy_jobs.FRESH[{name!r}](Client())
"""


@dataclass(frozen=True)
class Suite:
    jobs: dict
    pools: tuple
    recorded_on: tuple = ((2, 1),)
    cpu: bool = False
    compose: bool = False
    fresh: bool = False  # each run is `dasklimits run` on a new pool, whose workers must import


SUITES = {
    "sleeping": Suite(accuracy_jobs.SLEEPING, LARGE),
    "cpu": Suite(accuracy_jobs.CPU, SMALL, ((2, 1), (1, 1)), cpu=True),
    "compose": Suite(accuracy_jobs.QUOTA, ((1, 1), (3, 1), (4, 1), (6, 1)), compose=True),
    "fresh": Suite(accuracy_jobs.FRESH, ((1, 4), (4, 1), (8, 1), (4, 4)), fresh=True),
    "late-sleeping": Suite(accuracy_late_jobs.SLEEPING, LARGE),
    "late-cpu": Suite(accuracy_late_jobs.CPU, SMALL, ((2, 1), (1, 1)), cpu=True),
}


@contextmanager
def compose_pool(workers, threads):
    """The compose pool on its usual ports, each worker held to a fraction of a core."""
    env = os.environ | {"DASKLIMITS_CPUS": str(QUOTA), "DASKLIMITS_THREADS": str(threads)}

    def compose(*args):
        command = ["docker-compose", "-p", "limits-accuracy", *args]
        subprocess.run(command, env=env, check=True, capture_output=True)

    try:
        compose("up", "-d", "--scale", f"worker={workers}")
        with Client("tcp://127.0.0.1:8786") as client:
            client.wait_for_workers(workers, timeout=120)
            # The containers have this folder mounted, and import the jobs from it.
            importable = (
                f"import sys; sys.path.append({os.getcwd()!r}); import {accuracy_jobs.__name__}"
            )
            client.run_on_scheduler(exec, importable, {})
            client.run(exec, importable, {})
            yield client
    finally:
        compose("down", "--timeout", "1")


def as_if_fresh(client):
    """Let the last job drain, and make the scheduler forget how long its steps took."""
    gc.collect()
    while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
        time.sleep(0.02)
    client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.task_prefixes.clear())
    time.sleep(random.uniform(0.02, 0.1))


@contextmanager
def runner(suite, pool):
    """A function that runs a job on this pool, perhaps into a trace, and gives its seconds."""

    def on_fresh_pool(name, trace=None):
        script, trace = scratch / "job.py", trace or scratch / "job.trace"
        script.write_text(FRESH_SCRIPT.format(name=name))
        options = [f"--workers={pool[0]}", f"--threads={pool[1]}", f"--trace={trace}"]
        command = [sys.executable, "-m", "dasklimits", "run", *options, script]
        subprocess.run(command, check=True, capture_output=True)
        return load(trace).wall_s

    def on_warm_pool(name, trace=None):
        as_if_fresh(client)
        with record(trace, client=client) if trace else nullcontext():
            began = time.perf_counter()
            suite.jobs[name](client)
            return time.perf_counter() - began

    if suite.fresh:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            yield on_fresh_pool
        return
    with compose_pool(*pool) if suite.compose else embedded_pool(*pool, dashboard=False) as client:
        accuracy_jobs.warm_pool(client, collections=not suite.compose)
        yield on_warm_pool


def measure(suite, folder, repeat):
    folder.mkdir(parents=True, exist_ok=True)
    runs = {name: {} for name in suite.jobs}
    for pool in dict.fromkeys(suite.recorded_on + suite.pools):
        label = "{}x{}".format(*pool)
        print(f"{folder.name}: running on {label}", file=sys.stderr)
        with runner(suite, pool) as run:
            for name in suite.jobs if pool in suite.recorded_on else ():
                run(name, folder / f"{name}.{label}.trace")
            for name in list(suite.jobs) * repeat if pool in suite.pools else ():
                runs[name].setdefault(label, []).append(run(name))
    (folder / "runs.json").write_text(json.dumps(runs))


def score(suite, folder):
    """One point per job, recording and other pool; and how far off each recommended pool was."""
    points, regrets = [], []
    for name, runs in json.loads((folder / "runs.json").read_text()).items():
        real = {Pool(*map(int, label.split("x")), CORES): walls for label, walls in runs.items()}
        for recorded in suite.recorded_on:
            trace = load(folder / "{}.{}x{}.trace".format(name, *recorded))
            job = build_job([trace])
            for pool, walls in real.items():
                if (pool.workers, pool.threads) == recorded:
                    continue
                # The baselines are told the cores too, where those are the limit.
                units = min(pool.size, CORES) if suite.cpu else pool.size
                ours = forecast(job, pool)
                point = {
                    "replay": ours.wall_s,
                    "amdahl": baselines.amdahl(trace, units),
                    "list": baselines.list_scheduling(trace, units),
                }
                point = {method: wall / median(walls) - 1 for method, wall in point.items()}
                point["outside"] = max(
                    ours.wall_s / max(walls) - 1, 1 - ours.wall_s / min(walls), 0
                )
                point["inside"] = [ours.low_s <= wall <= ours.high_s for wall in walls]
                point["width"] = (ours.high_s - ours.low_s) / ours.wall_s
                points.append(point)
                print(
                    f"{name:18}{recorded[0]}x{recorded[1]} -> {pool.workers}x{pool.threads}"
                    f"  real {median(walls):5.2f} ({min(walls):.2f}-{max(walls):.2f})"
                    f"  replay {ours.wall_s:5.2f} ({ours.low_s:.2f}-{ours.high_s:.2f})"
                    + "".join(f" {point[m]:+6.1%}" for m in ("replay", "amdahl", "list"))
                )
            chosen = size_pool(Study(trace, job), among=list(real)).recommended.pool
            regrets.append(median(real[chosen]) / min(map(median, real.values())) - 1)
    return points, regrets


def summarise(title, points, regrets):
    errors = {m: [abs(point[m]) for point in points] for m in ("replay", "amdahl", "list")}
    inside = [hit for point in points for hit in point["inside"]]
    print(
        f"{title}: {len(points)} points. Median (worst) error: "
        + ", ".join(f"{m} {median(e):.1%} ({max(e):.0%})" for m, e in errors.items())
        + f". Furthest outside the real runs {max(point['outside'] for point in points):.0%}."
        f" Runs in range {sum(inside) / len(inside):.0%},"
        f" median width {median(point['width'] for point in points):.0%}."
        f" Recommended pool within 10% of the best: {sum(r <= 0.1 for r in regrets)}"
        f" of {len(regrets)} (worst {max(regrets):.0%})."
    )


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--folder", type=Path, help="Keep the traces and the timings here.")
@click.option("--score-only", is_flag=True, help="Score what the folder already holds.")
@click.option("--repeat", default=3)
def main(names, folder, score_only, repeat):
    with tempfile.TemporaryDirectory() as scratch:
        folder, names = folder or Path(scratch), names or list(SUITES)
        for name in () if score_only else names:
            measure(SUITES[name], folder / name, repeat)
        scores = {name: score(SUITES[name], folder / name) for name in names}
    sets = {name: [name] for name in names} | {
        "all late": [name for name in names if name.startswith("late")],
        "all CPU": [name for name in names if "sleeping" not in name],
        "all": names,
    }
    for title, members in sets.items():
        if title in names or len(members) > 1:
            summarise(title, *([x for name in members for x in scores[name][i]] for i in (0, 1)))


if __name__ == "__main__":
    main()
