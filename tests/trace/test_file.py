"""A trace file comes back as it was saved, or is refused in a sentence."""

import dataclasses
import io
import json
import math
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dasklimits.errors import LimitsError
from dasklimits.trace import limits, load, save, to_bytes
from dasklimits.trace.model import Outcome

FORMAT_1 = Path(__file__).with_name("format-1.trace")
TABLES = ("tasks", "submissions", "waits", "transfers")


@pytest.fixture(scope="module")
def trace():
    return load(FORMAT_1)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "t"

    def from_bytes(data):
        path.write_bytes(data)
        return load(path)

    return from_bytes


def repacked(change):
    """The sample with its members changed, in an archive that is sound in itself."""
    with zipfile.ZipFile(FORMAT_1) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["header.json"] = json.loads(members["header.json"])
    change(members)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data if isinstance(data, bytes) else json.dumps(data))
    return file.getvalue()


def with_cell(trace, table, column, row, value):
    values = getattr(getattr(trace, table), column).copy()
    values[row % len(values)] = value
    changed = dataclasses.replace(getattr(trace, table), **{column: values})
    return to_bytes(dataclasses.replace(trace, **{table: changed}))


def test_format_1_stays_readable(trace):
    assert trace.complete and trace.facts == {"rows": 4}
    assert [step.name for step in trace.steps] == ["bytes", "load", "flaky", "merge"]
    assert np.bincount(trace.tasks.outcome).tolist() == [6, 1, 0, 1]
    assert trace.tasks.outcome[0] == Outcome.DATA and len(trace.workers) == 2
    assert len(trace.waits) == 1 and trace.tasks.wait.tolist() == [-1] * 7 + [0]
    assert len(trace.transfers) and len(trace.restrictions) == len(trace.locks) == 1


def test_what_format_1_did_not_measure_is_unknown(trace):
    tasks = trace.tasks
    added = (tasks.scratch, tasks.gil_watched, tasks.gil_asked, trace.submissions.fetching)
    assert np.isnan(np.concatenate(added)).all()


def test_format_2_stays_readable():
    trace = load(FORMAT_1.with_name("format-2.trace"))
    assert trace.complete and [step.name for step in trace.steps] == ["churn", "sum"]
    assert trace.tasks.scratch[:2] == pytest.approx(4e7, rel=0.1)
    assert trace.tasks.gil_asked.sum() > 0 and trace.submissions.fetching[-1] > 0
    added = (trace.tasks.site, trace.submissions.cpu, trace.submissions.core_wait)
    assert np.isnan(np.concatenate(added)).all()
    assert trace.client_host is trace.client_has_scheduler is None


def test_format_3_stays_readable():
    trace = load(FORMAT_1.with_name("format-3.trace"))
    assert trace.complete and [step.name for step in trace.steps] == ["score"]
    assert trace.tasks.site[0] != trace.tasks.site[1] == trace.tasks.site[2]
    assert trace.submissions.cpu[-1] == pytest.approx(0.05, abs=0.01)
    assert (trace.client_host, trace.client_has_scheduler) == (0, True)
    assert np.isnan([trace.tasks.items, trace.tasks.packing, trace.tasks.wire_bytes]).all()
    assert trace.workers[0].item_s is None


def test_format_4_stays_readable():
    trace = load(FORMAT_1.with_name("format-4.trace"))
    assert trace.complete and [step.name for step in trace.steps] == ["rows", "len"]
    assert trace.tasks.items.tolist() == [3000, 0] and trace.tasks.packing[0] > 0.01
    assert trace.tasks.wire_bytes[0] > 100_000 and trace.workers[0].item_s > 0
    assert np.isnan([trace.tasks.seceded, trace.tasks.blocked, trace.tasks.awaited]).all()


def test_format_5_stays_readable():
    trace = load(FORMAT_1.with_name("format-5.trace"))
    tasks = trace.tasks
    assert trace.complete and [step.name for step in trace.steps] == ["fit", "use"]
    assert tasks.awaited[1] == 0 and tasks.takes[1] == 1 and tasks.wire_bytes[0] > 1e6
    assert tasks.seceded[1] > tasks.blocked[1] > 0 and tasks.rejoining[1] >= 0
    assert tasks.collected[0] == pytest.approx(tasks.woke[1], abs=0.001)
    assert trace.submissions.stalling[-1] > 0.02
    assert np.isnan(tasks.lock_retry).all()


def test_format_6_stays_readable():
    trace = load(FORMAT_1.with_name("format-6.trace"))
    assert trace.complete and [step.name for step in trace.steps] == ["append", "insert"]
    assert trace.tasks.lock_retry.max() == pytest.approx(0.05, abs=0.005)
    assert [lock.sqlite for lock in trace.locks] == [False, True]
    assert not len(trace.cancellations) and np.isnan(trace.submissions.prefetching).all()


def test_format_7_stays_readable():
    trace = load(FORMAT_1.with_name("format-7.trace"))
    assert trace.complete and [step.name for step in trace.steps] == ["trial", "abs"]
    assert sorted(trace.cancellations.task) == [-1, -1, -1, -1, 1]
    assert trace.submissions.prefetching[1] > 0
    added = (trace.tasks.prompts, trace.submissions.follows, trace.submissions.broadcasting)
    assert np.isnan(np.concatenate([*added, trace.waits.among])).all()


def test_format_8_stays_readable():
    trace = load(FORMAT_1.with_name("format-8.trace"))
    graphs = trace.submissions
    assert trace.complete and [step.name for step in trace.steps] == ["bytes", "len", "abs"]
    assert trace.tasks.prompts[1] == 1 and graphs.follows[1] == 0 < graphs.broadcasting[0]
    assert graphs.strand_woke[1] > graphs.strand_waited[1] > 0


def test_a_trace_comes_back_as_it_was(trace, tmp_path):
    unqueued = dataclasses.replace(trace.settings, saturation=math.inf)
    trace = dataclasses.replace(trace, settings=unqueued)
    save(trace, tmp_path / "t")
    again = load(tmp_path / "t")
    np.testing.assert_equal(dataclasses.asdict(again), dataclasses.asdict(trace))
    assert again.tasks.step.dtype == np.int64 and again.tasks.cpu.dtype == np.float64


def test_loading_imports_nothing_heavy():
    code = f"""if True:
        import sys, dasklimits
        assert "numpy" not in sys.modules
        import dasklimits.trace
        dasklimits.trace.load({str(FORMAT_1)!r})
        assert not {{"dask", "distributed", "pandas", "pyarrow"}} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def header(**changes):
    return repacked(lambda members: members["header.json"].update(changes))


def array(name, values):
    file = io.BytesIO()
    np.save(file, values)
    return repacked(lambda members: members.update({name: file.getvalue()}))


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: b"", "is empty"),
        (lambda: b"workers,seconds\n1,2\n", "not a dasklimits trace"),
        (lambda: FORMAT_1.read_bytes()[:-100], "cut short"),
        (lambda: repacked(lambda members: members.pop("header.json")), "not a dasklimits trace"),
        (lambda: repacked(lambda members: members.pop("tasks/cpu.npy")), "cpu.npy is missing"),
        (lambda: repacked(lambda m: m.update({"header.json": b"[" * 10**5})), "damaged"),
        (lambda: header(format="other"), "not a dasklimits trace"),
        (lambda: header(version=9), "format 9.*format 8.*Upgrade"),
        (lambda: header(rows={**limits.ROWS, "tasks": 10**12}), "limit is 10,000,000"),
        (lambda: header(rows={**limits.ROWS, "edges": 10**12}), "limit is 100,000,000"),
        (lambda: header(rows=limits.ROWS), "8 rows in place of 10,000,000"),
        (lambda: header(wall_s=-1), "impossible wall time"),
        (lambda: header(workers="two"), "no proper 'workers'"),
        (lambda: array("tasks/cpu.npy", np.zeros(10**6)), "may take"),
        (lambda: array("tasks/key.npy", np.array([print])), "wrong type"),
    ],
)
def test_a_bad_file_is_refused(read, make, said):
    with pytest.raises(LimitsError, match=said):
        read(make())


def test_what_is_no_file_or_too_large_is_refused_unread(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    for name, said in {"pipe": "not a file", "no": "No such file", "sparse": "limit is"}.items():
        with pytest.raises(LimitsError, match=said):
            load(tmp_path / name)


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        (("tasks", "inputs", 0, 7), "cycle"),
        (("submissions", "parent", 0, 7), "cycle"),
        (("tasks", "duration", 3, -1), "impossible task duration"),
        (("tasks", "duration", 3, math.nan), "impossible task duration"),
        (("tasks", "start", 3, 1e6), "impossible time"),
        (("tasks", "wait", 3, 99), "impossible wait"),
        (("tasks", "worker", 3, 2), "impossible worker"),
        (("submissions", "ready", 0, math.inf), "impossible time"),
    ],
)
def test_an_impossible_trace_is_refused(trace, read, cell, said):
    with pytest.raises(LimitsError, match=said):
        read(with_cell(trace, *cell))


def loaded_or_refused(read, data):
    try:
        return read(data)
    except LimitsError as error:
        assert "\n" not in str(error)
        return None


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=3))
def test_changed_bytes_never_change_a_number(trace, read, changes):
    data = bytearray(FORMAT_1.read_bytes())
    for place, value in changes:
        data[place * 7919 % len(data)] = value
    if again := loaded_or_refused(read, data):
        np.testing.assert_equal(dataclasses.asdict(again), dataclasses.asdict(trace))


ODD = [0, -1, 1, 2, 7, 10**6, 2**62, -(2**62)]
ODD_FLOATS = [*ODD, 1e-300, 1e300, math.inf, -math.inf, math.nan]


@settings(max_examples=80)
@given(st.data())
def test_any_one_odd_value_is_refused_or_analysed(trace, read, data):
    from dasklimits.views.result import Result

    def change_header(members):
        holder, key = members, "header.json"
        while isinstance(holder[key], dict | list) and holder[key]:
            holder = holder[key]
            keys = sorted(holder) if isinstance(holder, dict) else range(len(holder))
            key = data.draw(st.sampled_from(keys))
        holder[key] = data.draw(
            st.sampled_from([*ODD_FLOATS, 10**400, None, "\ud800", [], {}, True])
        )

    table = data.draw(st.sampled_from([*TABLES, "tasks", "header", "header"]))
    if table == "header":
        changed = repacked(change_header)
    else:
        column, values = data.draw(st.sampled_from(list(vars(getattr(trace, table)).items())))
        value = data.draw(st.sampled_from(ODD_FLOATS if values.dtype.kind == "f" else ODD))
        changed = with_cell(trace, table, column, data.draw(st.integers(0, 20)), value)
    if again := loaded_or_refused(read, changed):
        try:
            assert str(Result(again))
        except LimitsError as error:
            assert "\n" not in str(error)
