"""A client of several threads or coroutines, each of which waits for its own results.

All its graphs start out in one sequence, where each waits for as many results as there were. That
is right for whatever one strand hands to another. Graphs that need only their own strand leave it.
"""

from dataclasses import dataclass, replace

import numpy as np

from dasklimits.replay.client import FETCH_TURNS
from dasklimits.replay.job import Job, chain_ends, next_among
from dasklimits.replay.reactions import in_order
from dasklimits.trace.intervals import groups_of, latest
from dasklimits.trace.model import Flags, Floats, Ints, Trace
from dasklimits.units import counted

_PROMPT_S = 0.01  # a pause this short is a wait for the GIL or for the event loop
_FEWEST_PAUSES = 3
_STEADIER = 2


@dataclass(frozen=True)
class _Stretches:
    """Per row of the client, what its strand did since the row that it follows."""

    follows: Ints
    sent: Floats
    woke: Floats
    waited_s: Floats
    own_s: Floats
    cpu_s: Floats
    waits: Flags  # for a result that was not yet there


def in_strands(trace: Trace, job: Job) -> Job:
    """Each row that is ``apart`` comes straight after the one that it follows."""
    graphs, nodes = trace.submissions, job.nodes
    own = np.flatnonzero(graphs.parent < 0)
    if len(trace.waits) or np.isnan(graphs.follows[own]).all():
        return job
    follows, sent = _rows_of(graphs.follows[own], own, np.arange(len(own))), graphs.sent[own]
    named_by = _rows_of(trace.tasks.prompts[nodes.row], own, len(own) - 1)
    named_by[(nodes.awaited_by < 0) | (follows[named_by] < 0) | (named_by <= nodes.submission)] = -1
    reported = trace.tasks.reported[nodes.row]
    waited_s = np.nan_to_num(graphs.strand_waited[own])
    rows = _Stretches(
        follows=follows,
        sent=sent,
        woke=np.fmax(graphs.strand_woke[own], sent[follows]),
        waited_s=waited_s,
        own_s=np.maximum(sent - sent[follows] - waited_s, 0) * (follows >= 0),
        cpu_s=np.nan_to_num(graphs.strand_cpu[own]),
        waits=_had(named_by, reported, sent) > sent[follows],
    )

    unclear = _unclear(rows, np.sort(reported[nodes.awaited_by >= 0]))
    if unexplained := int((unclear & rows.waits).sum()):
        job = replace(job, uncovered=(*job.uncovered, _unexplained(unexplained)))
    apart = _with_followers(follows, rows.waits & ~unclear, rows.waits | unclear)
    left = (nodes.awaited_by >= 0) & ~np.append(apart, False)[named_by]
    apart &= ~_may_hand_over(rows, apart, np.sort(reported[left]))
    apart = _with_followers(follows, rows.waits & apart, rows.waits | unclear)
    return _set_apart(job, rows, apart, named_by, reported) if apart.any() else job


def _set_apart(job: Job, rows: _Stretches, apart: Flags, named_by: Ints, reported: Floats) -> Job:
    nodes, client = job.nodes, job.client
    named, joined = np.append(apart, False)[named_by], np.append(next_among(~apart), -1)
    awaited_by = np.where(named, named_by, joined[nodes.awaited_by])
    had = _had(awaited_by, reported, rows.sent)
    earlier_s = np.maximum.accumulate(_had(nodes.awaited_by, reported, rows.sent))
    earlier_s -= np.maximum.accumulate(had * ~apart)
    had = np.clip(had, rows.woke - rows.waited_s, rows.woke)
    busy_s = np.where(apart, rows.own_s + rows.woke - had, client.busy_s)
    on_cpu = np.where(apart, np.minimum(rows.cpu_s / np.maximum(busy_s, 1e-9), 1), 1.0)
    client = replace(
        client,
        apart=apart,
        busy_s=busy_s,
        think_s=np.where(apart, rows.sent - had, np.maximum(client.think_s + earlier_s, 0)),
        cpu_share=client.cpu_share * on_cpu,
        gil_share=client.gil_share * on_cpu,
        stall_share=client.stall_share * ~apart,
        fetch_turns=np.where(apart, FETCH_TURNS * rows.waits, client.fetch_turns),
        # A client asks at once for all the single results that its strands want.
        prefetches=apart & (np.bincount(named_by + 1, minlength=len(apart) + 1)[1:] == 1),
    )
    order = np.argsort(_firsts(np.where(apart, rows.follows, -1)), kind="stable")
    freed_by = np.append(np.argsort(order), -1)[joined[nodes.freed_by]]
    nodes = replace(nodes, awaited_by=awaited_by, any_order=nodes.any_order & ~named)
    job = in_order(replace(job, nodes=nodes, client=client), order)
    freed_by = np.where(nodes.cancelled, job.nodes.freed_by, freed_by)
    return replace(job, nodes=replace(job.nodes, freed_by=freed_by))


def _unclear(rows: _Stretches, heard: Floats) -> Flags:
    """The pauses that may be waits for another strand, which only a result can have let go on."""
    idle_s = rows.own_s - rows.cpu_s
    paused = idle_s > np.maximum(rows.cpu_s, _PROMPT_S)
    pauses = np.array(
        [(rows.sent[rows.follows], rows.woke - rows.waited_s), (rows.woke, rows.sent)]
    )
    came = np.diff(np.searchsorted(heard, pauses, side="right"), axis=1).any(axis=(0, 1))
    since_any_s = rows.sent - latest(heard, rows.sent)
    return paused & came & ~_steady(rows.follows, paused & rows.waits, idle_s, since_any_s)


def _rows_of(graphs: Floats, own: Ints, below: Ints | int) -> Ints:
    """The client's row of each graph, or -1."""
    rows = np.searchsorted(own, np.nan_to_num(graphs))
    return np.where(np.isin(graphs, own) & (rows < below), rows, -1)


def _firsts(follows: Ints) -> Ints:
    """The row at which each one's chain begins."""
    return chain_ends(np.where(follows < 0, np.arange(len(follows)), follows))


def _with_followers(follows: Ints, chosen: Flags, decided: Flags) -> Flags:
    """A graph that waited for nothing goes with the one before it."""
    return chosen[_firsts(np.where(decided, -1, follows))]


def _had(awaited_by: Ints, reported: Floats, sent: Floats) -> Floats:
    had = np.zeros(len(sent) + 1)
    np.maximum.at(had, awaited_by, reported)
    return np.minimum(had[:-1], sent)


def _steady(follows: Ints, paused: Flags, own_s: Floats, since_any_s: Floats) -> Flags:
    """Pauses of an even length are the strand's own, unless they keep time with others' results.

    Strands with few pauses are judged together.
    """
    strand, steady = _firsts(follows), np.zeros(len(follows), bool)
    strand[np.bincount(strand, paused)[strand] < _FEWEST_PAUSES] = len(follows)
    for _, rows in groups_of(np.where(paused, strand, -1), least=_FEWEST_PAUSES):
        own, other = (np.abs(s[rows] - np.median(s[rows])).mean() for s in (own_s, since_any_s))
        steady[rows] = _STEADIER * own < other
    return steady


def _may_hand_over(rows: _Stretches, apart: Flags, left: Floats) -> Flags:
    """The rows whose strand woke last before a graph of the sequence that nothing else explains."""
    waking, woke, sent = np.flatnonzero(apart & rows.waits), rows.woke, rows.sent[~apart]
    waking = waking[np.argsort(woke[waking])]
    explained = np.maximum(latest(left, sent), np.append(0, sent[:-1]))
    last = np.append(-1, waking)[np.searchsorted(woke[waking], sent, side="right")]
    chosen = last[(woke[last] > explained) & (sent - explained > 2 * _PROMPT_S)]
    return np.isin(np.arange(len(apart)), chosen)


def _unexplained(graphs: int) -> str:
    return (
        f"The client sent {counted(graphs, 'graph')} after a pause, perhaps a wait for another "
        "thread or coroutine. In the replay each waits for as many results as there were."
    )
