import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
from bokeh.util.token import generate_jwt_token, generate_session_id
from tornado.websocket import websocket_connect

from dasklimits import record
from dasklimits.trace import load
from dasklimits.trace.model import Outcome

HOST = (sys.executable, "-m", "dasklimits")
CHAIN = ("chain", "in.parquet", "--by", "region", "--value", "m3", "--partitions", "12", "--json")


@pytest.fixture
def check_table(stack):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"region": random.choice(list("abcde"), 24_000), "m3": random.gamma(2, 6, 24_000)}
    )
    frame.to_parquet(stack.data / "in.parquet", row_group_size=1000)
    expected = frame.groupby("region")["m3"].agg(["count", "sum", "mean", "min", "max"])

    def check(name):
        table = pd.read_parquet(stack.data / name)
        pd.testing.assert_frame_equal(table, expected.reset_index(), check_dtype=False)

    return check


@pytest.mark.parametrize("side", ["host", "client"])
def test_the_chain_runs_on_three_containers(stack, check_table, side):
    chain = (*CHAIN, "--out", f"{side}.parquet", "--trace", stack.data / f"{side}.trace")
    if side == "host":
        printed = stack.run(*HOST, *chain, "--scheduler", stack.address)
    else:
        printed = stack.compose("run", "--rm", "-T", "client", "dasklimits", *chain)
        written, folder = (stack.data / "client.parquet").stat(), stack.data.stat()
        assert (written.st_uid, written.st_gid) == (folder.st_uid, folder.st_gid)
    check_table(f"{side}.parquet")

    tally, trace = json.loads(printed), load(stack.data / f"{side}.trace")
    steps = {step["name"]: step["tasks"] for step in tally["steps"]}
    assert tally["complete"]
    assert (len(steps), steps["filter"], steps["local-reduce"], steps["write"]) == (7, 12, 12, 1)
    filters = trace.tasks.step == [step.name for step in trace.steps].index("filter")
    assert len(set(trace.tasks.worker[filters])) == 3
    assert len(stack.containers("worker")) == 3


def test_a_source_outside_the_data_folder_is_refused(stack, command, tmp_path):
    pd.DataFrame({"region": ["a"], "m3": [1.0]}).to_parquet(tmp_path / "in.parquet")
    done = command(*CHAIN, "--scheduler", stack.address, ok=False)
    assert "workers cannot see" in done.stderr


def test_the_dashboard_answers_and_only_loopback_is_published(stack):
    async def first_message():
        token = generate_jwt_token(generate_session_id())
        url = stack.dashboard.replace("http", "ws") + "/status/ws"
        connection = await websocket_connect(url, subprotocols=["bokeh", token])
        try:
            return json.loads(await connection.read_message())
        finally:
            connection.close()

    for page in ("status", "limits"):
        assert urlopen(f"{stack.dashboard}/{page}").status == 200
    assert asyncio.run(first_message())["msgtype"] == "ACK"

    published = [
        (container["Config"]["Labels"]["com.docker.compose.service"], port, binding["HostIp"])
        for container in stack.containers()
        for port, bindings in container["NetworkSettings"]["Ports"].items()
        for binding in bindings or ()
    ]
    assert sorted(published) == [
        ("scheduler", "8786/tcp", "127.0.0.1"),
        ("scheduler", "8787/tcp", "127.0.0.1"),
    ]
    with pytest.raises(OSError):  # a port on every interface would answer here too
        socket.create_connection(("127.0.0.2", stack.port), timeout=5)


def test_a_worker_comes_back_after_its_container_ends(stack):
    with stack.client() as client:
        before = set(client.nthreads())
        victim = min(before)
        name = client.run(socket.gethostname, workers=[victim])[victim]
        stack.run("docker", "exec", "--user", stack.data.stat().st_uid, name, "sh", "-c", "kill 1")
        stack.until(lambda: len(set(client.nthreads()) - {victim}) == 3)
    assert json.loads(stack.run("docker", "inspect", name))[0]["RestartCount"] == 1


def test_killing_a_container_in_mid_job_still_gives_the_table(stack, check_table):
    def freeze_after_a_local_reduce(dask_worker):
        class Freeze:
            def transition(self, key, start, finish, **kwargs):
                if finish == "memory" and "local-reduce" in str(key):
                    open("frozen", "w").close()
                    time.sleep(600)

        dask_worker.plugins["freeze"] = Freeze()
        return socket.gethostname()

    with stack.client() as client:
        victim = min(client.nthreads())
        name = client.run(freeze_after_a_local_reduce, workers=[victim])[victim]
    chain = (*HOST, *CHAIN, "--out", "kept.parquet", "--trace", "kill.trace")
    with subprocess.Popen(
        [*chain, "--scheduler", stack.address], cwd=stack.data, stdout=subprocess.PIPE
    ) as job:
        try:
            stack.until(lambda: (stack.data / "frozen").exists() or job.poll() is not None)
            assert job.poll() is None
        finally:
            stack.run("docker", "rm", "--force", name)
        job.communicate()
    assert job.returncode == 0
    check_table("kept.parquet")
    assert sum(worker.left is not None for worker in load(stack.data / "kill.trace").workers) == 1


def test_scaling_from_one_to_four_in_mid_job_is_recorded(running_stack):
    stack = running_stack

    def wait_for_gate(index):
        while not os.path.exists("gate"):
            time.sleep(0.02)

    stack.scale(1)
    with stack.client() as client, record(client=client) as recording:
        futures = client.map(wait_for_gate, range(24))
        stack.until(lambda: any(client.processing().values()))
        stack.scale(4)
        stack.until(lambda: all(client.processing().values()))
        (stack.data / "gate").touch()
        client.gather(futures)
    trace = recording.trace
    done = trace.tasks.outcome == Outcome.DONE
    assert trace.complete
    assert done.sum() == 24
    assert len(set(trace.tasks.worker[done])) == 4
    assert sum(worker.joined > trace.submissions.received[0] for worker in trace.workers) == 3


def test_a_sweep_scales_the_service_and_restores_it(stack):
    (stack.data / "job.py").write_text(
        "import time\n"
        "from distributed import Client\n"
        "with Client() as client:\n"
        "    client.gather(client.map(time.sleep, [0.05] * 12, pure=False))\n"
    )
    options = ("--workers", "1,2,4", "--repeat", "1", "--no-warm-up", "--compose", "--json")
    swept = json.loads(stack.run(*HOST, "sweep", "job.py", *options, "--trace", "sweep.trace"))
    assert [point["workers"] for point in swept["points"]] == [1, 2, 4]
    assert all(point["wall_s"] >= 0.6 / point["workers"] for point in swept["points"])
    assert all(point["predicted_s"] > 0 for point in swept["points"])
    assert [worker.quota for worker in load(stack.data / "sweep.trace").workers] == [1]
    assert [worker["State"]["Running"] for worker in stack.containers("worker")] == [True] * 3
