import json
import os
import re
import socket
import sys

import pandas as pd


def test_the_default_ports_are_on_loopback_under_each_tool(new_stack, compose_tools):
    for tool in compose_tools:
        stack = new_stack(tool)
        env = {name: value for name, value in stack.env.items() if "DASKLIMITS" not in name}
        config = stack.run(*tool, "config", env=env | {"PWD": str(stack.data)})
        assert sorted(set(re.findall(r"\b878\d\b", config))) == ["8786", "8787"]
        assert len(re.findall(r"host_ip: 127.0.0.1|- 127.0.0.1:878", config)) == 2
        assert f"target: {stack.data}" in " ".join(config.split())


def test_up_with_settings_then_sample_data_then_down(new_stack, compose_tools, command, tmp_path):
    """On the other tool than the shared pool's, where there are two."""

    def inside(dask_worker):
        import pyarrow

        limit = dask_worker.memory_manager.memory_limit
        return os.geteuid() != 0, dask_worker.state.nthreads, limit, pyarrow.cpu_count()

    stack = new_stack(compose_tools[-1])
    stack.env |= {"DASKLIMITS_THREADS": "2", "DASKLIMITS_CPUS": "1.5", "DASKLIMITS_MEMORY": "1g"}
    sample = ("chain", "--rows", "3199", "--partitions", "8", "--out", "table.csv", "--json")
    try:
        stack.compose("up", "-d", "--scale", "worker=1")
        (scheduler,), (worker,) = stack.containers("scheduler"), stack.containers("worker")
        assert scheduler["State"]["Health"]["Status"] == "healthy"
        assert worker["HostConfig"]["Memory"] == 2**30
        assert worker["HostConfig"]["NanoCpus"] == 1.5e9
        with stack.client() as client:
            client.wait_for_workers(1, timeout=120)
            assert list(client.run(inside).values()) == [(True, 2, 10**9, 1)]

        from_client = stack.compose("run", "--rm", "-T", "client", "dasklimits", *sample)
        from_host = command(*sample, "--scheduler", stack.address)
        assert json.loads(from_client)["shuffled_records"] == 40
        assert from_host.json["shuffled_records"] == 40
        assert (stack.data / "table.csv").read_text() == (tmp_path / "table.csv").read_text()
    finally:
        stack.down()
    assert stack.containers() == []
    assert stack.project not in stack.run("docker", "network", "ls")
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", stack.port)) != 0


def test_commands_work_on_a_tls_pool_set_up_as_documented(new_stack, compose_tools):
    stack = new_stack(compose_tools[0])
    (stack.data / "certs").mkdir()
    stack.run(
        "sh", "-c", re.search("openssl req .*", (stack.root / "docs/compose.md").read_text())[0]
    )
    settings = stack.root / "cluster/tls.env"
    env = stack.env | dict(re.findall(r"(?m)^(\w+)=(.*)$", settings.read_text()))
    address = f"tls://127.0.0.1:{stack.port}"
    (stack.data / "job.py").write_text(
        "from distributed import Client\nassert Client().submit(abs, -1).result() == 1\n"
    )
    nodes = []

    def node(*command):
        docker = ["docker", "run", "-d", "--network", "host", "--env-file", settings]
        docker += ["-v", f"{stack.data}:{stack.data}", "-w", stack.data]
        docker += ["-e", f"DASK_LIMITS__DATA_DIR={stack.data}", stack.image, "dask", *command]
        loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        nodes.append(stack.run(*docker, *loopback).strip())

    def dasklimits(*args):
        command = [sys.executable, "-m", "dasklimits", *args, "--scheduler", address, "--json"]
        patient = env | {"DASK_LIMITS__CONNECT_TIMEOUT": "120s"}
        return json.loads(stack.run(*command, env=patient))

    try:
        node("scheduler", "--port", stack.port, "--preload", "dasklimits.preload")
        node("worker", address, "--nthreads", "1")
        assert dasklimits("chain", "--rows", "3199", "--out", "table.csv")["complete"]
        assert len(pd.read_csv(stack.data / "table.csv")) == 5
        swept = dasklimits("sweep", "job.py", "--users", "1", "--repeat", "1", "--no-warm-up")
        assert swept["complete"]
    finally:
        stack.run("docker", "rm", "--force", *nodes)
