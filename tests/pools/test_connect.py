import json
import socket

import dask.config
import pytest
from distributed import LocalCluster, Security
from distributed.versions import get_versions

from dasklimits.errors import LimitsError
from dasklimits.pools import versions
from dasklimits.pools.connect import chosen_address, open_pool
from dasklimits.recorder.remote.handlers import uncache


def refusal(**options):
    with (
        dask.config.set({"limits.connect-timeout": options.pop("patience", "20s")}),
        pytest.raises(LimitsError) as caught,
        open_pool(**options),
    ):
        pass
    return str(caught.value)


@pytest.fixture
def small_pool():
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield cluster


def test_address_file_and_configuration_each_reach_the_scheduler(small_pool, tmp_path):
    address = small_pool.scheduler_address
    file = tmp_path / "scheduler.json"
    file.write_text(json.dumps({"address": address}))
    for options, configured in [
        ({"scheduler": address.removeprefix("tcp://")}, None),
        ({"scheduler_file": file}, "overridden"),
        ({}, address),
    ]:
        with dask.config.set(scheduler_address=configured), open_pool(**options) as client:
            assert client.scheduler.address == address
            assert client.submit(abs, -3).result() == 3


def test_a_pool_size_overrides_the_configured_address():
    with dask.config.set(scheduler_address="tcp://127.0.0.1:8786"):
        assert chosen_address(None, None, 2, None) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheduler": "a:1", "scheduler_file": "f"}, "Give one of them"),
        ({"scheduler": "a:1", "workers": 2}, "cannot resize"),
        ({"scheduler_file": "f", "threads": 2}, "cannot resize"),
        ({"scheduler": ""}, "not a scheduler's address"),
        ({"scheduler": "localhost"}, "not a scheduler's address"),
        ({"scheduler": "http://127.0.0.1:8787/status"}, "not a scheduler's address"),
        ({"scheduler": "127.0.0.1:99999"}, "not a scheduler's address"),
        ({"scheduler": "tls://127.0.0.1:8786"}, "needs TLS certificates"),
        ({"scheduler_file": "absent.json"}, "No such file"),
        ({"workers": 0}, "whole number above 0"),
        ({"workers": 10**6}, "memory holds"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(options, message):
    assert message in refusal(**options)


@pytest.mark.parametrize("content", [b"", b"{}", b"[1]", b"\xff\xfe\xfd", b"[" * 100_000])
def test_a_bad_scheduler_file_is_named(tmp_path, content):
    file = tmp_path / "scheduler.json"
    file.write_bytes(content)
    assert "scheduler.json is not JSON" in refusal(scheduler_file=file)


@pytest.mark.parametrize("listening", [False, True])
def test_a_closed_or_silent_port_is_given_up(listening):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        assert f"No Dask scheduler answered at {address}" in refusal(
            scheduler=address, patience="0.2s"
        )


def test_other_ports_of_a_pool_are_not_taken_for_its_scheduler(small_pool):
    dashboard = f"127.0.0.1:{small_pool.scheduler.http_server.port}"
    assert "its own port" in refusal(scheduler=dashboard, patience="0.3s")
    assert "is a Dask worker" in refusal(scheduler=small_pool.workers[0].address)


def test_a_pool_without_workers_is_refused(small_pool):
    small_pool.sync(small_pool.workers[0].close)
    assert "has no workers" in refusal(scheduler=small_pool.scheduler_address, patience="2s")


def pretend(node, **packages):
    installed = get_versions(versions.EXTRA_PACKAGES)
    installed["packages"].update(packages)
    node.handlers["versions"] = lambda packages=None: installed
    uncache(node, "versions")


def test_another_python_on_the_scheduler_is_refused_with_the_remedy(small_pool):
    pretend(small_pool.scheduler, python="3.9.1.final.0")
    message = refusal(scheduler=small_pool.scheduler_address)
    assert "the scheduler has Python 3.9" in message
    assert "use Python 3.9" in message


def test_another_dask_on_a_worker_is_refused_unless_the_check_is_off(small_pool):
    pretend(small_pool.workers[0], dask="2024.2.0")
    assert "pip install dask==2024.2.0" in refusal(scheduler=small_pool.scheduler_address)
    with (
        dask.config.set({"limits.check-versions": False}),
        open_pool(small_pool.scheduler_address) as client,
    ):
        assert client.status == "running"


def test_harmless_differences_do_not_stop_the_job(small_pool, capsys):
    pretend(small_pool.workers[0], dasklimits=None, toolz="0.1", numpy="1.26.4")
    with open_pool(small_pool.scheduler_address):
        pass
    notes = capsys.readouterr().err
    assert "has 1.26.4" in notes
    assert "toolz" not in notes


def tls_settings(folder):
    security = Security.temporary()
    folder.mkdir()
    (folder / "cert.pem").write_text(security.tls_client_cert)
    (folder / "key.pem").write_text(security.tls_client_key)
    return security, {
        "distributed.comm.tls.ca-file": str(folder / "cert.pem"),
        "distributed.comm.tls.client.cert": str(folder / "cert.pem"),
        "distributed.comm.tls.client.key": str(folder / "key.pem"),
    }


def test_a_tls_scheduler_takes_only_its_own_certificates(tmp_path):
    security, right = tls_settings(tmp_path / "right")
    _, wrong = tls_settings(tmp_path / "wrong")
    with LocalCluster(
        n_workers=1,
        processes=False,
        security=security,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        address = cluster.scheduler_address
        with dask.config.set(right), open_pool(address) as client:
            assert client.submit(abs, -3).result() == 3
        with dask.config.set(wrong):
            assert "same authority" in refusal(scheduler=address, patience="0.5s")
        with dask.config.set({**right, "distributed.comm.tls.ca-file": "absent.pem"}):
            assert "Cannot load the TLS certificates" in refusal(scheduler=address)
        assert "with tls://" in refusal(scheduler=address.replace("tls", "tcp"), patience="0.3s")
