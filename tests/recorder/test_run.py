"""`dasklimits run` on real scripts. Most run in this process, on the shared pool."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner
from distributed import Client

from dasklimits.cli import main
from dasklimits.recorder.script import record_script
from dasklimits.trace import load

OWN = "**dict(n_workers=1, threads_per_worker=3, processes=False, dashboard_address='127.0.0.1:0')"


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text):
        Path("job.py").write_text(textwrap.dedent(text))
        return Path("job.py")

    return write


def run(*args):
    return CliRunner().invoke(main, ["run", *map(str, args)], catch_exceptions=False)


def test_a_bare_compute_gets_an_embedded_pool_and_json_stays_clean(script, command):
    Path("beside.py").write_text("def double(x):\n    print('from a task')\n    return 2 * x\n")
    script("""
        import atexit, os, sys, dask, beside
        print("noise", sys.argv[1:]); os.system("echo more noise"); atexit.register(print, "late")
        assert dask.compute([dask.delayed(beside.double)(i) for i in range(3)]) == ([0, 2, 4],)
    """)
    done = command("run", "--json", "job.py", "--json", "x")
    assert done.json["complete"] and done.json["tasks"] == 3
    assert done.stderr.count("noise ['--json', 'x']") == 1
    assert [worker.threads for worker in load("job.trace").workers] == [1, 1]


@pytest.mark.parametrize(
    "body",
    [
        "with Client({own}) as c: c.gather(c.map(abs, range(5)))",
        "with LocalCluster({own}) as k, Client(k) as c: wait(c.map(abs, range(5)))",
        "c = Client({own}); c.gather(c.map(abs, range(5))); c.shutdown()",
        """async def job():
            async with Client({own}, asynchronous=True) as c:
                await c.gather(c.map(abs, range(5)))\nasyncio.run(job())""",
    ],
)
@pytest.mark.parametrize("redirected", [False, True])
def test_a_script_with_its_own_pool(script, pool, body, redirected):
    path = script("import asyncio\nfrom distributed import *\n" + body.format(own=OWN))
    address = pool.scheduler_address if redirected else None
    done = record_script(path, [], Path("t"), address)
    trace = load("t")
    assert (done.status, trace.problems, len(trace.tasks)) == (0, (), 5)
    assert [(w.threads, w.left) for w in trace.workers] == (
        [(1, None)] * 4 if redirected else [(3, None)]
    )
    assert len(pool.scheduler.workers) == 4


def test_start_up_and_shutdown_are_cut_and_the_scripts_own_time_is_kept(script):
    Path("slow_import.py").write_text("import time; time.sleep(0.5)")
    path = script(f"""
        import time
        from distributed import Client, SchedulerPlugin
        class Slow(SchedulerPlugin):
            def add_worker(self, scheduler, worker): time.sleep(0.5)
            async def close(self): time.sleep(0.5)
        began = time.perf_counter()
        import slow_import
        time.sleep(0.2)
        with Client({OWN}, scheduler_kwargs={{"plugins": [Slow()]}}) as client:
            client.submit(abs, 1).result()
        time.sleep(0.1)
        open("elapsed", "w").write(str(time.perf_counter() - began))
    """)
    trace = record_script(path, [], Path("t")).trace
    assert trace.submissions.busy[0] >= 0.2 and trace.submissions.busy[-1] >= 0.1
    assert 0.3 <= trace.wall_s < float(Path("elapsed").read_text()) - 1.3


def test_a_redirected_script_cannot_resize_restart_or_close_a_shared_pool(script, pool, client):
    kept = client.submit(os.getpid)
    before = kept.result()
    path = script("""
        from distributed import Client, LocalCluster
        cluster = LocalCluster(n_workers=9); cluster.scale(20)
        client = cluster.get_client(); client.wait_for_workers(20); client.restart()
        client.submit(abs, -1).result(); client.close(); cluster.close()
        second = Client("tcp://127.0.0.1:1"); second.submit(abs, -2).result(); second.shutdown()
    """)
    done = record_script(path, [], Path("t"), pool.scheduler_address)
    assert (done.status, done.trace.complete, len(done.trace.tasks)) == (0, True, 2)
    assert kept.result() == before and before in client.run(os.getpid).values()


def test_a_redirected_scripts_client_is_its_default(script, pool):
    """With another default, as_completed waits on the wrong event loop, and wakes 2 s late."""
    path = script("""
        from distributed import Client, as_completed, default_client
        client = Client()
        assert default_client() is client
        assert as_completed([client.submit(abs, -1)]).loop is client.loop
    """)
    assert run("--scheduler", pool.scheduler_address, path).exit_code == 0


def test_a_second_pool_marks_the_trace_incomplete(script, pool):
    path = script(f"""
        from distributed import Client
        with Client("{pool.scheduler_address}") as c: c.submit(abs, 1).result()
        with Client({OWN}) as c: c.submit(abs, 2).result()
    """)
    trace = record_script(path, [], Path("t")).trace
    assert len(trace.tasks) == 1 and "another pool" in trace.problems[0]


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [("raise SystemExit(7)", 7, ""), ("raise SystemExit('why')", 1, "why"), ("1 / 0", 1, "line 3")],
)
def test_the_exit_status_is_kept(script, pool, ending, status, said):
    script(f"import dask\ndask.delayed(abs)(1).compute()\n{ending}")
    done = run("--scheduler", pool.scheduler_address, "--json", "job.py")
    assert done.exit_code == status and said in done.stderr and "recorder" not in done.stderr
    assert json.loads(done.stdout)["complete"] is False


def test_arguments_and_default_names(script, pool):
    script("import sys, os, dask; print(sys.argv); os.chdir('/'); dask.delayed(abs)(1).compute()")
    for name in ("job.trace", "job-2.trace"):
        done = run("--scheduler", pool.scheduler_address, "--", "job.py", "--", "-x", "--help")
        assert done.exit_code == 0 and "['job.py', '-x', '--help']" in done.stdout
        assert len(load(name).tasks) == 1


def test_a_script_without_tasks(script):
    script("print('hello')")
    done = run("--json", "job.py")
    assert done.exit_code == 0 and json.loads(done.stdout)["tasks"] == 0
    assert "ran no task" in done.stderr


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["missing.py"], "no file missing.py"),
        (["--trace", "job.py", "job.py"], "would replace"),
        (["--trace", "no/folder/t", "job.py"], "Cannot write"),
        (["job.py"], "SyntaxError"),
    ],
)
def test_a_bad_start_leaves_nothing(script, args, said):
    script("def (")
    done = run(*args)
    assert done.exit_code == 1 and said in done.stderr and not done.stdout
    assert os.listdir() == ["job.py"] and Path("job.py").read_text() == "def ("


def test_resources_that_the_pool_lacks_are_refused(script, pool):
    script("from distributed import Client; Client(resources={'GPU': 1})")
    done = run("--scheduler", pool.scheduler_address, "job.py")
    assert done.exit_code == 1 and "resource GPU" in done.stderr


def test_on_start_comes_once_and_does_not_count(script, pool):
    path = script("import dask\nfor i in range(2): dask.delayed(abs)(i).compute()")
    calls, began = [], time.perf_counter()
    trace = record_script(
        path, [], Path("t"), pool.scheduler_address, on_start=lambda: calls.append(time.sleep(0.4))
    ).trace
    assert len(calls) == 1 and trace.wall_s < time.perf_counter() - began - 0.4
    assert not hasattr(Client.__init__, "made_by")


def test_ctrl_c_saves_the_partial_trace_and_leaves_no_process(script):
    script("""
        import time
        from distributed import Client
        client = Client(resources={"GPU": 1})
        client.submit(abs, 1, resources={"GPU": 1}).result()
        future = client.submit(time.sleep, 100)
        print("running", flush=True)
        future.result()
    """)
    args = [sys.executable, "-m", "dasklimits", "run", "--workers", "1", "job.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(args, start_new_session=True, **pipes) as process:
        assert process.stdout.readline() == "running\n"
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        said = process.communicate()[1]
    assert process.returncode == 130 and "job.trace" in said and "Traceback" not in said, said
    alive = psutil.wait_procs(children, timeout=10)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    trace = load("job.trace")
    assert trace.problems[0] == "The job was interrupted." and len(trace.tasks) >= 1
