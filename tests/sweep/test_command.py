import json
import os
import signal
import time

import pytest
from click.testing import CliRunner

from dasklimits.cli import main
from dasklimits.trace import load
from tests.pools.terminal_job import start_as_from_a_terminal

JOB = """
import sys, time
from distributed import Client

if __name__ == "__main__":
    with open("runs", "a") as runs:
        print(*sys.argv[1:], file=runs)
    print("from the script")
    with Client(n_workers=7) as client:
        client.gather(client.map(lambda index: time.sleep(0.05), range(4)))
"""


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COMPOSE_FILE", "absent.yml")

    def run(*args, script=JOB):
        (tmp_path / "job.py").write_text(script)
        return CliRunner().invoke(main, ["sweep", "job.py", *args], catch_exceptions=False)

    return run


def test_embedded_pools_are_warmed_up_and_measured(sweep, tmp_path):
    options = ["--workers", "2,1", "--repeat", "1", "--trace", "job.trace", "--html", "job.html"]
    done = sweep(*options, "--json", "--", "--size", "3")
    swept = json.loads(done.stdout)
    assert [(p["workers"], len(p["runs_s"])) for p in swept["points"]] == [(1, 1), (2, 1)]
    assert all(p["wall_s"] >= 0.2 / p["workers"] for p in swept["points"])
    assert (tmp_path / "runs").read_text() == "--size 3\n" * 4
    assert "[2/2] 2 workers" in done.stderr
    trace = load(tmp_path / "job.trace")
    assert (len(trace.workers), len(trace.tasks)) == (1, 4)
    assert "Karp-Flatt" in (tmp_path / "job.html").read_text()


def test_users_on_a_running_pool_are_measured_against_one(sweep, pool, tmp_path):
    options = ["--users", "2", "--repeat", "1", "--no-warm-up", "--json"]
    swept = json.loads(sweep("--scheduler", pool.scheduler_address, *options).stdout)
    assert [(p["workers"], p["users"]) for p in swept["points"]] == [(4, 1), (4, 2)]
    assert len((tmp_path / "runs").read_text().splitlines()) == 3


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("raise ValueError('its own mistake')", "its own mistake"),
        ("from distributed import Client\nClient()", "no Dask task"),
    ],
)
def test_a_script_without_a_finished_job_is_an_error(sweep, pool, script, message):
    done = sweep("--scheduler", pool.scheduler_address, "--users", "1", script=script)
    assert (done.exit_code, done.stdout) == (1, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--compose", "--threads", "2"], "DASKLIMITS_THREADS"),
        (["--scheduler", "127.0.0.1:1"], "cannot resize"),
        (["--scheduler", "127.0.0.1:1", "--workers", "1,2"], "cannot resize"),
        (["--trace", "job.py"], "would replace"),
        (["--workers", "1,1000000"], "memory holds"),
        (["--users", "1000000"], "memory holds"),
        (["--compose"], "compose"),
    ],
)
def test_bad_options_run_nothing(sweep, tmp_path, args, message):
    done = sweep(*args)
    assert done.exit_code == 1
    assert message in done.stderr
    assert not (tmp_path / "runs").exists()


def test_an_interrupted_sweep_reports_its_finished_runs(tmp_path):
    stall = "\n    if len(open('runs').readlines()) > 1: time.sleep(600)\n"
    (tmp_path / "job.py").write_text(JOB + stall)
    runs = tmp_path / "runs"
    runs.touch()
    job = start_as_from_a_terminal(
        tmp_path, "-m", "dasklimits", "sweep", "job.py", "--no-warm-up", "--json"
    )
    while len(runs.read_text().splitlines()) < 2:
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.05)
    os.killpg(job.pid, signal.SIGINT)
    out, err = job.communicate(timeout=120)
    assert job.returncode == 130, err
    swept = json.loads(out)
    assert not swept["complete"]
    assert [(p["workers"], len(p["runs_s"])) for p in swept["points"]] == [(1, 1)]
    assert "Traceback" not in err
