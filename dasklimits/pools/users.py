"""Copies of a script that start together on one pool, each from a process of its own."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from distributed import Client

from dasklimits.errors import LimitsError
from dasklimits.pools.embedded import end_descendants
from dasklimits.trace import load
from dasklimits.trace.model import Outcome, Trace


def run_together(client: Client, command: Sequence[str], users: int) -> list[Trace]:
    """Run ``command``, a script and its arguments, once for each user."""
    assert client.scheduler
    pool = "embedded" if client.cluster else "running"
    args = [str(client.scheduler.address), pool, str(users), *command]
    with tempfile.TemporaryDirectory(prefix="dasklimits-") as folder, ExitStack() as stack:
        paths = [Path(folder, f"{user}.trace") for user in range(users)]
        copies = {path: _start(stack, path, args) for path in paths}
        for copy in copies.values():
            assert copy.stdout
            copy.stdout.readline()
        for copy in copies.values():
            assert copy.stdin
            with suppress(BrokenPipeError):
                copy.stdin.write(b"\n")
        while copies:
            time.sleep(0.05)
            for path in [path for path, copy in copies.items() if copy.poll() is not None]:
                _check_exit(copies.pop(path).returncode, path, command[0])
        traces = [load(path) for path in paths]
    _check_separate(traces, command[0])
    return traces


def _start(stack: ExitStack, trace: Path, args: Sequence[str]) -> subprocess.Popen[bytes]:
    with trace.with_suffix(".log").open("wb") as log:
        copy = subprocess.Popen(
            [sys.executable, "-P", "-m", "dasklimits.pools.user", str(trace), *args],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
        )
    stack.enter_context(copy)
    stack.callback(_end, copy)
    return copy


def _end(copy: subprocess.Popen[bytes]) -> None:
    if copy.poll() is None:
        end_descendants(copy.pid)
        copy.kill()


def _check_exit(status: int, trace: Path, script: str) -> None:
    if status == 0 and trace.exists():
        return
    with trace.with_suffix(".log").open(errors="replace") as log:
        shutil.copyfileobj(log, sys.stderr)
    raise LimitsError(
        f"{script} ended with status {status} and no finished job; its output is above. "
        f"Try it alone with `dasklimits run {script}`."
    )


def _check_separate(traces: Sequence[Trace], script: str) -> None:
    """Work that Dask shared between users would pass for perfect scaling."""
    ran = [set(trace.tasks.key[trace.tasks.outcome == Outcome.DONE]) for trace in traces]
    if not any(ran):
        raise LimitsError(f"{script} ran no Dask task, so there is nothing to measure.")
    all_ran = set().union(*ran)
    seen: set[str] = set()
    for trace in traces:
        own = all_ran.intersection(trace.tasks.key)
        if not own or own & seen:
            raise LimitsError(
                f"Copies of {script} use the same keys, such as {min(own & seen or all_ran)}, so "
                "Dask ran that work once for all users. Leave out the name that the script gives "
                "it, or add a uuid to the name."
            )
        seen |= own
