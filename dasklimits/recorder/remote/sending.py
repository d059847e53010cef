"""What it costs a worker to send a result, which the size that Dask gives it does not tell."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import pairwise
from time import perf_counter, thread_time
from typing import Any

import msgpack
from distributed.protocol import dumps, to_serialize
from distributed.utils import nbytes

from .layout import NAME

_FEWEST_ITEMS = 16
_NOTABLE_S = 0.001
_HIDDEN_BYTES = 100_000


def count_items(result: Any) -> int:
    """Dask serialises these four types item by item, and any other object whole."""
    many = type(result) in (list, tuple, set, dict) and len(result) >= _FEWEST_ITEMS
    return len(result) if many else 0


@cache
def item_s() -> float:
    """What each of those items takes at least, timed on a list of its own."""
    times = []
    for _ in range(4):
        began = perf_counter()
        dumps(to_serialize(list(range(_FEWEST_ITEMS))))
        times.append(perf_counter() - began)
    return min(times) / _FEWEST_ITEMS


def timing_replies(worker: Any, to_frames: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the call that turns each of the worker's messages into frames."""

    def timed(msg: Any, *args: Any, **kwargs: Any) -> Any:
        if type(msg) is not dict or msg.keys() != {"status", "data"}:  # as Worker.get_data replies
            return to_frames(msg, *args, **kwargs)
        began = thread_time()
        frames = to_frames(msg, *args, **kwargs)
        with suppress(Exception):
            _report(worker, list(msg["data"]), frames, thread_time() - began)
        return frames

    return timed


def _report(worker: Any, keys: list[Any], frames: list[Any], cpu_s: float) -> None:
    hidden = sum(map(nbytes, frames)) - sum(worker.state.tasks[key].nbytes for key in keys)
    if cpu_s <= _NOTABLE_S * len(keys) and hidden <= _HIDDEN_BYTES * len(keys):
        return
    places = msgpack.loads(frames[0], use_list=False, strict_map_key=False)["data"].values()
    bounds = [*(place["__Serialized__"] for place in places), len(frames)]
    parts = [frames[first:end] for first, end in pairwise(bounds)]
    # The time goes into the bytes that are written anew. Buffers are only pointed to.
    written = [sum(len(frame) for frame in part if type(frame) is bytes) for part in parts]
    shares = [cpu_s * own / sum(written) for own in written]
    sent = zip(keys, shares, [sum(map(nbytes, part)) for part in parts], strict=True)
    worker.log_event(NAME, {"sent": tuple(sent)})
