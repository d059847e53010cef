"""The Trace and its file."""

from dasklimits.trace.file import load, save, to_bytes
from dasklimits.trace.model import Trace

__all__ = ["Trace", "load", "save", "to_bytes"]
