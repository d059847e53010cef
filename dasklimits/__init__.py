"""A scaling analyser for Dask jobs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dasklimits.errors import LimitsError
    from dasklimits.recorder.recording import Recording, record

__all__ = ["LimitsError", "Recording", "record"]


def __getattr__(name: str) -> Any:
    """Every ``dask`` command imports this package, so its names load on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "errors" if name == "LimitsError" else "recorder.recording"
    return getattr(import_module(f"{__name__}.{home}"), name)
