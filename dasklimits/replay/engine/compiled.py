"""The engine under numba. Importing this takes half a second."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path

import numba

from dasklimits.replay.engine import loop
from dasklimits.replay.engine.linking import register_rule
from dasklimits.replay.engine.pointers import addresses, state_at
from dasklimits.replay.engine.state import State

_RULES = (
    "cancelling client clock data gil heaps loop occupancy placement quota running scheduler "
    "stealing worker"
)


@cache
def compiled_run() -> Callable[[State], object]:
    for name in _RULES.split():
        module = import_module(f"{__package__}.{name}")
        for _, rule in inspect.getmembers(module, inspect.isfunction):
            if rule.__module__ == module.__name__:
                register_rule(rule)

    # numba's cache watches this file alone, and the values in the closure.
    sources = sorted(Path(__file__).parent.glob("*.py"))
    version = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
    stamp = int(version, 16)

    def run_at(address: int) -> int:
        loop.run(state_at(address))  # type: ignore[call-arg]
        return stamp

    try:
        compiled = numba.njit(run_at, cache=True, nogil=True)
    except RuntimeError:  # there is no folder that it may write to
        compiled = numba.njit(run_at, nogil=True)

    compiled.compile((numba.intp,))

    def run(state: State) -> None:
        table = addresses(state)
        compiled(table.ctypes.data)

    return run
