"""A client on the pool that the user chose: a running scheduler, or an embedded pool."""

import asyncio
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Security
from distributed.client import AllExit
from distributed.comm import get_address_host_port, normalize_address
from distributed.core import rpc
from distributed.utils import LoopRunner
from distributed.versions import VersionMismatchWarning

from dasklimits.config import setting
from dasklimits.errors import LimitsError
from dasklimits.pools import versions
from dasklimits.pools.embedded import embedded_pool
from dasklimits.views.terminal import say

_SCHEDULER_FILE_BYTES = 2**24
_TLS_SETTINGS = "distributed.comm.tls.ca-file, .client.cert and .client.key"


@contextmanager
def open_pool(
    scheduler: str | None = None,
    scheduler_file: Path | None = None,
    workers: int | None = None,
    threads: int | None = None,
) -> Iterator[Client]:
    """A client whose pool has workers. The dashboard's link goes to standard error."""
    address = chosen_address(scheduler, scheduler_file, workers, threads)
    logging.getLogger("asyncio").addFilter(_not_an_abandoned_gather)
    with connect(address) if address else embedded_pool(workers, threads) as client:
        say(f"Dashboard: {client.dashboard_link}")
        yield client


def chosen_address(
    scheduler: str | None, scheduler_file: Path | None, workers: int | None, threads: int | None
) -> str | None:
    """The scheduler that the options name, or None for an embedded pool.

    Any option overrides the address in Dask's configuration.
    """
    if scheduler is not None and scheduler_file:
        raise LimitsError("--scheduler and --scheduler-file each name a pool. Give one of them.")
    if workers is not None or threads is not None:
        if scheduler is not None or scheduler_file:
            raise LimitsError(
                "--workers and --threads size an embedded pool, and cannot resize a running "
                "scheduler's. Leave them out, or leave out the scheduler."
            )
        return None
    if scheduler_file:
        return _address(_read_scheduler_file(Path(scheduler_file)))
    if scheduler is not None:
        return _address(scheduler)
    configured = dask.config.get("scheduler-address", None)
    return _address(str(configured)) if configured else None


@contextmanager
def connect(address: str) -> Iterator[Client]:
    """A client of a running scheduler that answers, has workers and runs matching versions."""
    security = _security(address)
    runner = LoopRunner()
    runner.start()
    try:
        runner.run_sync(_examine, address, security)
    finally:
        runner.stop()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", VersionMismatchWarning)  # what is left is harmless
        with Client(address, security=security) as client:
            yield client


def _not_an_abandoned_gather(record: logging.LogRecord) -> bool:
    """After Ctrl-C, Dask would log one traceback for each future that it was gathering."""
    return not (record.exc_info and isinstance(record.exc_info[1], AllExit))


def _address(text: str) -> str:
    try:
        address = normalize_address(text.strip())
        host, port = get_address_host_port(address)
        if host and 0 < port < 2**16:
            return address
    except (ValueError, NotImplementedError):
        pass
    raise LimitsError(
        f"'{text}' is not a scheduler's address. Give a host and a port, "
        "as in tcp://127.0.0.1:8786."
    )


def _read_scheduler_file(path: Path) -> str:
    remedy = "Give the file that `dask scheduler --scheduler-file` wrote."
    try:
        with path.open("rb") as file:
            return str(json.loads(file.read(_SCHEDULER_FILE_BYTES))["address"])
    except OSError as error:
        raise LimitsError(f"Cannot read {path}: {error.strerror}. {remedy}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise LimitsError(f'{path} is not JSON with an "address". {remedy}') from error


def _security(address: str) -> Security:
    try:
        security = Security()
        context = security.get_connection_args("client")["ssl_context"]
    except (OSError, ValueError) as error:
        raise LimitsError(
            f"Cannot load the TLS certificates: {error}. "
            f"Check {_TLS_SETTINGS} in Dask's configuration."
        ) from error
    encrypted = address.startswith(("tls://", "wss://"))
    if encrypted and context is None:
        raise LimitsError(
            f"{address} needs TLS certificates. Set {_TLS_SETTINGS} in Dask's configuration."
        )
    if security.require_encryption and not encrypted:
        raise LimitsError(
            f"Dask's configuration requires encryption, and {address} has none. "
            "Give a tls:// address."
        )
    return security


async def _examine(address: str, security: Security) -> None:
    """Ask over plain calls, which still work where versions are too far apart for a Client."""
    patience = parse_timedelta(setting("connect-timeout"))
    async with rpc(
        address, timeout=patience, connection_args=security.get_connection_args("client")
    ) as scheduler:
        try:
            async with asyncio.timeout(patience):
                kind = (await scheduler.identity())["type"]
                installed = await scheduler.versions(packages=versions.EXTRA_PACKAGES)
        except Exception as error:  # whatever listens there may send anything
            raise LimitsError(_unreachable(address, patience)) from error
        if kind in ("Worker", "Nanny"):
            raise LimitsError(f"{address} is a Dask worker. Give its scheduler's address.")
        versions.check({"the scheduler": installed})
        await _wait_for_a_worker(scheduler, patience)
        versions.check(await _worker_versions(scheduler, patience))


def _unreachable(address: str, patience: float) -> str:
    if address.startswith("tls://"):
        remedy = "Check that it runs, uses TLS, and has certificates of the same authority"
    else:
        remedy = (
            "Check that it runs and that this is its own port (often 8786), with tls:// if it "
            "uses TLS"
        )
    return (
        f"No Dask scheduler answered at {address} within {patience:g} s. {remedy}; "
        "or give --workers in its place for an embedded pool."
    )


async def _wait_for_a_worker(scheduler: rpc, patience: float) -> None:
    try:
        async with asyncio.timeout(patience):
            while not (await scheduler.identity())["workers"]:
                await asyncio.sleep(0.1)
    except TimeoutError:
        raise LimitsError(
            f"The scheduler at {scheduler.address} has no workers. Start some with "
            f"`dask worker {scheduler.address}` or `docker compose up -d --scale worker=2`."
        ) from None


async def _worker_versions(scheduler: rpc, patience: float) -> dict[str, Any]:
    """Workers too busy to answer are no reason to refuse the job."""
    message = {"op": "versions", "packages": versions.EXTRA_PACKAGES}
    try:
        async with asyncio.timeout(patience):
            answers = await scheduler.broadcast(msg=message, on_error="ignore")
    except TimeoutError:
        return {}
    return {f"the worker at {address}": answer for address, answer in answers.items()}
