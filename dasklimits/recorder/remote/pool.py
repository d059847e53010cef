"""The pool as one recording sees it: its settings, and the workers that come and go."""

import time
from typing import Any

import dask.config


class Pool:
    def __init__(self, scheduler: Any, descriptions: dict[str, Any]) -> None:
        self.settings = _settings(scheduler)
        self.states = scheduler.workers
        self.workers: list[dict[str, Any]] = []
        self.numbers: dict[str, int] = {}  # by address
        self._threads: list[dict[Any, int]] = []
        for state in scheduler.workers.values():
            self.add(state, None)
            self.describe(state.address, descriptions.get(state.address, {}))

    def add(self, state: Any, now: float | None) -> None:
        self.numbers[state.address] = len(self.workers)
        self._threads.append({})
        self.workers.append(
            {
                "name": str(state.name),
                "address": state.address,
                "host": state.host,
                "threads": state.nthreads,
                "memory_limit": state.memory_limit or 0,
                "resources": _resources(state),
                "joined": now,
                "left": None,
            }
        )

    def describe(self, address: str, facts: dict[str, Any]) -> None:
        """Entries are replaced and never changed, so a copy of the list is a snapshot."""
        if (number := self.numbers.get(address)) is not None:
            self.workers[number] = {**self.workers[number], **facts}

    def read_resources(self) -> None:
        """A job may grant them itself, and no hook tells of that."""
        for address, state in self.states.items():
            if state.resources:
                self.describe(address, {"resources": _resources(state)})

    def thread(self, worker: int, ident: Any) -> int:
        threads = self._threads[worker]
        return threads.setdefault(ident, len(threads))


def _resources(state: Any) -> dict[str, float]:
    return {str(name): float(amount) for name, amount in (state.resources or {}).items()}


def _settings(scheduler: Any) -> dict[str, Any]:
    stealing = scheduler.periodic_callbacks.get("stealing")
    due = getattr(stealing, "_next_timeout", None)
    return {
        "saturation": float(scheduler.WORKER_SATURATION),
        "stealing": stealing is not None,
        "steal_interval_s": stealing.callback_time / 1000 if stealing else 1.0,
        "steal_due": due and due - time.time() + time.perf_counter(),
        "bandwidth": float(scheduler.bandwidth),
        "unknown_task_s": float(scheduler.UNKNOWN_TASK_DURATION),
        "spill_fraction": dask.config.get("distributed.worker.memory.target") or None,
    }
