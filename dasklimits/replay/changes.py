"""The same job, with one thing changed: a step faster or split, a setting, a cause removed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dasklimits.errors import LimitsError
from dasklimits.replay.job import (
    CHORE_COSTS,
    DURATIONS,
    RESULT_SIZES,
    Job,
    Nodes,
    chain_ends,
    next_among,
)
from dasklimits.trace.model import Flags, Floats, Ints, Outcome, Tasks

MOST_ADDED = 5_000_000  # tasks, or dependencies, that a split may add
_CLIENT_COSTS = ("busy_s", "think_s", "batch_s", "fetch_turns", "packed_s", "broadcast_s", "lag_s")
_LOOP_COSTS = (*CHORE_COSTS, "gather_s")
_USUAL_COST_S = 0.001
_EMBEDDED_BYTES = (2**20, 5_000)  # in all, and per task
_MANY_TASKS = 1000  # between two waits of the client
_GRAPH_COST = 4  # building and sending a task takes at most this many times its scheduling
_ROOT_INPUTS = 5  # Dask's limit on the tasks that a group of root tasks may depend on


def faster(job: Job, step: int, factor: float) -> Job:
    nodes = _divided(job.nodes, np.where(job.nodes.step == step, factor, 1.0), DURATIONS)
    known_s = job.steps.known_s.copy()
    known_s[step] /= factor if known_s[step] > 0 else 1
    return replace(job, nodes=nodes, steps=replace(job.steps, known_s=known_s))


def split_steps(job: Job, counts: Mapping[int, int]) -> Job:
    """Split every task of some steps."""
    by_step = np.ones(len(job.steps.name), dtype=np.int64)
    by_step[list(counts)] = list(counts.values())
    return split(job, by_step[job.nodes.step])


def split(job: Job, pieces: Ints) -> Job:
    """Replace each node by so many equal pieces, which share its time and its bytes.

    Two nodes that are split alike are joined piece by piece. A node with enough inputs, or enough
    users, deals them out among its pieces; otherwise each piece is joined to all of them.
    """
    nodes = job.nodes
    pieces = np.where(nodes.submission >= 0, pieces, 1)
    _check_growth(pieces.sum(dtype=float) - len(nodes))
    first = np.cumsum(pieces) - pieces
    sources, users = nodes.inputs, nodes.users
    paired = pieces[sources] == pieces[users]
    source_from, source_count = _joined(sources, pieces, paired)
    user_from, user_count = _joined(users, pieces, paired)
    counts = np.where(paired, source_count, source_count * user_count)
    _check_growth(counts.sum(dtype=float) - len(sources))
    edge = np.repeat(np.arange(len(sources)), counts)
    within = np.arange(len(edge)) - np.repeat(np.cumsum(counts) - counts, counts)
    user_piece = np.where(paired[edge], within, within // source_count[edge])

    groups = np.maximum(np.bincount(nodes.group), 1)
    group_size = np.rint(
        nodes.group_size * (np.bincount(nodes.group, pieces) / groups)[nodes.group]
    )
    crowded = users[(pieces[sources] > 1) & (group_size[sources] >= _ROOT_INPUTS)]
    nodes = replace(
        _divided(nodes, pieces, (*DURATIONS, *RESULT_SIZES, "scratch", "shuffled")),
        group_size=group_size.astype(np.int64),
        few_inputs=nodes.few_inputs & ~np.isin(nodes.group, nodes.group[crowded]),
    )
    return _rebuilt(
        replace(job, nodes=nodes),
        np.repeat(np.arange(len(nodes)), pieces),
        (first[sources] + source_from)[edge] + within % source_count[edge],
        (first[users] + user_from)[edge] + user_piece,
    )


def with_settings(job: Job, **settings: Any) -> Job:
    changed = replace(job.settings, **settings)
    if changed.steal_interval_s != job.settings.steal_interval_s or not job.settings.stealing:
        changed = replace(changed, steal_phase_s=None)
    return replace(job, settings=changed)


def kept_attempts(tasks: Tasks) -> Ints:
    """For each row, the one attempt of its key that was needed: the first good one, or the last."""
    kept = np.arange(len(tasks))
    ran = np.flatnonzero(tasks.outcome != Outcome.DATA)
    done = tasks.outcome[ran] == Outcome.DONE
    if tasks.repeat[ran].any() or not done.all():
        by_merit = np.concatenate([ran[done], ran[~done][::-1]])
        best: dict[Any, int] = {}
        keys = tasks.key[by_merit].tolist()
        kept[by_merit] = list(map(best.setdefault, keys, by_merit.tolist()))
    return kept


def without_recomputing(job: Job, kept: Ints) -> Job:
    """Drop the other attempts. Whatever used one of them uses the kept one."""
    nodes = job.nodes
    needed = kept[nodes.row] == nodes.row
    last_node = np.zeros(len(kept), dtype=np.int64)
    last_node[nodes.row] = np.arange(len(nodes))
    sources = np.where(needed, np.arange(len(nodes)), last_node[kept[nodes.row]])[nodes.inputs]
    edges = needed[nodes.users] & (sources < nodes.users)
    number = np.cumsum(needed) - 1
    return _rebuilt(job, np.flatnonzero(needed), number[sources[edges]], number[nodes.users[edges]])


def without_spilling(job: Job) -> Job:
    return _light(replace(job, memory_limit=0))


def without_locks(job: Job) -> Job:
    nodes = job.nodes
    on_cpu = nodes.locked_s * nodes.locked_cpu
    idle_s, cpu_s = nodes.idle_s + nodes.locked_s - on_cpu, nodes.cpu_s + on_cpu
    return replace(
        _with_nodes(job, idle_s=idle_s, cpu_s=cpu_s, locked_s=0.0, lock=-1),
        steps=replace(job.steps, crowding=np.zeros_like(job.steps.crowding)),
    )


def without_time_away(job: Job) -> Job:
    return _with_nodes(job, away_s=0.0)


def without_gil(job: Job) -> Job:
    nodes = job.nodes
    cpu_s = nodes.cpu_s + nodes.gil_s
    used = nodes.cpu_s * nodes.width + nodes.gil_s
    width = np.divide(used, cpu_s, out=np.ones(len(nodes)), where=cpu_s > 0)
    return _with_nodes(job, cpu_s=cpu_s, gil_s=0.0, width=width, stretch_s=1.0)


def without_transfers(job: Job) -> Job:
    return replace(
        _with_nodes(job, pack_s=0.0),
        overheads=replace(job.overheads, fetch_byte_s=0.0, shard_byte_s=0.0),
    )


def without_restrictions(job: Job) -> Job:
    """A loose restriction stays: it is a matter of placement."""
    restriction = np.where(firmly_restricted(job), -1, job.nodes.restriction)
    return _with_nodes(job, restriction=restriction)


def firmly_restricted(job: Job) -> Flags:
    firm = [not restriction.loose for restriction in job.restrictions]
    return np.array([*firm, False])[job.nodes.restriction]


def balanced(job: Job) -> Job:
    if any(restriction.loose for restriction in job.restrictions):
        restriction = np.where(firmly_restricted(job), job.nodes.restriction, -1)
        job = _with_nodes(job, restriction=restriction)
    return replace(job, balanced=True)


def warmed_up(job: Job) -> Job:
    none = np.zeros(len(job.steps.name))
    steps = replace(job.steps, warm_idle_s=none, warm_gil_s=none, warm_setup_s=none)
    overheads = replace(job.overheads, connect_s=0.0, fresh_byte_s=0.0)
    return replace(job, steps=steps, overheads=overheads)


def without_waits(job: Job, rows: Flags) -> Job:
    """The client sends these rows at once with the one before, as parts of one graph."""
    client = job.client
    times = {name: np.where(rows, 0.0, getattr(client, name)) for name in _CLIENT_COSTS}
    later = np.where(client.apart, len(client) - 1, next_among(~rows & ~client.apart))
    awaited_by = np.append(np.where(rows, later, np.arange(len(rows))), -1)[job.nodes.awaited_by]
    return replace(_with_nodes(job, awaited_by=awaited_by), client=replace(client, **times))


def without_client_time(job: Job) -> Job:
    """What it takes to build a graph of very many tasks stays: that is a cost of each task."""
    if embeds_data(job):
        return _client_scaled(_light(job), 0)
    return _client_scaled(job, _graph_share(job))


def without_broadcasts(job: Job) -> Job:
    """The data is still on every worker."""
    client = replace(
        job.client,
        busy_s=np.maximum(job.client.busy_s - job.client.broadcast_s, 0),
        think_s=np.maximum(job.client.think_s - job.client.broadcast_s, 0),
        broadcast_s=np.zeros(len(job.client)),
    )
    return replace(job, client=client)


def with_scheduler_apart(job: Job) -> Job:
    return replace(job, client=replace(job.client, gil_share=np.zeros(len(job.client))))


def embeds_data(job: Job) -> bool:
    """Whether the graphs are far larger than their tasks can explain."""
    in_all, per_task = _EMBEDDED_BYTES
    return job.client.nbytes.sum() > max(in_all, per_task * len(job.nodes))


def unchained(job: Job, chained: Flags) -> Job:
    """The links of each chain no longer wait for one another, and its end waits for them all."""
    nodes = job.nodes
    links = chained[nodes.inputs] & chained[nodes.users]
    end = np.arange(len(nodes))
    end[nodes.inputs[links]] = nodes.users[links]
    end = chain_ends(end)
    loose = np.flatnonzero(end != np.arange(len(nodes)))
    job = _with_nodes(job, few_inputs=nodes.few_inputs | chained)
    return _rebuilt(
        job,
        np.arange(len(nodes)),
        np.concatenate([nodes.inputs[~links], loose]),
        np.concatenate([nodes.users[~links], end[loose]]),
    )


def batched(job: Job, factor: int) -> Job:
    """As if ``factor`` tasks were one: each then bears that share of what Dask costs a task."""
    waits = ("latency_s", "to_worker_s", "to_scheduler_s", "fetch_s")
    shares = {name: getattr(job.overheads, name) / factor for name in _LOOP_COSTS + waits}
    job = _client_scaled(job, 1 - _graph_share(job) * (1 - 1 / factor))
    return replace(job, overheads=replace(job.overheads, **shares))


def _graph_share(job: Job) -> float:
    """The share of the client's time that the sheer number of tasks explains."""
    client, overheads = job.client, job.overheads
    if len(job.nodes) < _MANY_TASKS * len(np.unique(job.awaited[client.sends][:-1])):
        return 0.0
    each_s = _GRAPH_COST * (overheads.scheduler_task_s + overheads.scheduler_batch_s)
    own_s = max(client.busy_s.sum(), client.think_s.max()) + client.unpack_s.sum()
    return min(len(job.nodes) * each_s / max(float(own_s), 1e-9), 1.0)


def _client_scaled(job: Job, share: float) -> Job:
    times = {name: getattr(job.client, name) * share for name in (*_CLIENT_COSTS, "unpack_s")}
    return replace(job, client=replace(job.client, **times))


def _light(job: Job) -> Job:
    """Dask's loops no longer handle bulky data, so a task costs them no more than is usual."""
    costs = {name: min(getattr(job.overheads, name), _USUAL_COST_S) for name in _LOOP_COSTS}
    return replace(_with_nodes(job, setup_s=0.0), overheads=replace(job.overheads, **costs))


def _with_nodes(job: Job, **columns: Any) -> Job:
    full: dict[str, Any] = {
        name: column if np.ndim(column) else np.full(len(job.nodes), column)
        for name, column in columns.items()
    }
    return replace(job, nodes=replace(job.nodes, **full))


def _divided(nodes: Nodes, by: Floats | Ints, columns: tuple[str, ...]) -> Nodes:
    return replace(nodes, **{name: getattr(nodes, name) / by for name in columns})


def _joined(ends: Ints, pieces: Ints, paired: Flags) -> tuple[Ints, Ints]:
    """For one end of every edge: the first of its pieces that the edge joins, and how many."""
    degree = np.bincount(ends, minlength=len(pieces))
    turn = np.empty(len(ends), dtype=np.int64)
    turn[np.argsort(ends, kind="stable")] = np.arange(len(ends))
    turn -= (np.cumsum(degree) - degree)[ends]
    dealt = (degree >= pieces)[ends] & ~paired
    return np.where(dealt, turn * pieces[ends] // degree[ends], 0), np.where(dealt, 1, pieces[ends])


def _check_growth(added: float) -> None:
    if added > MOST_ADDED:
        raise LimitsError(
            f"That split would add more than {MOST_ADDED:,} tasks or dependencies. "
            "Split into fewer pieces."
        )


def _rebuilt(job: Job, source: Ints, inputs: Ints, users: Ints) -> Job:
    return replace(job, nodes=job.nodes.rebuilt(source, inputs, users))
