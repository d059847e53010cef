"""Clients whose threads or coroutines wait for their own results, or for one another."""

import asyncio
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue

import numpy as np
import pytest
from distributed import Event, wait

from dasklimits.analysis.analyse import analyse
from dasklimits.replay import Pool, build_job, simulate
from dasklimits.trace.model import Submissions
from tests.analysis.made import layers, on
from tests.replay.live import recorded, sleeper

TURNS = 6


def beside_a_batch(pauses):
    """A batch of 300 results, one every 10 ms. A second strand pauses after each of its own."""
    sent = np.append(0.001, 0.001 + np.cumsum(0.1 + np.array(pauses)))
    reported = np.append(0.01 * np.arange(1, 301), sent + 0.099)
    duration = np.append([0.008] * 300, [0.097] * len(sent))
    turns = np.arange(1, len(sent) + 1)
    trace = layers(("batch", duration[:300].tolist()), ("turn", duration[300:].tolist()))
    tasks = replace(
        trace.tasks,
        inputs=trace.tasks.inputs[:0],
        input_start=trace.tasks.input_start * 0,
        wanted=reported > 0,
        submission=np.append([0] * 300, turns),
        start=reported - duration,
        reported=reported,
        prompts=np.concatenate([[np.nan] * 300, turns[1:], [np.nan]]),
    )

    def column(later):
        return np.concatenate([[np.nan] * 2, later, [np.nan]])

    times = np.concatenate([[0], sent, [3.001]])
    none, zero = np.zeros(len(times), int), 0 * times
    strand = map(column, (turns[:-1], sent[:-1] + 0.1, [0.1] * len(pauses), [0] * len(pauses)))
    graphs = Submissions(*[times] * 4, *[zero] * 7, none, none - 1, *strand)
    return on(replace(trace, tasks=tasks, submissions=graphs, wall_s=3.001), 2)


@pytest.mark.parametrize("pause_s", [0.001, 0.053])
def test_a_strand_keeps_its_own_pace_however_soon_the_others_end(pause_s):
    trace = beside_a_batch([pause_s] * 9)
    job = build_job([trace])
    assert job.client.apart.sum() == 9
    assert simulate(job, Pool(32)).wall_s == pytest.approx(1 + 9 * pause_s, rel=0.1)
    assert analyse(trace).tally.span_s == pytest.approx(1 + 9 * pause_s, rel=0.05)


def test_uneven_pauses_may_be_waits_for_the_other_strand():
    job = build_job([beside_a_batch([0.05, 0.2, 0.02, 0.11, 0.3, 0.07])])
    assert not job.client.apart.any()
    assert any("6 graphs after a pause" in sentence for sentence in job.uncovered)


def turn(client):
    return client.submit(sleeper("turn"), 0.05, pure=False, priority=1)


def batch(client):
    return client.map(sleeper("batch"), [0.02] * 24, pure=False)


def in_threads(client):
    talker = threading.Thread(target=lambda: [turn(client).result() for _ in range(TURNS)])
    talker.start()
    client.gather(batch(client))
    talker.join()


def in_coroutines(client):
    async def talk():
        for _ in range(TURNS):
            await turn(client)

    async def both():
        await asyncio.gather(talk(), client.gather(batch(client)))

    client.sync(both)


def through_an_executor(client):
    futures = batch(client)
    with client.get_executor(pure=False) as executor:
        for _ in range(TURNS):
            executor.submit(sleeper("turn"), 0.05).result()
    wait(futures)


def before_a_wait_that_names_nothing(client):
    futures = batch(client)
    for _ in range(TURNS):
        wait(turn(client))
    Event(client=client).wait(0.01)
    wait(futures)


@pytest.mark.parametrize(
    "run", [in_threads, in_coroutines, through_an_executor, before_a_wait_that_names_nothing]
)
def test_each_result_is_recorded_with_the_graph_that_it_led_to(client, run):
    _, trace = recorded(client, lambda: run(client))
    tasks, graphs = trace.tasks, trace.submissions
    turns = np.flatnonzero([trace.steps[step].name == "turn" for step in tasks.step])
    later = tasks.submission[turns[1:]]
    assert len(turns) == TURNS and tasks.prompts[turns[:-1]].tolist() == later.tolist()
    assert np.isfinite(tasks.prompts).sum() == TURNS - 1
    assert graphs.follows[later].tolist() == tasks.submission[turns[:-1]].tolist()
    assert (graphs.strand_woke[later] >= tasks.reported[turns[:-1]] - 0.002).all()


def test_each_job_of_a_thread_pool_is_a_strand_of_its_own(client):
    def two_turns(_):
        turn(client).result()
        turn(client).result()

    def job():
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(two_turns, range(5)))

    assert np.isfinite(recorded(client, job)[1].submissions.follows).sum() == 5


def test_a_wait_that_is_cancelled_before_it_begins_raises_no_warning(client, recwarn):
    async def impatient():
        future = turn(client)
        asyncio.ensure_future(client.gather([future])).cancel()
        await future

    recorded(client, lambda: client.sync(impatient))
    gc.collect()
    assert not [warning for warning in recwarn if "never awaited" in str(warning.message)]


def test_polling_ends_a_strand(client):
    def job():
        for _ in range(3):
            future = turn(client)
            while not future.done():
                time.sleep(0.001)
            future.result()

    assert np.isnan(recorded(client, job)[1].submissions.follows).all()


def test_a_thread_that_waits_for_another_gains_with_it(client):
    made = SimpleQueue()

    def store():
        for _ in range(3):
            client.submit(sleeper("store"), 0.001, made.get(), pure=False, priority=1).result()

    def job():
        storing = threading.Thread(target=store)
        storing.start()
        for _ in range(3):
            made.put(client.gather(client.map(sleeper("make"), [0.1] * 12, pure=False)))
        storing.join()

    job, _ = recorded(client, job)
    assert not job.client.apart[
        job.nodes.submission[job.nodes.step == job.steps.name.index("store")]
    ].any()
