"""``dask scheduler --preload dasklimits.preload``: record every client, and show the live page."""

import asyncio
import logging
import pickle
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

import distributed

from dasklimits.recorder import ship
from dasklimits.recorder.history import History
from dasklimits.recorder.link import cannot_follow

logger = logging.getLogger("dasklimits")

_histories: WeakKeyDictionary[Any, History] = WeakKeyDictionary()


async def dask_setup(scheduler: Any) -> None:
    if not isinstance(scheduler, distributed.Scheduler):
        return  # workers get their probe from the scheduler
    plugin, handlers = (pickle.loads(ship.shipped(name)) for name in ("plugin", "handlers"))
    if moved := handlers.moved_internals(scheduler):
        logger.error(cannot_follow(distributed.__version__, moved))
        return
    history = await history_for(scheduler, ship.NAME)
    if history and not history.passive:
        history.passive = True
        plugin.Recorder.acquire(scheduler, ship.PROBE).history = history


async def history_for(scheduler: Any, recorder_name: str) -> History | None:
    """The scheduler's list of jobs, which the first call puts on its dashboard.

    None for a recorder of another version, whose rows this package may not understand.
    """
    if recorder_name != ship.NAME:
        return None
    if scheduler not in _histories:
        history = _histories[scheduler] = History()
        if getattr(scheduler.http_application, "applications", None):
            try:
                page = await asyncio.to_thread(import_module, "dasklimits.views.dashboard")
                page.mount(scheduler, history)
            except Exception:
                logger.exception("Cannot add the Limits page to the dashboard")
    return _histories[scheduler]
