"""Serial, client and parallel time, in total and by step. It takes no replay."""

import numpy as np

from dasklimits.analysis.results import StepTally, Stretches, Tally, Timeline
from dasklimits.analysis.structure import structure
from dasklimits.replay import build_job
from dasklimits.replay.ideal import Ideal, ideal_schedule
from dasklimits.replay.job import Job
from dasklimits.trace.model import Floats, Ints, Outcome, Trace


def tally_trace(trace: Trace) -> tuple[Tally, Timeline]:
    job = build_job([trace])
    return tally_job(trace, job, ideal_schedule(job))


def tally_job(trace: Trace, job: Job, ideal: Ideal) -> tuple[Tally, Timeline]:
    tasks, nodes = trace.tasks, job.nodes
    ran = np.flatnonzero(tasks.outcome != Outcome.DATA)
    used, first = np.unique(tasks.step[ran], return_index=True)
    used = used[np.argsort(first)]
    number = np.zeros(len(trace.steps), dtype=np.int64)
    number[used] = np.arange(len(used))
    place = np.where(tasks.outcome != Outcome.DATA, number[tasks.step], -1)

    def by_row(values: Floats, among: Ints | slice = slice(None)) -> Floats:
        return np.bincount(nodes.row[among], values[among], minlength=len(tasks)).astype(float)

    def by_step(values: Floats | Ints) -> list[float]:
        return np.bincount(place[ran], values[ran], minlength=len(used)).tolist()

    node_work, alone = ideal.stop - ideal.start, by_row(ideal.alone_s)
    work, serial = by_step(by_row(node_work)), by_step(alone)
    on_path = by_step(by_row(node_work + nodes.away_s, ideal.path))
    counts, nbytes = by_step(np.ones(len(tasks))), by_step(np.maximum(tasks.nbytes, 0))
    shape = structure(trace, place, len(used))
    work_s, serial_s = sum(work, 0.0), sum(serial, 0.0)
    steps = tuple(
        StepTally(
            name=trace.steps[step].name,
            tasks=int(counts[index]),
            kind="blocking" if shape.blocking[index] else "streaming",
            serial_s=serial[index],
            parallel_s=max(work[index] - serial[index], 0.0),
            work_share=work[index] / (work_s or 1),
            path_share=on_path[index] / (ideal.span_s or 1),
            stage=shape.stage[index],
            nbytes=int(nbytes[index]),
        )
        for index, step in enumerate(used)
    )
    timeline = _timeline(trace, ran, place, alone, nodes.row[ideal.path])
    tally = Tally(
        problems=trace.problems,
        pool=job.pool,
        tasks=len(ran),
        wall_s=trace.wall_s,
        span_s=ideal.span_s,
        serial_s=serial_s,
        client_s=float((timeline.client.stop - timeline.client.start).sum()),
        parallel_s=max(work_s - serial_s, 0.0),
        steps=steps,
        edges=shape.edges,
        stages=shape.stages,
    )
    return tally, timeline


def _timeline(trace: Trace, ran: Ints, place: Ints, alone: Floats, path: Ints) -> Timeline:
    tasks = trace.tasks
    stop = np.where(np.isnan(tasks.start + tasks.duration), tasks.reported, tasks.start)
    stop = np.nan_to_num(stop + np.nan_to_num(tasks.duration), nan=trace.wall_s)
    start = np.fmin(np.where(np.isnan(tasks.start), tasks.assigned, tasks.start), stop)
    critical = np.zeros(len(tasks), dtype=bool)
    critical[path] = True
    serial = np.flatnonzero(alone > 0.05 * (stop - start))
    serial = serial[np.argsort(stop[serial])]
    return Timeline(
        workers=tuple(worker.name for worker in trace.workers),
        key=tasks.key[ran],
        worker=tasks.worker[ran],
        thread=tasks.thread[ran],
        step=place[ran],
        start=start[ran],
        stop=stop[ran],
        critical=critical[ran],
        serial=Stretches(np.maximum(stop - alone, start)[serial], stop[serial], step=place[serial]),
        client=_client_stretches(trace, ran, start, np.fmax(stop, tasks.reported)),
    )


def _client_stretches(trace: Trace, ran: Ints, start: Floats, stop: Floats) -> Stretches:
    """When the client had nothing submitted and unfinished."""
    begin = np.fmin(trace.submissions.ready[trace.tasks.submission[ran]], start[ran])
    order = np.argsort(begin)
    idle_from = np.concatenate([[0.0], np.maximum.accumulate(stop[ran][order])]).clip(min=0)
    idle_until = np.append(begin[order], trace.wall_s).clip(max=trace.wall_s)
    gaps = idle_from < idle_until
    return Stretches(idle_from[gaps], idle_until[gaps], np.full(int(gaps.sum()), -1))
