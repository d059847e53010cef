"""What holds for every schedule, on random graphs and pools."""

import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.synthetic import made_trace
from dasklimits.replay import Pool, build_job, for_users, forecast, simulate
from dasklimits.replay.engine import loop
from dasklimits.replay.engine.compiled import compiled_run
from dasklimits.replay.layout import as_objects, lay_out
from dasklimits.trace.model import Lock, Restriction, Settings, Worker

pools = st.builds(Pool, st.integers(1, 24), st.integers(1, 4), st.sampled_from([None, 1, 2, 8]))


@st.composite
def jobs(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    count = draw(st.integers(1, 120))
    fan = draw(st.integers(0, 4))
    edges = {(rng.integers(u), u) for u in range(1, count) for _ in range(rng.integers(fan + 1))}
    duration = rng.exponential(draw(st.sampled_from([1e-4, 0.03, 2.0])), count)
    cpu = duration * rng.choice([0, 0.5, 1], count)
    sometimes = lambda value, otherwise: np.where(rng.random(count) < 0.1, value, otherwise)  # noqa: E731
    trace = made_trace(
        duration,
        sorted(edges),
        np.sort(rng.integers(0, 4, count)),
        cpu=cpu,
        gil_samples=10.0,
        gil_held=rng.uniform(0, 10),
        nbytes=rng.choice([28, 10**5, 10**8], count),
        restriction=sometimes(rng.integers(0, 3, count), -1),
        lock=sometimes(0, -1),
        lock_held=duration / 2,
        shard=sometimes(rng.random(count), np.nan),
        data_producer=sometimes(True, False),
    )
    trace = dataclasses.replace(
        trace,
        workers=(Worker("a", 1, resources={"GPU": 2}), Worker("b", 1, resources={"GPU": 2})),
        restrictions=(
            Restriction((1,)),
            Restriction((0,), True),
            Restriction(None, False, {"GPU": 1}),
        ),
        locks=(Lock(),),
        settings=Settings(
            saturation=draw(st.sampled_from([1.0, 1.1, math.inf])),
            stealing=draw(st.booleans()),
            steal_interval_s=draw(st.sampled_from([0.1, 1.0])),
        ),
    )
    job = dataclasses.replace(build_job([trace]), balanced=draw(st.booleans()))
    return for_users(job, draw(st.integers(1, 2)))


def most_at_once(start, stop):
    times = np.concatenate([stop - 1e-9, start])
    return np.cumsum(np.repeat([-1, 1], len(start))[np.argsort(times, kind="stable")]).max(
        initial=0
    )


@given(jobs(), pools, st.integers(0, 9))
@settings(max_examples=150)
def test_every_schedule_could_really_happen(job, pool, seed):
    nodes, run = job.nodes, simulate(job, pool, seed)

    assert (run.start[nodes.users] >= run.stop[nodes.inputs]).all()
    assert (run.stop - run.start >= nodes.work_s - 1e-6).all()
    for worker in range(pool.workers):
        own = run.worker == worker
        assert most_at_once(run.start[own], run.stop[own]) <= pool.threads
        gpu = own & (nodes.restriction == 2)
        assert most_at_once(run.start[gpu], run.stop[gpu]) <= 2
        assert run.wall_s >= nodes.gil_s[own].sum() - 1e-6
    assert (run.worker[(nodes.restriction == 0) & np.isnan(nodes.shard)] == 1 % pool.workers).all()

    finish = nodes.work_s.copy()
    for source, user in zip(nodes.inputs, nodes.users, strict=True):
        finish[user] = max(finish[user], finish[source] + nodes.work_s[user])
    cpu_s = (nodes.gil_s + nodes.cpu_s * nodes.width).sum()
    floors = finish.max(), nodes.work_s.sum() / pool.size, cpu_s / (pool.cores or math.inf)
    assert run.wall_s >= max(*floors, nodes.locked_s.sum()) - 1e-6


@given(jobs(), pools)
def test_the_same_input_gives_the_same_range(job, pool):
    found = forecast(job, pool)
    assert found == forecast(job, pool)
    assert 0 < found.low_s <= found.wall_s <= found.high_s


@given(jobs(), pools)
def test_compiled_and_plain_python_agree(job, pool):
    compiled, plain = lay_out(job, pool, 1, 0.3), as_objects(lay_out(job, pool, 1, 0.3))
    compiled_run()(compiled)
    loop.run(plain)
    assert compiled.tasks["worker"].tolist() == [task.worker for task in plain.tasks]
    assert compiled.tasks["stop"] == pytest.approx([task.stop for task in plain.tasks])
