"""From traces to a Job: the recorded pool is taken out, and what belongs to the job stays."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from dasklimits.errors import LimitsError
from dasklimits.replay import patterns, warming
from dasklimits.replay.client import Ties, follow_client
from dasklimits.replay.coordination import take_waits, with_awaited
from dasklimits.replay.durations import Costs, own_costs
from dasklimits.replay.job import Job, Nodes, Pool, Steps
from dasklimits.replay.nesting import cut_parents
from dasklimits.replay.overheads import measure_overheads
from dasklimits.replay.packing import Packing, measure_packing
from dasklimits.replay.reactions import by_generation
from dasklimits.replay.spilling import measure_spilling
from dasklimits.replay.strands import in_strands
from dasklimits.replay.uncovered import uncovered
from dasklimits.trace.model import Flags, Floats, Ints, Trace

_UUID = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")  # ends the key of an impure call


def build_job(traces: Sequence[Trace]) -> Job:
    """The job of the first trace. Others, of the same job on other pools, teach it crowding."""
    trace = traces[0]
    names = {step.name for step in trace.steps}
    if any(names.isdisjoint(step.name for step in other.steps) for other in traces[1:]):
        raise LimitsError("These traces share no step. Give traces of one job, on different pools.")
    packing = measure_packing(trace)
    costs, hidden_locks, fresh_byte_s, warm_idle_s, warm_gil_s = _costs(trace, packing)
    others = [(other, _costs(other, measure_packing(other))[0]) for other in traces[1:]]
    crowding = patterns.learn_crowding([(trace, costs), *others])
    pool = recorded_pool(trace)
    setup_s, warm_setup_s = warming.find_setups(trace, pool)
    spilling = measure_spilling(trace)
    client, ties, unstarted, starved_s = follow_client(trace, costs, packing)
    nodes = _nodes(trace, ties, costs, packing, setup_s)
    leases = [-k.leases if k.per_worker else 0 if k.by_process else k.leases for k in trace.locks]
    limits = [worker.memory_limit for worker in trace.workers]
    job = Job(
        nodes=with_awaited(trace, cut_parents(trace, nodes)),
        client=client,
        unstarted=unstarted,
        steps=Steps(
            name=tuple(step.name for step in trace.steps),
            known_s=np.array([-1.0 if s.known_s is None else s.known_s for s in trace.steps]),
            barrier=np.array([step.barrier for step in trace.steps], bool),
            random_keys=_random_keys(trace),
            warm_idle_s=warm_idle_s,
            warm_gil_s=warm_gil_s,
            warm_setup_s=warm_setup_s,
            crowding=crowding,
        ),
        overheads=measure_overheads(trace, spilling, packing, setup_s, fresh_byte_s, starved_s),
        settings=trace.settings,
        restrictions=trace.restrictions,
        leases=(*leases, *[1] * hidden_locks),
        workers=trace.workers,
        pool=pool,
        quota=_quota(trace),
        memory_limit=min(limits, default=0),
        recorded_wall_s=trace.wall_s,
        reacts=bool(trace.waits.any_order.any()),
        spilled_at=spilling.began_at_bytes,
    )
    job = dataclasses.replace(job, uncovered=tuple(uncovered(trace, job)))
    return by_generation(in_strands(trace, job))


def recorded_pool(trace: Trace) -> Pool:
    """A pool that changed size counts by its mean over the job."""
    if not trace.workers:
        return Pool(1)
    present = [
        min(trace.wall_s if w.left is None else w.left, trace.wall_s) - max(w.joined, 0)
        for w in trace.workers
    ]
    workers = sum(present) / trace.wall_s if trace.wall_s > 0 else len(present)
    threads = np.mean([worker.threads for worker in trace.workers])
    cores = {worker.host: worker.cores or 0 for worker in trace.workers}
    return Pool(
        max(1, round(workers)),
        max(1, round(threads)),
        sum(cores.values()) if all(cores.values()) else None,
    )


def _quota(trace: Trace) -> float | None:
    quotas = [worker.quota or 0.0 for worker in trace.workers]
    return float(np.mean(quotas)) if quotas and all(quotas) else None


def _costs(trace: Trace, packing: Packing) -> tuple[Costs, int, float, Floats, Floats]:
    costs = own_costs(trace, _quota(trace), packing)
    take_waits(trace, costs)
    hidden_locks = patterns.find_hidden_locks(trace, costs, len(trace.locks))
    fresh_byte_s = patterns.take_page_faults(trace, costs)
    return costs, hidden_locks, fresh_byte_s, *warming.take_warm_ups(trace, costs)


def _nodes(trace: Trace, ties: Ties, costs: Costs, packing: Packing, setup_s: Floats) -> Nodes:
    tasks = trace.tasks
    return Nodes(
        input_start=tasks.input_start,
        inputs=tasks.inputs,
        row=np.arange(len(tasks)),
        step=tasks.step,
        home=tasks.worker,
        nbytes=np.maximum(tasks.nbytes, 0).astype(float),
        wire_bytes=packing.wire_bytes,
        pack_s=packing.pack_s,
        items=np.nan_to_num(tasks.items),
        replicas=np.fmax(tasks.replicas, 1),
        recorded_start=np.nan_to_num(tasks.start),
        recorded_s=np.where(ties.submission < 0, 0.0, np.nan_to_num(tasks.duration)),
        **vars(ties),
        **vars(costs),
        aside=np.zeros(len(tasks), bool),
        setup_s=setup_s,
        rank=_ranks(trace),
        group=np.maximum(tasks.group, 0),
        group_size=tasks.group_size,
        few_inputs=tasks.few_inputs,
        data_producer=tasks.data_producer,
        restriction=tasks.restriction,
        shard=tasks.shard,
        shuffled=np.nan_to_num(tasks.shuffled),
    )


def _random_keys(trace: Trace) -> Flags:
    steps, firsts = np.unique(trace.tasks.step, return_index=True)
    found = np.zeros(len(trace.steps), bool)
    found[steps] = [bool(_UUID.search(str(key))) for key in trace.tasks.key[firsts]]
    return found


def _ranks(trace: Trace) -> Ints:
    tasks = trace.tasks
    keys = np.nan_to_num([tasks.order, tasks.generation, -tasks.user_priority])
    order = np.lexsort(keys)
    ranks = np.zeros(len(tasks), np.int64)
    ranks[order[1:]] = np.cumsum((np.diff(keys[:, order]) != 0).any(axis=0))
    return ranks
