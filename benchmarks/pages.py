"""The size and drawing time of a large report, and what an open live page costs a job.

Run from the repository's root: python -m benchmarks.pages [report] [live]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client

from benchmarks.browser import chromium, visit
from benchmarks.synthetic import map_reduce
from dasklimits.analysis.analyse import analyse
from dasklimits.trace import load
from dasklimits.views.page import analysis_page

DRAWS = 5


def report(browser, folder: Path, trace_path: Path | None) -> None:
    trace = load(trace_path) if trace_path else map_reduce(100_000)
    path = folder / "report.html"
    path.write_text(analysis_page(analyse(trace)), encoding="utf-8")
    draws = []
    for _ in range(DRAWS):
        with browser.new_context(offline=True) as context:
            page = context.new_page()
            start = time.perf_counter()
            visit(page, path.as_uri())
            draws.append(time.perf_counter() - start)
    print(f"report of {len(trace.tasks):,} tasks: {path.stat().st_size / 1e6:.2f} MB (target 5)")
    print(f"  draws in {statistics.median(draws):.2f} s, at worst {max(draws):.2f} (target 3)")


@contextmanager
def preloaded_pool(folder: Path):
    """A scheduler and two workers, each in a process of its own, as on a real pool."""
    shared = ["--scheduler-file", str(folder / "scheduler.json"), "--host", "127.0.0.1"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    scheduler = ["scheduler", "--port", "0", "--preload", "dasklimits.preload"]
    worker = ["worker", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
    with ExitStack() as stack:
        for role in (scheduler, worker, worker):
            command = [sys.executable, "-m", "dask", *role, *shared]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
        with Client(scheduler_file=shared[1]) as client:
            client.wait_for_workers(2)
            yield client


def trivial_job_s(address: str, tasks: int) -> float:
    with Client(address) as client:
        start = time.perf_counter()
        client.gather(client.map(abs, range(tasks), pure=False))
        return time.perf_counter() - start


def live(browser, folder: Path, tasks: int, pairs: int) -> None:
    page = browser.new_page()
    with preloaded_pool(folder) as client:
        url = client.dashboard_link.removesuffix("status") + "limits"

        def run(watched: bool) -> float:
            while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
                time.sleep(0.1)
            if watched:
                visit(page, url)
                page.wait_for_selector("#figures")
            else:
                page.goto("about:blank")
            time.sleep(0.5)
            wall_s = trivial_job_s(client.scheduler.address, tasks)
            print(f"  page {'open' if watched else 'closed'}: {wall_s:.2f} s", file=sys.stderr)
            return wall_s

        run(watched=False)
        orders = [(False, True), (True, False)]
        runs = [{watched: run(watched) for watched in orders[pair % 2]} for pair in range(pairs)]
    slowdowns = sorted(pair[True] / pair[False] - 1 for pair in runs)
    closed, opened = (statistics.median(pair[watched] for pair in runs) for watched in orders[0])
    print(f"{tasks:,} trivial tasks: {closed:.2f} s, and {opened:.2f} s with the live page open")
    print(f"  slowdown {statistics.median(slowdowns):+.1%} (target 5%), the median of the pairs")
    print("  " + " ".join(f"{slowdown:+.1%}" for slowdown in slowdowns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["report", "live"])
    parser.add_argument("--trace", type=Path, help="report on this, not on a calculated job")
    parser.add_argument("--tasks", type=int, default=2000, help="of the watched job")
    parser.add_argument("--pairs", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        if "report" in options.parts:
            report(browser, Path(folder), options.trace)
        if "live" in options.parts:
            live(browser, Path(folder), options.tasks, options.pairs)


if __name__ == "__main__":
    main()
