"""Defaults, kept in Dask's own configuration under ``limits``."""

from typing import Any

import dask.config

DEFAULTS = {
    "workers": 2,
    "threads": 1,
    "connect-timeout": "5s",
    "check-versions": True,
    "data-dir": None,
}

dask.config.update_defaults({"limits": DEFAULTS})


def setting(name: str) -> Any:
    return dask.config.get(f"limits.{name}")
