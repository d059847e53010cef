"""Carries the modules in ``remote`` to a pool as source text, inside an ordinary pickle."""

import hashlib
import pickle
from importlib.resources import files
from typing import Any

_IN_IMPORT_ORDER = (
    "layout patches threads locks bytecode databases holds coordination sending sampler probe "
    "pool store log handlers plugin stream"
)
_SOURCES = {
    module: files("dasklimits.recorder.remote").joinpath(f"{module}.py").read_text("utf-8")
    for module in _IN_IMPORT_ORDER.split()
}

# Two versions of the recorder can share a pool, each under its own name.
NAME = "dasklimits_" + hashlib.sha256(repr(_SOURCES).encode()).hexdigest()[:8]

_LOADER = """
import sys, types
package = sys.modules.setdefault(name, types.ModuleType(name))
package.__path__ = []
for module, source in sources.items():
    if not hasattr(package, module):
        loaded = sys.modules[f"{name}.{module}"] = types.ModuleType(f"{name}.{module}")
        loaded.__package__ = name
        exec(compile(source, f"<dasklimits.recorder.remote.{module}>", "exec"), vars(loaded))
        setattr(package, module, loaded)
"""


class _Shipped:
    def __init__(self, expression: str) -> None:
        self.expression = expression

    def __reduce__(self) -> tuple[Any, ...]:
        scope = {"loader": _LOADER, "name": NAME, "sources": _SOURCES}
        return eval, (f"exec(loader, globals()) or package.{self.expression}", scope)


def shipped(expression: str) -> bytes:
    """A pickle that loads as the value of ``expression``, such as ``probe.Probe()``."""
    return pickle.dumps(_Shipped(expression))


PROBE = shipped("probe.Probe()")
