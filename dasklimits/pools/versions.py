"""Differences between the client's software and a pool's that break a run."""

from collections.abc import Mapping
from typing import Any

import dask.config
from distributed.versions import get_versions

from dasklimits.errors import LimitsError
from dasklimits.views.terminal import say

EXTRA_PACKAGES = ("dasklimits", "pyarrow")

# Package -> the leading parts of its version that must agree. Functions travel as one Python
# release's bytecode, and graphs as pickles of Dask's private classes.
_REQUIRED = {"python": 2, "dask": 2, "distributed": 2, "dasklimits": 2}
# These break only a job that sends their objects between client and pool.
_ADVISED = {"numpy": 1, "pandas": 1, "pyarrow": 1}


def check(nodes: Mapping[str, Mapping[str, Any]]) -> None:
    """Compare this process with ``nodes``: what Dask's ``get_versions`` gave on each, by name."""
    if not dask.config.get("limits.check-versions", True):
        return
    here = get_versions(EXTRA_PACKAGES)["packages"]
    notes = {}
    for name, node in nodes.items():
        there = node["packages"]
        if broken := _differing(_REQUIRED, here, there):
            raise LimitsError(
                f"This client has {_listed(broken, here)} but {name} has "
                f"{_listed(broken, there)}, and they cannot run each other's tasks. "
                f"{_remedy(broken, there)}"
            )
        for package in _differing(_ADVISED, here, there):
            notes[package] = (
                f"This client has {package} {here[package]} but {name} has {there[package]}. "
                "If the job fails to send or gather data, install the same version on both."
            )
    for note in notes.values():
        say(note)


def _differing(
    packages: Mapping[str, int], here: Mapping[str, str], there: Mapping[str, str]
) -> list[str]:
    return [
        package
        for package, parts in packages.items()
        if here.get(package)
        and there.get(package)
        and here[package].split(".")[:parts] != there[package].split(".")[:parts]
    ]


def _listed(packages: list[str], installed: Mapping[str, str]) -> str:
    return ", ".join(
        f"Python {_release(installed)}" if name == "python" else f"{name} {installed[name]}"
        for name in packages
    )


def _release(installed: Mapping[str, str]) -> str:
    return ".".join(installed["python"].split(".")[:2])


def _remedy(packages: list[str], there: Mapping[str, str]) -> str:
    steps = [f"use Python {_release(there)}"] if "python" in packages else []
    if pins := " ".join(f"{name}=={there[name]}" for name in packages if name != "python"):
        steps.append(f"run `pip install {pins}`")
    return (
        f"To match it, {' and '.join(steps)} here; on a compose pool, put "
        "`docker compose run --rm client` before the command."
    )
