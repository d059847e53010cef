"""A real compose pool, shared by the tests of this folder.

It has a project name, ports and a data folder of its own, so a pool that is already up is left
alone. ``stack`` has three workers before each test.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest
from distributed import Client

ROOT = Path(__file__).parents[2]
IMAGE = "dasklimits:local"


def succeeds(*command):
    found = shutil.which(command[0])
    return bool(found) and subprocess.run(command, capture_output=True).returncode == 0


def lacking(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.docker)
            item.add_marker(pytest.mark.timeout(900))  # the first one may build the image
            item.add_marker(pytest.mark.filterwarnings("ignore:Mismatched versions"))


class Stack:
    image = IMAGE
    root = ROOT

    def __init__(self, tool, data):
        self.tool = tool
        self.data = data
        self.project = f"limits{uuid.uuid4().hex[:8]}"
        self.port, self.dashboard_port = self.free_ports(2)
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.dashboard = f"http://127.0.0.1:{self.dashboard_port}"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("DASKLIMITS_")} | {
            "COMPOSE_FILE": str(ROOT / "docker-compose.yml"),
            "COMPOSE_PROJECT_NAME": self.project,
            "DASKLIMITS_DATA": str(data),
            "DASKLIMITS_PORT": str(self.port),
            "DASKLIMITS_DASHBOARD_PORT": str(self.dashboard_port),
        }

    @staticmethod
    def free_ports(count):
        sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        ports = [held.getsockname()[1] for held in sockets]
        for held in sockets:
            held.close()
        return ports

    @staticmethod
    def until(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, "waited too long"
            time.sleep(0.1)
        return found

    def run(self, *command, **options):
        done = subprocess.run(
            list(map(str, command)),
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            **{"env": self.env, "cwd": self.data, **options},
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def compose(self, *args):
        return self.run(*self.tool, *args)

    def containers(self, service=None):
        """What `docker inspect` says of the project's containers, stopped ones too."""
        filters = [f"--filter=label=com.docker.compose.project={self.project}"]
        if service:
            filters.append(f"--filter=label=com.docker.compose.service={service}")
        ids = self.run("docker", "ps", "-aq", *filters).split()
        return json.loads(self.run("docker", "inspect", *ids)) if ids else []

    def client(self):
        return Client(self.address, set_as_default=False)

    def scale(self, workers):
        with self.client() as client:
            if len(client.nthreads()) != workers:
                self.compose("up", "-d", "--no-recreate", "--scale", f"worker={workers}")
                self.until(lambda: len(client.nthreads()) == workers)

    def down(self):
        self.compose("down", "--remove-orphans")


@pytest.fixture(scope="session")
def compose_tools():
    if not succeeds("docker", "info"):
        lacking("There is no Docker engine.")
    tools = [("docker", "compose"), ("docker-compose",)]
    return [tool for tool in tools if succeeds(*tool, "version")] or lacking("There is no compose.")


@pytest.fixture(scope="session")
def image(compose_tools):
    """The image for this Python, on a base from Debian's packages or else the official one."""
    release = "{}.{}".format(*sys.version_info)
    if shutil.which("mmdebstrap") and release in ("3.11", "3.13"):
        command = ["sh", "cluster/build-offline.sh"]
    elif succeeds("docker", "pull", f"python:{release}-slim"):
        command = [*compose_tools[0], "build", "--build-arg", f"BASE=python:{release}-slim"]
    else:
        lacking("No base image can be pulled. Install mmdebstrap to make one.")
    subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHON": sys.executable}, check=True)
    return IMAGE


@pytest.fixture(scope="session")
def new_stack(image, tmp_path_factory):
    def make(tool):
        return Stack(tool, tmp_path_factory.mktemp("data folder").resolve())

    return make


@pytest.fixture(scope="package")
def running_stack(new_stack, compose_tools):
    stack = new_stack(compose_tools[0])
    if os.getuid() == 0:
        os.chown(stack.data, 4321, 4322)  # a user whom the image does not know
    try:
        stack.compose("up", "-d", "--scale", "worker=3")
        with stack.client() as client:
            client.wait_for_workers(3, timeout=120)
        yield stack
    finally:
        stack.down()


@pytest.fixture
def stack(running_stack):
    running_stack.scale(3)
    return running_stack
