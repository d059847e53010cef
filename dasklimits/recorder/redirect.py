"""Sends a script's own Client and LocalCluster to the pool that the user chose."""

import inspect
import multiprocessing.spawn
from collections.abc import Callable
from typing import Any

from distributed import Client, Future, LocalCluster
from distributed.core import Status
from distributed.utils import NoOpAwaitable

from dasklimits.errors import LimitsError
from dasklimits.recorder.link import address_of
from dasklimits.recorder.remote.patches import Patches

_KEPT = "loop timeout set_as_default asynchronous name heartbeat_interval serializers deserializers"


class BorrowedCluster:
    """Takes the place of a script's LocalCluster. The script cannot resize or close the pool."""

    status = Status.running

    def __init__(self, pool: Client, asynchronous: bool) -> None:
        self._pool = pool
        self.asynchronous = asynchronous
        self.scheduler_address = address_of(pool)
        self.dashboard_link = pool.dashboard_link

    @property
    def scheduler_info(self) -> dict[str, Any]:
        return self._pool.scheduler_info()

    @property
    def workers(self) -> dict[str, Any]:
        return self._pool.nthreads()

    def get_client(self) -> Client:
        return Client(self, asynchronous=self.asynchronous)

    def close(self, *args: Any, **kwargs: Any) -> Any:
        return NoOpAwaitable() if self.asynchronous else None

    scale = adapt = wait_for_workers = close

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"The script runs on the pool given to dasklimits, which has no '{name}' of a "
            "LocalCluster. Leave out --workers and --scheduler to use the script's own cluster."
        )

    def __enter__(self) -> "BorrowedCluster":
        return self

    def __exit__(self, *error: object) -> None:
        pass

    async def __aenter__(self) -> "BorrowedCluster":
        return self

    async def __aexit__(self, *error: object) -> None:
        pass

    def __await__(self) -> Any:
        return self.__aenter__().__await__()


def redirect(patches: Patches, pool: Client, embedded: bool) -> None:
    signature = inspect.signature(Client.__init__)

    def borrow(cluster: Any, *args: Any, **options: Any) -> None:
        _provide(pool, options.get("resources") or {}, embedded)
        cluster.__class__ = BorrowedCluster
        BorrowedCluster.__init__(cluster, pool, options.get("asynchronous", False))

    def connecting(init: Callable[..., None]) -> Callable[..., None]:
        def connect(client: Client, *args: Any, **kwargs: Any) -> None:
            given = signature.bind(client, *args, **kwargs).arguments
            kept = {name: given[name] for name in _KEPT.split() if name in given}
            cluster = given.get("address")
            if cluster is None and "scheduler_file" not in given:
                asynchronous = kept.get("asynchronous", False)
                cluster = LocalCluster(asynchronous=asynchronous, **given.get("kwargs", {}))
            borrowed = isinstance(cluster, BorrowedCluster)
            where = cluster if borrowed else address_of(pool)
            init(client, where, security=pool.security, **kept)

        return connect

    def sparing(restart: Callable[..., Any]) -> Callable[..., Any]:
        """A script that restarts its own cluster must not restart a pool that others use."""

        def spared(client: Client, *args: Any, **kwargs: Any) -> Any:
            if isinstance(client.cluster, BorrowedCluster) and not embedded:
                return client.cancel([Future(key, client) for key in list(client.futures)])
            return restart(client, *args, **kwargs)

        return spared

    patches.wrap(LocalCluster, "__init__", lambda _: borrow)
    patches.wrap(Client, "__init__", connecting)
    patches.wrap(Client, "shutdown", lambda _: lambda client: client.close())
    patches.wrap(Client, "restart", sparing)
    patches.wrap(Client, "wait_for_workers", _content_with_the_pool)


def _content_with_the_pool(wait_for_workers: Callable[..., Any]) -> Callable[..., Any]:
    """The script may expect more workers than the chosen pool will ever have."""
    return lambda client, n_workers=1, timeout=None: client.sync(client._wait_for_workers, 1)


def _provide(pool: Client, resources: dict[str, float], embedded: bool) -> None:
    """Tasks that need the resources of the script's own workers would wait for ever."""
    if not resources:
        return
    if embedded:

        async def offer(dask_worker: Any) -> None:
            await dask_worker.set_resources(**resources)

        pool.run(offer)
    offered = pool.run_on_scheduler(
        lambda dask_scheduler: [name for name, at in dask_scheduler.resources.items() if at]
    )
    if missing := sorted(set(resources) - set(offered)):
        raise LimitsError(
            f"The script gives its workers the resource {missing[0]}, which this pool lacks. "
            f"Start the workers with DASK_DISTRIBUTED__WORKER__RESOURCES__{missing[0]}=1."
        )


def keep_script_from_workers(patches: Patches) -> None:
    """A spawned process imports the main script, which here may have no ``__main__`` guard."""

    def without_main(prepare: Callable[[str], dict[str, Any]]) -> Callable[[str], dict[str, Any]]:
        def prepared(name: str) -> dict[str, Any]:
            data = prepare(name)
            if name.startswith("Dask Worker"):
                data.pop("init_main_from_path", None)
            return data

        return prepared

    patches.wrap(multiprocessing.spawn, "get_preparation_data", without_main)
