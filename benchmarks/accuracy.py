"""How well one recording predicts other pools, beside Amdahl's law and list scheduling.

    python -m benchmarks.accuracy [SUITE]... [--folder DIR] [--resume | --score-only]

Each job is recorded once, then really run, unrecorded, on every other pool of its suite.
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import click

from benchmarks import baselines
from benchmarks.accuracy_pools import on_compose, on_fresh, on_warm
from benchmarks.jobs import (
    clients,
    contending,
    cpu,
    cpu_hard,
    features,
    futures,
    graphs,
    habits,
    hard,
    late,
    late_apps,
    late_clients,
    late_cpu,
    late_pipelines,
    late_searches,
    late_services,
    late_sharing,
    objects,
    operations,
    services,
    sharing,
    strands,
)
from dasklimits.analysis.sizing import size_pool
from dasklimits.analysis.study import Study
from dasklimits.replay import Pool, build_job, forecast
from dasklimits.trace import load

METHODS = ("replay", "amdahl", "list", "rerun")  # the last is one real run against the others
CORES = os.cpu_count()
LARGE = ((4, 1), (8, 1), (4, 4), (8, 4))
THROTTLED = ((1, 1), (3, 1), (4, 1), (6, 1))
SMALL = ((1, 1), (2, 1), (1, 2), (4, 1), (2, 4))


@dataclass(frozen=True)
class Suite:
    jobs: dict
    pools: tuple
    recorded_on: tuple = ((2, 1),)
    cpu: bool = False
    runner: Callable = on_warm


SUITES = {
    "sleeping": Suite(
        clients.JOBS
        | contending.JOBS
        | graphs.JOBS
        | futures.JOBS
        | hard.JOBS
        | objects.JOBS
        | features.JOBS
        | habits.JOBS
        | operations.JOBS
        | services.JOBS
        | sharing.JOBS,
        LARGE,
    ),
    "clients": Suite(strands.JOBS | clients.LOOPS | objects.BROADCASTS, LARGE),
    "cpu": Suite(
        clients.CPU | cpu.JOBS | cpu_hard.JOBS | objects.CPU, SMALL, ((2, 1), (1, 1)), cpu=True
    ),
    "compose": Suite(cpu.QUOTA, THROTTLED, runner=on_compose),
    "fresh": Suite(graphs.FRESH, ((1, 4), (4, 1), (8, 1), (4, 4)), runner=on_fresh),
    "late-sleeping": Suite(
        late.JOBS
        | late_apps.JOBS
        | late_sharing.JOBS
        | late_services.JOBS
        | late_pipelines.JOBS
        | late_searches.JOBS,
        LARGE,
    ),
    "late-clients": Suite(late_clients.JOBS, LARGE),
    "late-cpu": Suite(late_cpu.JOBS, SMALL, ((2, 1), (1, 1)), cpu=True),
    "late-compose": Suite(late_cpu.QUOTA, THROTTLED, runner=on_compose),
}


def measure(suite, folder, repeat, resume):
    """A job's recording falls among its real runs, so both meet the machine at a like speed."""
    folder.mkdir(parents=True, exist_ok=True)
    kept = folder / "runs.json"
    runs = json.loads(kept.read_text()) if resume and kept.exists() else {}
    first = [(pool, False) for pool in suite.pools if pool not in suite.recorded_on]
    later = [(pool, False) for pool in suite.pools * repeat]
    for turn in first:
        later.remove(turn)
    turns = first + [(pool, True) for pool in suite.recorded_on] + later
    with ExitStack() as stack:
        pools = dict.fromkeys(suite.recorded_on + suite.pools)
        run_on = {pool: stack.enter_context(suite.runner(pool)) for pool in pools}
        for name, job in suite.jobs.items():
            if name in runs:
                continue
            print(f"{folder.name}: {name}", file=sys.stderr)
            for pool, recorded in turns:
                label = "{}x{}".format(*pool)
                if recorded:
                    run_on[pool](job, folder / f"{name}.{label}.trace")
                else:
                    runs.setdefault(name, {}).setdefault(label, []).append(run_on[pool](job))
            kept.write_text(json.dumps(runs))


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
                point["rerun"] = walls[0] / median(walls[1:] or walls) - 1
                point["inside"] = [ours.low_s <= wall <= ours.high_s for wall in walls]
                point["width"] = (ours.high_s - ours.low_s) / ours.wall_s
                points.append(point)
                print(
                    f"{name:24}{recorded[0]}x{recorded[1]} -> {pool.workers}x{pool.threads}"
                    f"  real {median(walls):5.2f} ({min(walls):.2f}-{max(walls):.2f})"
                    f"  replay {ours.wall_s:5.2f} ({ours.low_s:.2f}-{ours.high_s:.2f})"
                    + "".join(f" {point[m]:+6.1%}" for m in ("replay", "amdahl", "list"))
                )
            chosen = size_pool(Study(trace, job), among=list(real)).recommended.pool
            regrets.append(median(real[chosen]) / min(map(median, real.values())) - 1)
    return points, regrets


def summarise(title, points, regrets):
    errors = {m: [abs(point[m]) for point in points] for m in METHODS}
    inside = [hit for point in points for hit in point["inside"]]
    print(
        f"{title}: {len(points)} points. Median (worst) error: "
        + ", ".join(f"{m} {median(e):.1%} ({max(e):.0%})" for m, e in errors.items())
        + f". Over 20% outside the real runs: {sum(point['outside'] > 0.2 for point in points)},"
        f" by up to {max(point['outside'] for point in points):.0%}."
        f" Runs in range {sum(inside) / len(inside):.0%},"
        f" median width {median(point['width'] for point in points):.1%}."
        f" Recommended pool within 10% of the best: {sum(r <= 0.1 for r in regrets)}"
        f" of {len(regrets)} (worst {max(regrets):.0%})."
    )


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--folder", type=Path, help="Keep the traces and the timings here.")
@click.option("--resume", is_flag=True, help="Skip the jobs that the folder already holds.")
@click.option("--score-only", is_flag=True, help="Score what the folder already holds.")
@click.option("--repeat", default=3)
def main(names, folder, resume, score_only, repeat):
    with tempfile.TemporaryDirectory() as scratch:
        folder, names = folder or Path(scratch), names or list(SUITES)
        for name in () if score_only else names:
            measure(SUITES[name], folder / name, repeat, resume)
        scores = {name: score(SUITES[name], folder / name) for name in names}
    sets = {name: [name] for name in names} | {
        "all late": [name for name in names if name.startswith("late")],
        "all CPU": [name for name in names if SUITES[name].pools != LARGE],
        "all": names,
    }
    for title, members in sets.items():
        if title in names or len(members) > 1:
            summarise(title, *([x for name in members for x in scores[name][i]] for i in (0, 1)))


if __name__ == "__main__":
    main()
