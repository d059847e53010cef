import os
import signal
import socket
import subprocess
import time
import warnings
from contextlib import suppress
from urllib.request import urlopen

import psutil

from dasklimits.pools.connect import open_pool
from tests.pools.terminal_job import start_as_from_a_terminal

INTERRUPTED = """
import subprocess
from dasklimits.pools.connect import open_pool

def task(index):
    print("from a task", flush=True)
    subprocess.run(["sh", "-c", f"touch started-{index}; sleep 600"])

if __name__ == "__main__":
    try:
        with open_pool(workers=2) as client:
            client.gather(client.map(task, range(4)))
    except KeyboardInterrupt:
        print("interrupted")
"""


def test_the_pool_is_on_loopback_and_moves_quietly_off_a_taken_port(capsys):
    def native_threads():
        import pyarrow

        return pyarrow.cpu_count(), os.environ["NUMBA_NUM_THREADS"]

    def listening():
        sockets = psutil.Process().net_connections()
        return {s.laddr for s in sockets if s.status == psutil.CONN_LISTEN}

    with socket.socket() as taken, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        with suppress(OSError):
            taken.bind(("127.0.0.1", 8787))
            taken.listen()
        before = listening()
        with open_pool(workers=1, threads=3) as client:
            assert list(client.nthreads().values()) == [3]
            assert client.submit(native_threads).result() == (1, "1")
            opened = (listening() - before) | client.submit(listening).result()
            assert {address.ip for address in opened} == {"127.0.0.1"}
            assert urlopen(client.dashboard_link).status == 200
            assert capsys.readouterr().err.strip() == f"Dashboard: {client.dashboard_link}"
    assert not [warning for warning in warned if warning.category is UserWarning]


def test_a_program_that_has_lost_its_parent_ends_with_the_pool():
    with open_pool(workers=1) as client:
        orphaning = "sleep 600 >/dev/null 2>&1 & echo $!"
        orphan = psutil.Process(int(client.submit(subprocess.getoutput, orphaning).result()))
    deadline = time.monotonic() + 30
    with suppress(psutil.NoSuchProcess):
        while orphan.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_ctrl_c_leaves_no_process_and_no_traceback(tmp_path):
    (tmp_path / "job.py").write_text(INTERRUPTED)
    job = start_as_from_a_terminal(tmp_path, "job.py")
    while len(list(tmp_path.glob("started-*"))) < 2:
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.05)
    family = psutil.Process(job.pid).children(recursive=True)
    os.killpg(job.pid, signal.SIGINT)
    # Every descendant holds the pipes, so they close only when the last one has ended.
    out, err = job.communicate(timeout=60)
    assert len(family) >= 4
    assert out == "interrupted\n"
    assert "from a task" in err
    assert "Traceback" not in err
