"""The engine under numba. Importing this takes half a second, and its first use compiles."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numba
from numba.extending import register_jitable

from dasklimits.replay.engine import (
    clock,
    data,
    heaps,
    loop,
    occupancy,
    placement,
    scheduler,
    stealing,
    worker,
)
from dasklimits.replay.engine.state import State


@cache
def compiled_run() -> Callable[[State], object]:
    for module in (clock, data, heaps, loop, occupancy, placement, scheduler, stealing, worker):
        for _, rule in inspect.getmembers(module, inspect.isfunction):
            if rule.__module__ == module.__name__:
                # The rules allocate nothing, so they need no reference counts.
                register_jitable(_nrt=False, error_model="numpy", forceinline=True)(rule)

    # numba's cache watches this file alone, and the values in the closure.
    sources = sorted(Path(__file__).parent.glob("*.py"))
    version = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
    stamp = int(version, 16)

    def run(state: State) -> int:
        loop.run(state)
        return stamp

    try:
        return numba.njit(run, cache=True, nogil=True)
    except RuntimeError:  # there is no folder that it may write to
        return numba.njit(run, nogil=True)
