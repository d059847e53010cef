"""What it costs a worker to send a result, which the size that Dask gives it does not tell."""

import gc
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import islice, pairwise
from threading import get_ident
from time import perf_counter, thread_time
from typing import Any

import msgpack
from dask.sizeof import sizeof
from distributed.protocol import dumps, to_serialize
from distributed.utils import nbytes

from .layout import NAME

_FEWEST_ITEMS, _MANY_ITEMS = 16, 200
_MOST_READINGS, _READING_PERIOD_S = 15, 0.1
_NOTABLE_S = 0.001
_MOST_WITH_COLLECTIONS = 3  # times the rest of a send
_HIDDEN_BYTES = 100_000
_BARE_BYTES = 100  # what Dask gives an object whose class it does not know
_DEEPEST, _MOST_PARTS = 2, 32
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__")


def describe_result(report: dict[str, Any], noted: dict[str, Any]) -> None:
    """Dask serialises four types item by item, and cannot weigh an object of the user's class."""
    result: Any = report.get("result")
    kind = type(result)
    if kind in (list, tuple, set, dict):
        if len(result) >= _FEWEST_ITEMS:
            noted["items"] = len(result)
    elif kind.__dictoffset__ and report.get("nbytes", _HIDDEN_BYTES) < _BARE_BYTES:
        with suppress(Exception):
            if (inside := _bytes_inside(result, _DEEPEST)) > _HIDDEN_BYTES:
                noted["opaque"] = inside


def _bytes_inside(value: Any, depth: int) -> int:
    """A class that says how it is pickled may leave out anything, as a memory map does."""
    kind = type(value)
    plain = all(getattr(kind, name) is getattr(object, name) for name in _PICKLING)
    if not (depth and plain and kind.__dictoffset__):
        return sizeof(value)
    return sum(_bytes_inside(part, depth - 1) for part in islice(vars(value).values(), _MOST_PARTS))


class ItemTimer:
    """What each of those items takes, timed on a list of its own.

    A machine may run at half its speed for a moment, so long results bring further readings.
    """

    def __init__(self) -> None:
        self._readings: list[float] = []
        self._next = 0.0

    def due(self, items: int) -> bool:
        wanted = items >= _MANY_ITEMS and len(self._readings) < _MOST_READINGS
        return wanted and perf_counter() > self._next

    def read(self) -> float:
        self._next, times = perf_counter() + _READING_PERIOD_S, []
        for _ in range(2):  # the first may find the caches cold
            began = perf_counter()
            dumps(to_serialize(list(range(_FEWEST_ITEMS))))
            times.append(perf_counter() - began)
        self._readings.append(min(times) / _FEWEST_ITEMS)
        return sorted(self._readings)[(len(self._readings) - 1) // 2]


def timing_replies(worker: Any, to_frames: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the call that turns each of the worker's messages into frames."""

    def timed(msg: Any, *args: Any, **kwargs: Any) -> Any:
        if type(msg) is not dict or msg.keys() != {"status", "data"}:  # as Worker.get_data replies
            return to_frames(msg, *args, **kwargs)
        with _Stopwatch() as watch:
            frames = to_frames(msg, *args, **kwargs)
        with suppress(Exception):
            _report(worker, list(msg["data"]), frames, watch.cpu_s)
        return frames

    return timed


class _Stopwatch:
    """One send stands for all of its step, so it must not hold what other sends will not pay.

    That is an import, or a collection of the whole heap that the send did little to bring on.
    """

    def __enter__(self) -> "_Stopwatch":
        self._thread, self._modules = get_ident(), len(sys.modules)
        self._collections, self._collecting_s, self._began = 0, 0.0, thread_time()
        gc.callbacks.append(self._collection)
        return self

    def _collection(self, phase: str, info: dict[str, int]) -> None:
        if get_ident() == self._thread:
            self._collections += phase == "stop"
            if info["generation"] == 2:
                self._collecting_s += thread_time() * (1 if phase == "stop" else -1)

    def __exit__(self, *error: object) -> None:
        gc.callbacks.remove(self._collection)
        rest_s = thread_time() - self._began - self._collecting_s
        # So many small collections lead to one of the whole heap.
        share = min(self._collections / max(math.prod(gc.get_threshold()[1:]), 1), 1)
        self.cpu_s = min(rest_s + share * self._collecting_s, _MOST_WITH_COLLECTIONS * rest_s)
        if len(sys.modules) != self._modules:
            self.cpu_s = math.nan


def _report(worker: Any, keys: list[Any], frames: list[Any], cpu_s: float) -> None:
    hidden = sum(map(nbytes, frames)) - sum(worker.state.tasks[key].nbytes for key in keys)
    if not (cpu_s > _NOTABLE_S * len(keys) or hidden > _HIDDEN_BYTES * len(keys)):
        return
    places = msgpack.loads(frames[0], use_list=False, strict_map_key=False)["data"].values()
    bounds = [*(place["__Serialized__"] for place in places), len(frames)]
    parts = [frames[first:end] for first, end in pairwise(bounds)]
    # The time goes into the bytes that are written anew. Buffers are only pointed to.
    written = [sum(len(frame) for frame in part if type(frame) is bytes) for part in parts]
    shares = [cpu_s * own / sum(written) for own in written]
    sent = zip(keys, shares, [sum(map(nbytes, part)) for part in parts], strict=True)
    worker.log_event(NAME, {"sent": tuple(sent)})
