"""What holds for every schedule, on random graphs and pools."""

import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.synthetic import made_trace
from dasklimits.replay import Pool, build_job, for_users, forecast, simulate
from dasklimits.replay.cancelling import with_unstarted
from dasklimits.replay.changes import without_waits
from dasklimits.replay.engine import loop
from dasklimits.replay.engine.compiled import compiled_run
from dasklimits.replay.engine.state import parts_of
from dasklimits.replay.ideal import ideal_schedule
from dasklimits.replay.layout import UNSET, as_objects, lay_out
from dasklimits.trace.check import check
from dasklimits.trace.model import Cancellations, Lock, Restriction, Settings, Waits, Worker
from tests.analysis.made import in_rounds, of_strands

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
        gil_watched=0.001,
        gil_asked=rng.choice([0, 5]),
        scratch=sometimes(1e7, np.nan),
        nbytes=rng.choice([28, 10**5, 10**8], count),
        items=sometimes(5000.0, 0.0),
        replicas=sometimes(rng.choice([2, np.inf]), 1.0),
        restriction=sometimes(rng.integers(0, 3, count), -1),
        lock=sometimes(0, -1),
        lock_held=duration / 2,
        lock_retry=rng.choice([0, 0, 1e-5, 0.05]),
        seceded=sometimes(duration / 3, 0.0),
        blocked=duration / 4,
        awaited=np.append(np.nan, sometimes(rng.random(count) * np.arange(count) // 1, np.nan)[1:]),
        shard=sometimes(rng.random(count), np.nan),
        data_producer=sometimes(True, False),
    )
    trace = dataclasses.replace(
        trace,
        workers=tuple(Worker(name, 1, resources={"GPU": 2}, item_s=1e-5) for name in "ab"),
        restrictions=(
            Restriction((1,)),
            Restriction((0,), True),
            Restriction(None, False, {"GPU": 1}),
        ),
        locks=(draw(st.sampled_from([Lock(), Lock(1, True), Lock(2, True), Lock(sqlite=True)])),),
        settings=Settings(
            saturation=draw(st.sampled_from([1.0, 1.1, math.inf])),
            stealing=draw(st.booleans()),
            steal_interval_s=draw(st.sampled_from([0.1, 1.0])),
        ),
    )
    job = dataclasses.replace(
        build_job([trace]),
        balanced=draw(st.booleans()),
        quota=draw(st.sampled_from([None, None, 0.25, 2])),
    )
    return for_users(job, draw(st.integers(1, 2)))


def wanted_tasks(draw, most_inputs):
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    count = draw(st.integers(2, 40))
    edges = {
        (rng.integers(u), u) for u in range(1, count) for _ in range(rng.integers(most_inputs + 1))
    }
    trace = made_trace(rng.exponential(0.03, count), sorted(edges), wanted=True)
    return rng, count, trace


@st.composite
def watched_traces(draw):
    """A client that sends several graphs, and waits for some results in between."""
    rng, count, trace = wanted_tasks(draw, most_inputs=2)
    trace = in_rounds(trace, np.arange(count) // draw(st.integers(1, 5)), 0.01)
    asked = np.flatnonzero(rng.random(count) < 0.7)
    wait = np.full(count, -1)
    wait[asked] = np.arange(len(asked))
    began = trace.tasks.start[asked]
    among = rng.integers(draw(st.integers(1, 3)), size=len(asked)) * 1.0
    waits = Waits(began, began / 10, rng.random(len(asked)) < 0.6, among)
    tasks = dataclasses.replace(trace.tasks, wait=wait)
    return dataclasses.replace(trace, tasks=tasks, waits=waits)


def watched_jobs():
    return watched_traces().map(lambda trace: build_job([trace]))


@st.composite
def cancelling_jobs(draw):
    """Such a client gives up some tasks that it never waits for, and others before they start."""
    trace, rng = draw(watched_traces()), np.random.default_rng(draw(st.integers(0, 10_000)))
    like = rng.integers(len(trace.tasks), size=draw(st.integers(1, 60)))
    given_up = Cancellations(
        time=rng.uniform(trace.tasks.start[like], trace.wall_s),
        step=trace.tasks.step[like],
        submission=trace.tasks.submission[like],
        task=np.where(trace.tasks.wait[like] < 0, like, -1),
    )
    settings = Settings(saturation=draw(st.sampled_from([1.1, math.inf])), steal_interval_s=0.02)
    job = build_job([dataclasses.replace(trace, cancellations=given_up, settings=settings)])
    return for_users(
        dataclasses.replace(job, balanced=draw(st.booleans())), draw(st.integers(1, 2))
    )


@st.composite
def stranded_jobs(draw):
    """Strands that share results, and wait for one another's, at random."""
    rng, count, trace = wanted_tasks(draw, most_inputs=1)
    graph = np.arange(count) // draw(st.integers(1, 3))
    trace = in_rounds(trace, graph, draw(st.sampled_from([0.001, 0.03])))
    trace = of_strands(trace, rng.integers(draw(st.integers(1, 4)), size=graph.max() + 1))
    prompts = graph + rng.integers(1, 4, count)
    tasks = dataclasses.replace(trace.tasks, prompts=np.where(prompts > graph[-1], np.nan, prompts))
    like = rng.integers(count, size=draw(st.integers(0, 9)))
    given_up = Cancellations(
        rng.uniform(tasks.start[like], trace.wall_s), tasks.step[like], graph[like], like * 0 - 1
    )
    trace = dataclasses.replace(trace, tasks=tasks, cancellations=given_up)
    check(trace)
    return build_job([trace])


class FromTheStart(list):
    """The compiled engine does not count from the end, as a list does."""

    def __getitem__(self, index):
        assert index >= 0
        return super().__getitem__(index)


def most_at_once(start, stop):
    times = np.concatenate([stop - 1e-9, start])
    return np.cumsum(np.repeat([-1, 1], len(start))[np.argsort(times, kind="stable")]).max(
        initial=0
    )


@given(jobs(), pools, st.integers(0, 9))
@settings(max_examples=150)
def test_every_schedule_could_really_happen(job, pool, seed):
    nodes, run = job.nodes, simulate(job, pool, seed)

    assert (run.start[nodes.users] >= (run.stop + nodes.away_s)[nodes.inputs]).all()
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
    leases = max(job.leases[0], -job.leases[0] * pool.workers)
    assert run.wall_s >= max(*floors, nodes.locked_s.sum() / leases) - 1e-6


@given(watched_jobs(), pools, st.integers(1, 3))
@settings(max_examples=100)
def test_a_client_sends_only_once_it_has_its_results(job, pool, users):
    span_s, job = ideal_schedule(job).span_s, for_users(job, users)
    nodes, run = job.nodes, simulate(job, pool)
    fixed = ~job.passed_on
    assert (run.start[nodes.users[fixed]] >= run.stop[nodes.inputs[fixed]]).all()
    assert max(run.wall_s, run.stop.max()) >= span_s - 1e-6
    user = np.arange(len(nodes)) * users // len(nodes)
    for node, row in enumerate(nodes.submission):
        own = (user == user[node]) & (nodes.awaited_by >= 0)
        needed, there = own & (nodes.awaited_by <= row), own & (run.stop <= run.start[node])
        assert there[needed & ~nodes.any_order].all()
        for among in range(3):
            chosen = nodes.any_order & (nodes.among == among)
            assert there[chosen].sum() >= needed[chosen].sum()


@given(stranded_jobs(), pools, st.integers(1, 3))
@settings(max_examples=150)
def test_a_strand_sends_only_once_it_has_its_own_results(job, pool, users):
    span_s, shared = ideal_schedule(job).span_s, for_users(job, users)
    nodes, run = shared.nodes, simulate(shared, pool)
    assert (run.start[nodes.users] >= run.stop[nodes.inputs]).all()
    for row in np.flatnonzero(shared.client.apart):
        had = run.stop[nodes.awaited_by == row].max(initial=0)
        assert (run.start[nodes.submission == row] >= had).all()
    assert len(job.unstarted.step) or max(run.wall_s, run.stop.max()) >= span_s - 1e-6
    rows = np.arange(len(job.client))
    assert simulate(without_waits(job, (rows % 3 > 0) & (rows < rows[-1])), pool).wall_s > 0


@given(cancelling_jobs(), pools, st.integers(0, 9))
@settings(max_examples=150)
def test_cancelled_tasks_take_no_thread_twice_and_lose_no_other_task(job, pool, seed):
    nodes, run = job.nodes, simulate(job, pool, seed)
    assert (run.stop - run.start >= nodes.work_s - 1e-6)[~nodes.cancelled].all()
    for worker in range(pool.workers):
        own = (run.worker == worker) & (run.stop > run.start)
        assert most_at_once(run.start[own], run.stop[own]) <= pool.threads


@given(jobs(), pools)
def test_the_same_input_gives_the_same_range(job, pool):
    found = forecast(job, pool)
    assert found == forecast(job, pool)
    assert 0 < found.low_s <= found.wall_s <= found.high_s


@given(jobs() | watched_jobs() | cancelling_jobs() | stranded_jobs(), pools)
@settings(max_examples=100)
def test_compiled_and_plain_python_agree(job, pool):
    job = with_unstarted(job, 1)
    compiled, plain = lay_out(job, pool, 1, 0.3), as_objects(lay_out(job, pool, 1, 0.3))
    for name in UNSET:  # which may hold anything, so plain Python must not read it either
        getattr(plain, name)[1:] = [None] * (len(getattr(plain, name)) - 1)
    compiled_run()(compiled)
    loop.run(type(plain)(*map(FromTheStart, parts_of(plain).values())))
    assert compiled.tasks["worker"].tolist() == [task.worker for task in plain.tasks]
    assert compiled.tasks["stop"] == pytest.approx([task.stop for task in plain.tasks])
