import textwrap

import pytest

from dasklimits.errors import LimitsError
from dasklimits.pools.users import run_together
from dasklimits.trace.model import Outcome

EVERY_KIND = """
import operator
import dask, dask.array as da, dask.bag as db, dask.dataframe as dd, pandas as pd
from distributed import Client

with Client() as client:
    assert client.submit(abs, -1).result() == 1
    given = client.submit(abs, -2, key="given")
    assert client.gather(client.map(operator.neg, [given, 3], key=["a-0", ("b", 1)])) == [-2, -3]
    assert client.gather(client.map(abs, client.scatter([-4, -5]), key="prefix")) == [4, 5]
    graph = {"x": (abs, -1), ("y", 0): (sum, ["x", "x"]), "z": ("y", 0)}
    assert client.get(graph, ["x", ["z"]]) == [1, [2]]
    named = dask.delayed(abs)(-6, dask_key_name="named")
    assert dask.delayed(str, pure=True)(named).compute() == "6"
    assert da.ones((8, 8), chunks=(8, 2)).rechunk((2, 8), method="p2p").sum().compute() == 64
    assert db.range(9, npartitions=3).sum().compute() == 36
    frame = pd.DataFrame({"k": [1, 2, 3] * 4, "v": range(12)})
    parts = dd.from_pandas(frame, npartitions=3)
    assert len(parts.merge(parts, on="k").persist().compute()) == 48
    assert parts.groupby("k").v.sum(split_out=2).sum().compute() == 66
    assert list(parts.set_index("v").compute().index) == list(range(12))
"""


def run(client, tmp_path, text, users):
    script = tmp_path / "job.py"
    script.write_text(textwrap.dedent(text))
    return run_together(client, [str(script), str(tmp_path)], users)


def test_every_user_does_all_of_its_own_work(client, tmp_path):
    traces = run(client, tmp_path, EVERY_KIND, users=2)
    first, second = (set(t.tasks.key[t.tasks.outcome == Outcome.DONE]) for t in traces)
    assert len(first) == len(second) > 40
    assert not first & second
    assert {"given", "named", "prefix", "y"} <= {step.name for step in traces[0].steps}


def test_keys_that_stay_shared_stop_the_sweep(client, tmp_path):
    script = """
        import dask.array as da
        from distributed import Client

        with Client():
            da.ones(4, chunks=2, name="fixed").sum().compute(optimize_graph=False)
    """
    with pytest.raises(LimitsError, match=r"use the same keys, such as .*fixed"):
        run(client, tmp_path, script, users=2)


def test_users_start_together_after_uneven_start_ups(client, tmp_path):
    script = """
        import os, sys, time
        from pathlib import Path
        from distributed import Client

        folder = Path(sys.argv[1])
        try:
            (folder / "slow").mkdir()
            time.sleep(1)
        except FileExistsError:
            pass
        (folder / f"ready-{os.getpid()}").touch()
        with Client() as client:
            ready = client.submit(lambda: len(list(folder.glob("ready-*"))))
            assert ready.result() == 2
    """
    assert [len(trace.tasks) for trace in run(client, tmp_path, script, users=2)] == [1, 1]
