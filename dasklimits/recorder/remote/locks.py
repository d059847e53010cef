"""How long a task waits for Dask's locks, and how long it holds them."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from distributed import Semaphore

from .layout import PER_WORKER, TRIVIAL_S
from .patches import Patches
from .threads import extras

# Each has a SerializableLock, which holds within one process. xarray's guards netCDF and HDF5.
_MODULES = ("dask.utils", "xarray.backends.locks")


@dataclass
class _Lease:
    wait: float = 0.0
    held: float = 0.0
    since: list[float] = field(default_factory=list)


def watch_locks(patches: Patches) -> None:
    """Harmless to repeat, as a task may be the first to import xarray."""
    local = [getattr(sys.modules.get(name), "SerializableLock", None) for name in _MODULES]
    for kind in (Semaphore, *local):
        if kind:
            patches.wrap(kind, "acquire", _timing_acquire)
            patches.wrap(kind, "release", _timing_release)
            if kind is not Semaphore:
                patches.wrap(kind, "__enter__", _timing_acquire)
                patches.wrap(kind, "__exit__", _timing_release)


def main_lease(leases: dict[tuple[str, int], _Lease]) -> tuple[str, int, float, float] | None:
    """The lock that a task held longest. Of locks taken together, every task names the same."""
    for lease in leases.values():
        lease.held += perf_counter() - lease.since[0] if lease.since else 0.0
    longest = max(lease.held for lease in leases.values())
    together = {name: lease for name, lease in leases.items() if lease.held >= 0.9 * longest}
    wait, identity = sum(lease.wait for lease in together.values()), min(together)
    if identity[1] == PER_WORKER and wait + longest < TRIVIAL_S:
        return None
    return (*identity, wait, together[identity].held)


def _lease(lock: Any) -> _Lease:
    if isinstance(lock, Semaphore):
        identity = (str(lock.name), int(lock.max_leases))
    else:
        identity = (str(lock.token), PER_WORKER)
    return extras().setdefault("leases", {}).setdefault(identity, _Lease())


def _timing_acquire(acquire: Callable[..., Any]) -> Callable[..., Any]:
    def timed(self: Any, *args: Any, **kwargs: Any) -> Any:
        asked = perf_counter()
        acquired = acquire(self, *args, **kwargs)
        lease, now = _lease(self), perf_counter()
        lease.wait += now - asked
        if acquired is True or acquired is None:
            lease.since.append(now)
        return acquired

    return timed


def _timing_release(release: Callable[..., Any]) -> Callable[..., Any]:
    def timed(self: Any, *args: Any, **kwargs: Any) -> Any:
        released = release(self, *args, **kwargs)
        lease = _lease(self)
        if lease.since:
            since = lease.since.pop()
            lease.held += 0.0 if lease.since else perf_counter() - since
        return released

    return timed
