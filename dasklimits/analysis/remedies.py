"""For each cause: the evidence, the remedy in Dask's terms, and the changed job that tries it."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dasklimits.analysis.cases import Advice, Case, Trial
from dasklimits.analysis.results import Cause
from dasklimits.analysis.shapes import loop_rows
from dasklimits.replay import changes
from dasklimits.replay.job import Pool
from dasklimits.replay.layout_clients import broadcasting_s
from dasklimits.tables import quoted
from dasklimits.trace.model import Outcome
from dasklimits.units import counted, percent, seconds, size

_GOOD_TASK_S = 0.1
_QUICK_STEALING_S = 0.1
_MOST_PIECES = 64
_PICKLED_BYTES_PER_S = 100e6


def _serial_step(case: Case) -> Advice:
    nodes, mine, pieces = case.job.nodes, case.mine, max(case.pool.size, 2)
    gathered = int(np.diff(nodes.input_start)[mine].max())
    fed = int(np.bincount(nodes.inputs, minlength=len(nodes))[mine].max())
    evidence = f"{case.name} runs {case.tasks} alone for {seconds(case.work.sum())}"
    remedy = "Divide it into several tasks, or make it faster."
    if gathered > max(fed, 1):
        evidence += f", gathering {gathered:,} results on one worker"
        remedy = "Keep the result partitioned (to_parquet, to_zarr), or reduce it as a tree."
    elif fed > 1:
        evidence += f", while {fed:,} tasks wait for it"
        remedy = "Read or build it in parts: many files, row groups, blocksize= or chunks=."
    trial = case.split({case.finding.step: pieces}, f"Split {case.name} into {pieces} tasks")
    return Advice(f"the serial step {case.name}", f"{evidence}.", remedy, [trial])


def _few_partitions(case: Case) -> Advice:
    tasks, threads = case.study.shapes.tasks, case.pool.size
    rounds = len(np.unique(case.job.nodes.submission[case.mine]))
    width = int(tasks[case.finding.step])
    if width > 4 * threads:  # the step recurs, and each time is narrow
        width = max(width // rounds, 1)
    pieces = max(threads // math.gcd(width, threads), 2)
    if pieces * width > 4 * threads:
        pieces = max(math.ceil(4 * threads / width), 2)
    steps = [
        step
        for step, lost_s in case.finding.ledger.steps(Cause.FEW_PARTITIONS)
        if lost_s > 0.05 * case.finding.lost_s or step == case.finding.step
    ]
    return Advice(
        f"too few partitions in {case.name}",
        f"{case.name} has {case.tasks} of about {seconds(float(np.median(case.work)))}, "
        f"which leave some of {threads:,} threads with nothing to do.",
        "Use more partitions: repartition(npartitions=...), rechunk, or a smaller blocksize.",
        [case.split(dict.fromkeys(steps, pieces), f"Give {case.name} {pieces} times the tasks")],
    )


def _skew(case: Case) -> Advice:
    job, shapes = case.job, case.study.shapes
    typical = np.maximum(shapes.median_s[job.nodes.step], job.nodes.work_s / _MOST_PIECES)
    pieces = np.ceil(job.nodes.work_s / np.maximum(typical, 1e-9))
    pieces = np.where(shapes.of(Cause.SKEW), pieces, 1).astype(np.int64)
    return Advice(
        f"uneven tasks in {case.name}",
        f"The longest of the {case.tasks} of {case.name} takes {seconds(case.work.max())}, "
        f"and the median one {seconds(shapes.median_s[case.finding.step])}.",
        "Even out the partitions: salt the hot key, or repartition(partition_size=...).",
        [Trial(f"Split the long tasks of {case.name}", lambda: changes.split(job, pieces))],
    )


def _dependencies(case: Case) -> Advice:
    study = case.study
    chained = study.shapes.of(Cause.DEPENDENCIES)
    return Advice(
        f"a chain of dependencies through {case.name}",
        f"{counted(len(study.ideal.path), 'task')} must run one after another, "
        f"which takes {seconds(study.ideal.span_s)} on any pool.",
        "Shorten the chain: work on independent parts, and combine them as a tree.",
        [
            Trial(
                f"Make the tasks of {case.name} independent",
                lambda: changes.unchained(case.job, chained),
            )
        ],
    )


def _client(case: Case) -> Advice:
    job, tally = case.study.job, case.study.tally
    graph_bytes = int(job.client.nbytes.sum())
    looped = loop_rows(job, case.pool.size)
    spent = f"{seconds(tally.client_s)} passed with no task on the pool"
    if changes.embeds_data(job) and graph_bytes / _PICKLED_BYTES_PER_S > 0.05 * tally.client_s:
        return Advice(
            "large objects in the graph",
            f"The client sent {size(graph_bytes)} of graph, and {spent}.",
            "Load the data inside the tasks, or client.scatter it once and pass the futures.",
            [case.removed("Keep the data out of the graph", changes.without_client_time)],
        )
    if (copying_s := float(broadcasting_s(job, case.pool).sum())) > case.finding.lost_s / 3:
        return Advice(
            "copying data to every worker",
            f"The client waits {seconds(copying_s)} for broadcasts, and longer on more workers.",
            "Use fewer workers with more threads each, or broadcast less data.",
            [case.removed("Leave out the broadcasts", changes.without_broadcasts)],
        )
    python_s = float(job.client.busy_s @ job.client.gil_share)
    if _starves_the_scheduler(case, python_s):
        return Advice(
            "the client's Python code, which holds up the scheduler",
            f"The client ran {seconds(python_s)} of Python code in the scheduler's process, "
            "which needs the same GIL to hand out tasks.",
            "Move that work into a task, or start the scheduler apart with `dask scheduler`.",
            [case.removed("Give the scheduler its own process", changes.with_scheduler_apart)],
        )
    own_s = np.maximum(job.client.busy_s, job.client.think_s)
    if looped.any() and own_s[~looped].sum() < case.finding.lost_s / 2:
        rounds = len(np.unique(job.awaited[looped])) + 1
        return Advice(
            "a loop of computes on the client",
            f"The client waited for results {rounds:,} times before it sent more, and {spent}.",
            "Collect the lazy results and call dask.compute(*results) once, "
            "or submit everything before you gather.",
            [
                case.removed(
                    "Compute once, after the loop", lambda j: changes.without_waits(j, looped)
                )
            ],
        )
    return Advice(
        "time on the client",
        f"{spent[0].upper()}{spent[1:]}: planning, building graphs, or the script's own code.",
        "Move that work into tasks, build a smaller graph, or submit sooner.",
        [case.removed("Take the client's work off the path", changes.without_client_time)],
    )


def _starves_the_scheduler(case: Case, python_s: float) -> bool:
    study, half_s = case.study, case.finding.lost_s / 2
    if python_s * study.users < half_s:
        return False
    apart = changes.with_scheduler_apart(study.job)
    return study.wall_s(case.pool) - study.wall_s(case.pool, apart) > half_s


def _scheduler(case: Case) -> Advice:
    tally = case.study.tally
    tasks = max(tally.tasks, 1)
    mean_s, each_s = tally.work_s / tasks, case.finding.lost_s * case.pool.size / tasks
    factor = int(min(_GOOD_TASK_S / max(mean_s, 1e-6), tasks / (4 * case.pool.size), 1000))
    action = f"Batch {factor:,} tasks into one"
    return Advice(
        f"Dask's own cost for the small tasks of {case.name}",
        f"{counted(tasks, 'task')} work for {seconds(mean_s)} each, "
        f"and cost a thread {seconds(each_s)} each in overhead.",
        f"Use fewer tasks, of {seconds(_GOOD_TASK_S)} or more: larger chunks or partitions, "
        "or a batch of items in each call.",
        [case.removed(action, lambda job: changes.batched(job, factor))] if factor > 1 else [],
    )


def _placement(case: Case) -> Advice:
    job, settings = case.study.job, case.study.job.settings
    options = ("--set", "work-stealing=true") * (not settings.stealing)
    steal = Trial(
        "Steal work every 100 ms",
        lambda: changes.with_settings(job, stealing=True, steal_interval_s=_QUICK_STEALING_S),
        options=(*options, "--set", "work-stealing-interval=100ms"),
    )
    stealing = f"runs every {seconds(settings.steal_interval_s)}" if settings.stealing else "is off"
    setting = "work-stealing-interval to 100ms" if settings.stealing else "work-stealing to true"
    spread = case.removed(f"Spread {case.name} over the workers", changes.balanced)
    return Advice(
        f"ready tasks of {case.name} stuck behind a busy worker",
        f"Tasks of {case.name} queue on one worker while other threads are free; "
        f"stealing {stealing}.",
        "Use fewer workers with more threads, client.replicate their input, "
        f"or set distributed.scheduler.{setting}.",
        [steal, case.reshaped(1, case.pool.size), spread],
    )


def _transfer(case: Case) -> Advice:
    nodes = case.job.nodes
    read = np.unique(nodes.inputs[case.mine[nodes.users]])
    nbytes = nodes.wire_bytes[read].sum() + nodes.shuffled[case.mine].sum()
    byte_s, pack_s = case.job.overheads.fetch_byte_s, nodes.pack_s[read]
    evidence = f"{size(nbytes)}, and workers exchange data at {size(1 / byte_s)} a second"
    remedy = "Filter or reduce before the data moves"
    if pack_s.sum() > nbytes * byte_s:
        items = nodes.items[read[pack_s.argmax()]]
        kind = f"up to {items:,.0f} items" if items else "Python objects"
        evidence = f"results of {kind}, which take up to {seconds(pack_s.max())} each to serialise"
        remedy = "Pass arrays or DataFrames, reduce before the data moves"
    return Advice(
        f"data that crosses workers for {case.name}",
        f"{case.name} takes in {evidence}.",
        f"{remedy}, or use fewer workers with more threads.",
        [case.removed(f"Keep the inputs of {case.name} local", changes.without_transfers)],
    )


def _gil(case: Case) -> Advice:
    held = case.job.nodes.gil_s[case.mine].sum() / max(case.work.sum(), 1e-9)
    processes = case.reshaped(case.pool.size, 1)
    with_cores = f"{processes.action}, a core each"
    return Advice(
        f"the GIL in {case.name}",
        f"{case.name} holds the GIL for {percent(held)} of its time, "
        f"so the {case.pool.threads} threads of a worker take turns.",
        "Use processes instead of threads (threads_per_worker=1), or vectorise the code.",
        [processes, replace(processes, action=with_cores, pool=Pool(case.pool.size))],
    )


def _cpu_contention(case: Case) -> Advice:
    job, pool = case.study.job, case.pool
    width = float(np.average(case.job.nodes.width[case.mine], weights=case.work + 1e-12))
    cores = min(pool.cores or math.inf, (job.quota or math.inf) * pool.workers)
    evidence = f"{counted(pool.size, 'thread')} share {cores:g} cores"
    remedy = "Run no more threads than there are cores, or add cores."
    if width > 1.2:
        evidence += f", and each task of {case.name} keeps {width:.1f} native threads busy"
        remedy = "Add cores, or set OMP_NUM_THREADS, MKL_NUM_THREADS and OPENBLAS_NUM_THREADS to 1."
    own_cores = replace(pool, cores=None)
    return Advice(
        f"too few cores for {case.name}",
        f"{evidence}.",
        remedy,
        [Trial("Give every thread a core", lambda: replace(job, quota=None), own_cores)],
    )


def _shared_resource(case: Case) -> Advice:
    locked_s = case.job.nodes.locked_s[case.mine].sum()
    crowding = case.job.steps.crowding[case.finding.step]
    nodes = case.job.nodes
    away_s = np.bincount(nodes.row, nodes.away_s * (nodes.step == case.finding.step)).max()
    if away_s > locked_s:
        return Advice(
            f"the time that the tasks of {case.name} spend after they secede",
            f"A task of {case.name} spends up to {seconds(away_s)} without a thread, on any pool.",
            "Shorten that, or submit those tasks first so that other work overlaps it.",
            [case.removed(f"Free {case.name} of that time", changes.without_time_away)],
        )
    if case.job.own_leases[case.mine].any():
        return Advice(
            f"a lock in each worker that the tasks of {case.name} share",
            f"The {case.tasks} of {case.name} hold their process's lock for {seconds(locked_s)} "
            "in all: a module's own, or that of a format such as netCDF.",
            "Use processes instead of threads (threads_per_worker=1), or do without the lock.",
            [case.reshaped(case.pool.size, 1)],
        )
    return Advice(
        f"a lock or resource that the tasks of {case.name} share",
        f"The {case.tasks} of {case.name} hold a lock for {seconds(locked_s)} in all."
        if locked_s
        else f"Each task of {case.name} slows by {percent(crowding)} for every other that runs.",
        "Hold the lock for less of each task, or give each partition its own file or connection.",
        [case.removed(f"Free {case.name} of the lock", changes.without_locks)],
    )


def _spill(case: Case) -> Advice:
    peak = case.study.outlook(case.pool).peak_bytes
    return Advice(
        f"spilling the results of {case.name} to disk",
        f"A worker holds up to {size(peak)}, and spills above {size(case.job.spill_bytes)}.",
        "Raise memory_limit or add workers, persist less, or reduce the data sooner.",
        [case.removed("Give the workers enough memory", changes.without_spilling)],
    )


def _recompute(case: Case) -> Advice:
    trace = case.study.trace
    kept = changes.kept_attempts(trace.tasks)
    wasted = kept != np.arange(len(kept))
    again = f"{counted(int(wasted.sum()), 'task')} ran again"
    evidence = f"{again} because a later compute asked for the same keys."
    remedy = "persist() what is used twice, or pass all results to one dask.compute."
    action = f"Persist {case.name}"
    if (trace.tasks.submission[wasted] == trace.tasks.submission[kept[wasted]]).mean() > 0.5:
        action = f"Run {case.name} only once"
        evidence = f"{again} after a worker left, or their results were lost."
        remedy = "Find why the worker died (often memory), and client.replicate costly results."
        if (trace.tasks.outcome[wasted] == Outcome.ERRED).mean() > 0.5:
            evidence = f"{again} after they raised."
            remedy = "Mend the error that makes them retry."
    return Advice(
        f"computing {case.name} more than once",
        evidence,
        remedy,
        [Trial(action, lambda: case.job)],
    )


def _restrictions(case: Case) -> Advice:
    firm = case.mine & changes.firmly_restricted(case.job)
    used = [case.job.restrictions[index] for index in np.unique(case.job.nodes.restriction[firm])]
    resources = sorted({name for restriction in used for name in restriction.resources})
    held = counted(int(firm.sum()), "task")
    evidence = f"{held} of {case.name} may run only on certain workers."
    remedy = "Drop workers=, or pass allow_other_workers=True."
    if resources:
        evidence = f"{held} of {case.name} queue for the resource {quoted(resources[0])}."
        remedy = "Give more workers that resource, or ask for less of it in each task."
    return Advice(
        f"the restrictions on {case.name}",
        evidence,
        remedy,
        [case.removed(f"Let {case.name} run on any thread", changes.without_restrictions)],
    )


ADVISERS: dict[Cause, Callable[[Case], Advice]] = {
    Cause.SERIAL_STEP: _serial_step,
    Cause.CLIENT: _client,
    Cause.FEW_PARTITIONS: _few_partitions,
    Cause.SKEW: _skew,
    Cause.DEPENDENCIES: _dependencies,
    Cause.SCHEDULER: _scheduler,
    Cause.PLACEMENT: _placement,
    Cause.TRANSFER: _transfer,
    Cause.GIL: _gil,
    Cause.CPU_CONTENTION: _cpu_contention,
    Cause.SHARED_RESOURCE: _shared_resource,
    Cause.SPILL: _spill,
    Cause.RECOMPUTE: _recompute,
    Cause.RESTRICTIONS: _restrictions,
}
