import json
import subprocess
import sys

import pytest
from distributed import Client, LocalCluster
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def pool():
    """Four worker processes of one thread, shared by every test that leaves them as they were."""
    with LocalCluster(
        n_workers=4,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield cluster


@pytest.fixture
def client(pool):
    with Client(pool.scheduler_address) as client:
        yield client


@pytest.fixture
def command(tmp_path):
    """Run `dasklimits ARGS` in an empty folder. With --json, `.json` holds the parsed output."""

    def run(*args, ok=True, **options):
        done = subprocess.run(
            [sys.executable, "-m", "dasklimits", *map(str, args)],
            capture_output=True,
            text=True,
            **{"cwd": tmp_path, **options},
        )
        assert (done.returncode == 0) == ok, done.stderr
        if ok and "--json" in args:
            done.json = json.loads(done.stdout, parse_constant=pytest.fail)
        return done

    return run
