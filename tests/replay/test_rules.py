"""Dask's rules and the model's patterns, each on a trace built to show it."""

import dataclasses
import math

import numpy as np
import pytest
from pytest import approx

from benchmarks.synthetic import made_trace, map_reduce
from dasklimits.errors import LimitsError
from dasklimits.replay import MAX_WORKERS, Pool, build_job, for_users, predict, simulate
from dasklimits.replay.ideal import ideal_schedule
from dasklimits.trace.model import Lock, Restriction, Settings, Transfers, Waits, Worker
from tests.analysis.made import in_rounds, in_waves


def replay(trace, *pool, **settings):
    trace = dataclasses.replace(trace, settings=Settings(**settings))
    return simulate(build_job([trace]), Pool(*pool))


def fan(count=64):
    return made_trace([0.05] * (count + 1), [(0, i + 1) for i in range(count)], [0] + [1] * count)


def test_a_group_spreads_only_while_it_counts_as_root_tasks():
    assert len(set(replay(fan(), 4, 4, stealing=False).worker)) == 4
    assert len(set(replay(fan(), 8, 4, stealing=False).worker)) == 1


def test_stealing_relieves_a_worker_at_its_next_interval():
    slow, quick = (replay(fan(), 32, 1, steal_interval_s=s) for s in (4.0, 0.2))
    assert slow.start[slow.worker != slow.worker[0]].min() == approx(2.0, abs=0.05)
    assert quick.wall_s < 0.5


def test_with_queuing_off_neighbours_share_a_worker():
    run = replay(made_trace([0.05] * 40), 4, saturation=math.inf, stealing=False)
    assert np.count_nonzero(np.diff(run.worker)) == 3


def test_a_task_goes_to_its_larger_input():
    trace = made_trace([0.1, 0.1, 0.1], [(0, 2), (1, 2)], [0, 0, 1], nbytes=[10, 10**8, 10])
    run = replay(trace, 2)
    assert run.worker[0] != run.worker[1] == run.worker[2]
    assert run.moved_bytes == 10


@pytest.mark.parametrize(("pins", "used"), [([0, 1] * 12, 8), ([0] * 20 + [1] * 4, 2)])
def test_tasks_pinned_evenly_to_all_workers_are_dealt_out_anew(pins, used):
    trace = dataclasses.replace(
        made_trace([0.05] * 24, restriction=pins, worker=pins),
        workers=(Worker("a", 1), Worker("b", 1)),
        restrictions=(Restriction((0,)), Restriction((1,))),
    )
    assert replay(trace, 2).worker.tolist() == pins
    assert len(set(replay(trace, 8).worker)) == used


def test_a_dependency_costs_a_round_of_messages():
    chain = made_trace([1e-5] * 200, [(i, i + 1) for i in range(199)])
    assert replay(chain, 4).wall_s / 200 == approx(0.0055, rel=0.1)


def test_priority_decides_what_runs_first():
    trace = made_trace([0.05] * 12, user_priority=[0.0] * 11 + [5.0])
    assert replay(trace, 1).start.argmin() == 11


def test_shuffle_outputs_are_sharded_anew_by_range():
    run = replay(made_trace([0.02] * 24, shard=np.arange(24) / 24), 3)
    assert run.worker.tolist() == [0] * 8 + [1] * 8 + [2] * 8


@pytest.mark.parametrize(("held", "on_threads"), [(10.0, 4.0), (0.0, 1.0)])
def test_only_code_that_holds_the_gil_gains_nothing_from_threads(held, on_threads):
    trace = made_trace([0.1] * 40, cpu=0.1, gil_samples=10.0, gil_held=held)
    assert replay(trace, 1, 4).wall_s == approx(on_threads, rel=0.12)
    assert replay(trace, 4, 1).wall_s == approx(1.0, rel=0.05)
    assert replay(trace, 4, 1, 2).wall_s == approx(2.0, rel=0.1)


def test_waiting_for_a_core_is_not_work():
    trace = made_trace([0.3] * 10, cpu=0.1, core_wait=0.2)
    assert build_job([trace]).nodes.work_s.sum() == approx(1.0, rel=0.03)


@pytest.mark.parametrize(("asked", "wall_s"), [(0.0, 2.0), (100.0, 3.0)])
def test_native_code_that_keeps_asking_for_the_gil_stalls_beside_python(asked, wall_s):
    step = np.array([0, 1])
    gil = {"gil_samples": 100.0, "gil_held": 100.0 * step, "gil_asked": asked * (1 - step)}
    trace = made_trace([2.0, 1.0], step=step, cpu=[2.0, 1.0], gil_watched=[0.05, 0], **gil)
    assert replay(trace, 1, 2).wall_s == approx(wall_s, rel=0.08)
    assert replay(trace, 2, 1).wall_s == approx(2.0, rel=0.02)


def test_threads_that_pass_the_gil_every_few_microseconds_do_worse_than_one():
    trace = made_trace([0.1] * 40, cpu=0.1, gil_samples=10.0, gil_held=1.0, gil_asked=2.0)
    assert replay(trace, 1, 4).wall_s == approx(4.4, rel=0.05)
    assert replay(trace, 4, 1).wall_s == approx(1.0, rel=0.05)
    predicted = predict([trace], Pool(1, 4))
    assert predicted.low_s < 3.2 and predicted.high_s > 5.6  # machines differ this much


def test_a_task_that_waits_for_another_program_does_not_ask_for_the_gil():
    gil = {"gil_samples": 10.0, "gil_held": 0.1, "gil_asked": 2.0}
    trace = made_trace([0.1] * 40, cpu=0.02, native_cpu=0.08, **gil)
    assert replay(trace, 1, 4).wall_s == approx(1.0, rel=0.1)


def test_threads_gain_by_degrees_as_native_code_asks_less_often():
    gil = {"gil_samples": 10.0, "gil_held": 1.0, "gil_asked": 1.0}
    walls = [
        replay(made_trace([0.1] * 40, cpu=0.1, gil_watched=stretch_s, **gil), 1, 4).wall_s
        for stretch_s in np.geomspace(2e-5, 2e-4, 8)
    ]
    steps = np.diff(np.log(walls))
    assert (steps > -0.45).all() and (steps < 0).all()


def test_each_running_task_adds_its_scratch_to_the_peak():
    trace = made_trace([0.1] * 32, scratch=[1e8, np.nan] * 16)
    peaks = [replay(trace, 2, threads).peak_bytes for threads in (1, 4)]
    assert peaks == approx([1e8, 4e8], rel=0.01)


def test_tasks_with_much_data_slow_one_another_on_shared_cores():
    light, heavy = (
        made_trace([0.1] * 64, cpu=0.1, gil_samples=10.0, scratch=scratch) for scratch in (0, 8e6)
    )
    assert replay(heavy, 8, 1, 2).wall_s > 1.04 * replay(light, 8, 1, 2).wall_s
    assert replay(heavy, 8, 1).wall_s == approx(replay(light, 8, 1).wall_s, rel=0.02)


def test_a_fetch_waits_for_the_gil_only_while_python_runs():
    trace = made_trace([0.02] * 40, cpu=0.02, gil_samples=2.0, gil_held=2.0, wait=np.arange(40))
    began = np.append(0, trace.tasks.reported[:-1] + 0.008)
    own = np.array([0, 40 * 0.008])
    trace = dataclasses.replace(
        trace,
        waits=Waits(began, np.arange(40) * 0.008, np.ones(40, bool), np.zeros(40)),
        submissions=dataclasses.replace(trace.submissions, busy=own, fetching=own),
    )
    unknown = dataclasses.replace(trace.submissions, fetching=np.full(2, np.nan))
    assert replay(dataclasses.replace(trace, submissions=unknown), 40).wall_s > 0.3
    assert replay(trace, 40).wall_s < 0.1


@pytest.mark.parametrize(("once_s", "each_s", "wall_s"), [(0.01, 0.0, 0.13), (0.0, 0.01, 0.7)])
def test_larger_batches_save_only_what_the_client_spends_once_a_batch(once_s, each_s, wall_s):
    sizes = np.array([1, 2] * 20)
    trace = made_trace([0.1] * 60, wait=np.repeat(np.arange(40), sizes))
    spent = once_s + each_s * sizes
    began = np.append(0, trace.tasks.reported[np.cumsum(sizes) - 1] + spent)[:-1]
    trace = dataclasses.replace(
        trace,
        waits=Waits(began, np.cumsum(spent) - spent, np.ones(40, bool), np.zeros(40)),
        submissions=dataclasses.replace(trace.submissions, busy=np.array([0, spent.sum()])),
    )
    assert replay(trace, 60).wall_s == approx(wall_s, rel=0.2)


def test_a_quota_slows_each_worker_and_more_workers_make_up_for_it():
    trace = made_trace([0.4] * 16, cpu=0.1)
    trace = dataclasses.replace(trace, workers=(Worker("a", 1, quota=0.25),))
    assert replay(trace, 1, 4).wall_s == approx(6.4, rel=0.1)
    assert replay(trace, 4, 1).wall_s == approx(1.6, rel=0.1)


def test_a_quota_is_saved_up_within_a_period():
    trace = made_trace([0.11] * 40, cpu=0.01)
    trace = dataclasses.replace(trace, workers=(Worker("a", 1, quota=0.25),))
    job = build_job([trace])
    free = simulate(dataclasses.replace(job, quota=None), Pool(1)).wall_s
    assert simulate(job, Pool(1)).wall_s == approx(free, rel=0.02)


def test_a_quota_of_several_cores_holds_more_threads_to_it():
    trace = made_trace([0.5] * 32, cpu=0.5, gil_samples=50.0, gil_held=0.0)
    trace = dataclasses.replace(trace, workers=(Worker("a", 1, quota=2.0),))
    assert replay(trace, 1, 8).wall_s == approx(8, rel=0.12)


def test_thousands_of_keys_in_one_fetch_cost_little_each():
    count = 2000
    job = build_job([made_trace([0.001] * (count + 1), [(i, count) for i in range(count)])])
    job = dataclasses.replace(job, overheads=dataclasses.replace(job.overheads, fetch_key_s=0.001))
    run = simulate(job, Pool(2))
    assert 0.1 < run.start[-1] - run.stop[:-1].max() < 0.4


def test_what_computing_tasks_cost_a_loop_is_not_taken_for_a_slow_machine():
    def overheads(cpu_s, loop_s):
        trace = made_trace([0.05] * 60, cpu=[cpu_s] * 60, worker_cpu=[loop_s] * 60)
        return build_job([trace]).overheads

    light, heavy, slow = overheads(0, 0.002), overheads(0.005, 0.0029), overheads(0, 0.0029)
    assert heavy.resting_cores == approx(light.resting_cores, rel=0.05)
    assert slow.resting_cores == approx(1.45 * light.resting_cores)
    assert heavy.worker_task_s > slow.worker_task_s


def test_a_resource_limits_each_worker():
    trace = dataclasses.replace(
        made_trace([0.1] * 16, restriction=0),
        workers=(Worker("a", 4, resources={"GPU": 1}),),
        restrictions=(Restriction(resources={"GPU": 1}),),
    )
    assert replay(trace, 2, 4).wall_s == approx(0.8, rel=0.05)


def test_results_that_were_paired_one_by_one_make_a_tree_on_a_larger_pool():
    leaves = 16
    edges = [(0, leaves), (1, leaves)]
    for merge in range(leaves + 1, 2 * leaves - 1):
        edges += [(merge - 1, merge), (merge - leaves + 1, merge)]
    trace = made_trace(
        [0.1] * (2 * leaves - 1), edges, [0] * leaves + [1] * (leaves - 1), wanted=True
    )
    job = build_job([in_rounds(trace, [0] * leaves + [*range(1, leaves)], 0.001)])
    awaited_by = np.full(len(job.nodes), leaves)
    awaited_by[job.nodes.inputs] = job.nodes.submission[job.nodes.users]
    nodes = dataclasses.replace(job.nodes, awaited_by=awaited_by, any_order=awaited_by > 0)
    job = dataclasses.replace(job, nodes=nodes)
    assert simulate(job, Pool(4, 8)).wall_s == approx(1.6, rel=0.15)
    job = dataclasses.replace(job, reacts=True)
    assert ideal_schedule(job).span_s == approx(0.5, rel=0.05)
    assert simulate(job, Pool(4, 8)).wall_s == approx(0.5, rel=0.15)


def test_a_client_that_reads_a_queue_waits_for_tasks_that_it_holds_no_future_of():
    job = build_job([made_trace([0.1] * 16, wanted=False)])
    assert simulate(job, Pool(8)).wall_s == approx(0.2, rel=0.15)


@pytest.mark.parametrize(
    ("slept_s", "cpu_s", "said"), [(1.6, 0, True), (1.6, 1.6, False), (0, 0, False)]
)
def test_a_client_that_sleeps_for_as_long_as_its_tasks_run_may_be_polling(slept_s, cpu_s, said):
    trace = made_trace([0.1] * 16)
    rows = dataclasses.replace(
        trace.submissions, busy=np.array([0, slept_s]), cpu=np.array([0, cpu_s])
    )
    job = build_job([dataclasses.replace(trace, submissions=rows)])
    assert any("slept" in sentence for sentence in job.uncovered) == said


def working_meanwhile(trace, seconds, **place):
    """The client uses the CPU for so long after it has sent the graph, and then waits."""
    own = np.array([0, seconds])
    woke = np.array([0, trace.wall_s])
    rows = dataclasses.replace(trace.submissions, busy=own, cpu=own, woke=woke)
    return build_job([dataclasses.replace(trace, submissions=rows, **place)])


@pytest.mark.parametrize(("host", "cores", "wall_s"), [(0, 1, 3), (None, 1, 2), (0, None, 2)])
def test_a_client_on_the_workers_machine_shares_its_cores(host, cores, wall_s):
    job = working_meanwhile(made_trace([0.1] * 20, cpu=0.1), 1, client_host=host)
    assert simulate(job, Pool(1, 1, cores)).wall_s == approx(wall_s, rel=0.1)


@pytest.mark.parametrize(("delay_s", "wall_s"), [(0.1, 1.4), (0.0002, 1.0)])
def test_a_clients_python_starves_a_scheduler_in_its_process(delay_s, wall_s):
    """Results that the scheduler heard of at once show that the client's code is native."""
    trace = made_trace([0.02] * 200)
    tasks = dataclasses.replace(trace.tasks, start=np.maximum(trace.tasks.start - delay_s, 0))
    job = working_meanwhile(dataclasses.replace(trace, tasks=tasks), 1, client_has_scheduler=True)
    assert simulate(job, Pool(8)).wall_s == approx(wall_s, rel=0.1)


def test_python_between_graphs_starves_the_scheduler_before_those_graphs_arrive():
    trace = in_rounds(made_trace([0.02] * 120), np.repeat([0, 1, 2], 40), 0.0)
    sent, own = np.array([0, 0.3, 0.6, trace.wall_s]), np.array([0, 0.3, 0.3, 0])
    times = dict.fromkeys(("received", "ready"), np.array([0, 0.6, 0.6, trace.wall_s]))
    woke = np.array([0, 0, 0, trace.wall_s])
    rows = dataclasses.replace(trace.submissions, sent=sent, woke=woke, busy=own, cpu=own, **times)
    tasks = dataclasses.replace(trace.tasks, start=np.maximum(trace.tasks.start - 0.1, 0))
    trace = dataclasses.replace(trace, tasks=tasks, submissions=rows, client_has_scheduler=True)
    assert (replay(trace, 4).stop < 0.6).sum() < 20


def test_tasks_that_took_turns_gain_nothing_from_workers():
    job = build_job([in_waves([0.05] + [0.1] * 29, 2)])
    assert simulate(job, Pool(8)).wall_s == approx(30 * 0.05, rel=0.05)


@pytest.mark.parametrize(
    ("pool", "wall_s"), [(Pool(8), 0.4), (Pool(1, 8), 3.2), (Pool(8, 1, 2), 1.7)]
)
def test_work_under_a_workers_own_lock_still_needs_a_core(pool, wall_s):
    trace = made_trace([0.1] * 32, cpu=0.1, lock=0, lock_held=0.1)
    job = build_job([dataclasses.replace(trace, locks=(Lock(per_worker=True),))])
    assert simulate(job, pool).wall_s == approx(wall_s, rel=0.1)


def test_a_modules_lock_is_one_lock_whatever_each_worker_calls_it():
    trace = in_waves([0.1] * 32, 2)
    tasks = dataclasses.replace(trace.tasks, lock=trace.tasks.worker, lock_held=np.full(32, 0.1))
    job = build_job([dataclasses.replace(trace, tasks=tasks, locks=(Lock(per_worker=True),) * 2)])
    assert simulate(job, Pool(1, 8)).wall_s == approx(3.2, rel=0.05)


def test_a_slow_fetch_beside_free_cores_is_slow_of_itself():
    trace = made_trace([0.1, 0.1, 0.1], [(0, 2), (1, 2)], nbytes=10**7, worker=[0, 1, 0])
    slow = Transfers(*map(np.array, ([0.0], [3.0], [10**7], [1], [0])))
    workers = (Worker("a", 1, cores=2), Worker("b", 1, cores=2))
    job = build_job([dataclasses.replace(trace, transfers=slow, workers=workers)])
    assert simulate(job, Pool(2)).wall_s == approx(3.2, rel=0.05)


def test_two_pool_sizes_teach_how_a_step_slows():
    traces = [in_waves([0.1 * (1 + 0.2 * (n - 1))] * 48, n) for n in (2, 4)]
    assert predict(traces, Pool(8)).wall_s == approx(6 * 0.24, rel=0.08)
    assert predict(traces[:1], Pool(8)).wall_s == approx(6 * 0.12, rel=0.05)


def test_traces_of_different_jobs_are_refused():
    with pytest.raises(LimitsError, match="share no step"):
        build_job([made_trace([1], names=["a"]), made_trace([1], names=["b"])])


def test_a_small_pool_would_spill_where_a_large_one_would_not():
    trace = made_trace([0.01] * 32, nbytes=10**8)
    trace = dataclasses.replace(trace, workers=(Worker("a", 1, memory_limit=2 * 10**9),))
    small, large = (predict([trace], Pool(n)) for n in (2, 8))
    assert (small.spills, large.spills) == (True, False)
    assert large.peak_bytes == approx(4e8, rel=0.3)


def test_a_stall_that_dask_logs_as_disk_time_is_no_spill():
    trace = made_trace([0.01] * 32, disk_write=[0.0] * 31 + [0.02])
    trace = dataclasses.replace(trace, workers=(Worker("a", 1, memory_limit=10**9),))
    assert not replay(trace, 1).spills


@pytest.mark.parametrize(("edges", "said"), [([(0, 2), (1, 3)], False), ([(0, 3), (1, 3)], True)])
def test_an_assumed_bandwidth_is_named_only_where_large_results_may_cross(edges, said):
    job = build_job([made_trace([0.1] * 4, edges, nbytes=10**8)])
    assert any("bandwidth is assumed" in sentence for sentence in job.uncovered) == said


def test_users_share_the_pool():
    job = build_job([made_trace([0.1] * 16)])
    assert simulate(for_users(job, 3), Pool(4)).wall_s == approx(1.2, rel=0.05)


def test_an_empty_job_takes_its_client_time():
    assert predict([made_trace([])], Pool(4)).wall_s == approx(0.002)


def test_too_large_a_replay_is_refused():
    job = build_job([map_reduce(1000)])
    with pytest.raises(LimitsError, match="smaller pool"):
        simulate(job, Pool(MAX_WORKERS + 1))
    with pytest.raises(LimitsError, match="fewer users"):
        for_users(job, 10**6)
