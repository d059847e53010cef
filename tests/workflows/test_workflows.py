"""Each script runs as __main__, against workers that cannot import it."""

import math
import re
import runpy
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from dasklimits.analysis.tally import tally_trace
from dasklimits.trace import load
from workflows import clean_records, keyed_sum, pi

FOLDER = Path(__file__).parents[2] / "workflows"


@pytest.fixture
def run(pool, tmp_path, monkeypatch, capsys):
    """The script's output with single spaces, and the tally of its recording."""

    def run(name, *args):
        trace = tmp_path / "job.trace"
        argv = [name, pool.scheduler_address, "--trace", trace, *args]
        monkeypatch.setattr(sys, "argv", list(map(str, argv)))
        runpy.run_path(str(FOLDER / name), run_name="__main__")
        text = " ".join(capsys.readouterr().out.split())
        assert "Checked:" in text
        return text, tally_trace(load(trace))[0]

    return run


def test_pi_runs_embedded_and_gives_one_estimate_three_ways(tmp_path):
    script = [sys.executable, FOLDER / "pi.py", "--throws", "2000003", "--trace", "pi.trace"]
    done = subprocess.run(script, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    estimates = re.findall(r"^(?:serial|multiprocessing|Dask) +\d+ +(\S+)", done.stdout, re.M)
    assert estimates == [estimates[0]] * 3
    assert float(estimates[0]) == pytest.approx(math.pi, abs=0.005)
    assert "ceiling" in done.stdout.lower()
    assert len(load(tmp_path / "pi.trace").tasks) == 32


def test_pi_streams_differ_and_share_out_every_throw():
    jobs = pi.shares(800_003, 8, seed=0)
    assert sum(throws for throws, _, _ in jobs) == 800_003
    assert len({pi.count_hits(100_000, seed, stream) for seed in (0, 1) for stream in (0, 1)}) == 4


def test_pi_needs_little_memory_for_many_throws():
    tracemalloc.start()
    pi.count_hits(10**7, 0, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22


def test_the_keyed_sum_has_two_stages_and_moves_less_after_a_filter_or_reduce(run):
    text, tally = run("keyed_sum.py", "--rows", 136_000)
    assert "no local reduce 136,000 1,000" in text
    assert "filter after the shuffle 136,000 1,000" in text
    assert "filter before the shuffle 40,000 1,000" in text
    assert "local reduce (recorded) 8,000 1,000" in text
    assert len(tally.stages) == 2
    assert sum(edge.wide for edge in tally.edges) == 1
    assert (tally.steps[0].tasks, tally.steps[-1].tasks) == (8, 8)
    assert "Stage 2:" in text


def test_cleaning_streams_until_the_deduplication(run):
    text, tally = run("clean_records.py", "--rows", 300, "--parallelism", 3)
    assert [(step.name, step.tasks, step.kind) for step in tally.steps] == [
        ("read", 3, "streaming"),
        ("normalise", 3, "streaming"),
        ("validate", 3, "streaming"),
        ("deduplicate", 3, "blocking"),
    ]
    assert "300 records leave the 90" in text


def test_a_steps_own_level_beats_the_file(run, tmp_path):
    config = tmp_path / "levels.toml"
    config.write_text("parallelism = 4\n[steps]\nvalidate = 3\ndeduplicate = 5")
    _, tally = run("clean_records.py", "--rows", 301, "--config", config, "--step", "deduplicate=2")
    tasks = {step.name: step.tasks for step in tally.steps}
    assert tasks == {"read": 4, "normalise": 4, "rebalance": 3, "validate": 3, "deduplicate": 2}


@pytest.mark.parametrize("args", [("--step", "sort=2"), ("--parallelism", 0), ("--config", "none")])
def test_a_bad_level_is_refused(run, capsys, args):
    with pytest.raises(SystemExit):
        run("clean_records.py", *args)
    assert "cannot set the levels" in capsys.readouterr().err


def test_a_relay_over_four_workers_is_wholly_serial(run):
    text, tally = run("four_visits.py", "--seconds", 1)
    assert tally.tasks == 4
    assert tally.serial_s > 0.9
    assert tally.ceiling == pytest.approx(1)
    assert float(re.search(r"spread \S+ \S+ (\S+)", text)[1]) > 1


def test_the_checks_catch_a_wrong_result():
    with pytest.raises(SystemExit, match="Wrong result"):
        clean_records.check(["user1@example.org"] * 2, rows=9)
    with pytest.raises(SystemExit, match="Wrong result"):
        keyed_sum.check(keyed_sum.final_reduce(keyed_sum.make_pairs(0, 80), False), 80, False)
