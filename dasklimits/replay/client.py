"""The client's part of a job: when it sends each graph, and which results that waits for."""

from dataclasses import dataclass

import numpy as np

from dasklimits.replay.cancelling import follow_cancellations
from dasklimits.replay.chores import TO_SCHEDULER_S
from dasklimits.replay.durations import Costs
from dasklimits.replay.engine.clock import BRIEF_S, SWITCH_INTERVAL_S
from dasklimits.replay.job import Client, Unstarted
from dasklimits.replay.packing import Packing
from dasklimits.trace.intervals import covered, latest
from dasklimits.trace.model import Flags, Floats, Ints, Outcome, Trace

_LEAST_PAUSE_S = 0.001
_MOST_PAUSES = 1000
_QUICK_FETCH_S = 0.001
_FETCHED_BYTES_PER_S = 2e8  # at least, through the scheduler
_TELLING_S = 0.002
_PROMPT_S = 0.01  # from a result to the client's waking
FETCH_TURNS = 1.4
USUAL_STARVED_S = 0.1  # a batch takes a scheduler behind pure Python some 20 turns of the GIL


@dataclass(frozen=True)
class Ties:
    """Per task. The columns of the same names in Nodes."""

    submission: Ints
    awaited_by: Ints
    any_order: Flags
    among: Ints
    freed_by: Ints
    cancelled: Flags


def follow_client(
    trace: Trace, costs: Costs, packing: Packing
) -> tuple[Client, Ties, Unstarted, float]:
    """A graph that a task submitted counts with the client's graph before it."""
    tasks, graphs, waits = trace.tasks, trace.submissions, trace.waits
    own = np.flatnonzero(graphs.parent < 0)
    sent, received, ready = graphs.sent[own], graphs.received[own], graphs.ready[own]
    busy = np.cumsum(np.clip(graphs.busy[own], 0, np.maximum(np.diff(sent, prepend=0), 0)))
    # Graphs that arrive together are unpacked side by side: count each stretch of time once.
    unpacked = np.concatenate([[0], np.maximum.accumulate(ready)[:-1]])

    graph_after = np.searchsorted(np.maximum.accumulate(sent[:-1]), waits.began, side="right")
    pause = _pauses(trace, graph_after)
    places = graph_after[pause]

    def rows(of_graphs: Floats | Ints | Flags, of_pauses: Floats | int = 0) -> np.ndarray:
        return np.insert(of_graphs, places, of_pauses)

    sends = rows(np.ones(len(own), bool))
    row_of_graph = np.flatnonzero(sends)
    data = (tasks.outcome == Outcome.DATA) | (tasks.submission < 0)
    graph = np.maximum(np.cumsum(graphs.parent < 0) - 1, 0)
    graph_row = row_of_graph[np.minimum(graph, len(own) - 2)]
    submission = np.where(data, -1, graph_row[tasks.submission])
    wanted = tasks.wanted & ~data & (graphs.parent[tasks.submission] < 0)

    if len(waits):
        awaited = (tasks.wait >= 0) & ~data
        awaited_by = (graph_after + np.cumsum(pause))[tasks.wait]
        any_order = waits.any_order[tasks.wait]
        had = np.maximum(tasks.reported, waits.began[tasks.wait])
    else:
        # All that is known is how many results there were when the client woke.
        woke = np.maximum.accumulate(np.minimum(graphs.woke[own], sent))
        told = _told(trace, woke) & ~data
        had = np.where(told, tasks.start + tasks.duration - _TELLING_S, tasks.reported)
        # The end of a task that the client released on waking is known only by that release.
        awaited_by = np.searchsorted(woke, had - _PROMPT_S * (tasks.outcome == Outcome.LOST))
        had = np.minimum(had, np.append(woke, np.inf)[awaited_by])
        awaited = any_order = (wanted | told) & (awaited_by < len(own))
    awaited_by = np.where(awaited, np.maximum(awaited_by, submission + 1), -1)
    had_by_row = np.zeros(len(sends))
    np.maximum.at(had_by_row, awaited_by[awaited], had[awaited])

    busy_until = np.clip(waits.busy[pause], np.append(0, busy)[places], busy[places])
    busy_s = np.maximum(np.diff(rows(busy, busy_until), prepend=0), 0)
    until = rows(sent, waits.began[pause])
    think_s = np.maximum(until - np.maximum.accumulate(had_by_row), 0)

    def part_s(of_graphs: Floats) -> Floats:
        share = np.nan_to_num(of_graphs[own]) / np.maximum(graphs.busy[own], 1e-9)
        return busy_s * np.minimum(rows(share, share[places]), 1)

    fetch_s, cpu_s = part_s(graphs.fetching), part_s(graphs.cpu)
    stall_s, queued_s = part_s(graphs.stalling), part_s(graphs.core_wait)
    broadcast_s = part_s(graphs.broadcasting)
    taken = np.bincount(awaited_by[awaited & any_order], minlength=len(sends))
    batch_s = _per_batch_s(busy_s, taken * ~sends)
    graph_of = np.cumsum(sends) - sends
    each_s = np.nan_to_num(graphs.prefetching[own]) / np.maximum(np.bincount(graph_of, taken), 1)
    prefetch_s = each_s[graph_of] * taken
    busy_s, fetch_s = busy_s + prefetch_s, fetch_s + prefetch_s
    stall_share = stall_s / np.maximum(busy_s, 1e-9)
    starved_s = _starved_s(trace, cpu_s, busy_s, think_s, until)
    stalled_s = _behind_python_s(trace, costs, fetch_s, until - busy_s, until)
    # The replay works out anew how long more than a moment's work waits for a core.
    shares_cores = trace.client_host is not None
    queued_s = np.minimum(queued_s, busy_s - stalled_s)
    queued_s *= shares_cores * (cpu_s > BRIEF_S)
    think_s -= stalled_s + queued_s * np.minimum(think_s / np.maximum(busy_s, 1e-9), 1)
    busy_s = busy_s - stalled_s - queued_s
    cpu_share = np.minimum(cpu_s / np.maximum(busy_s, 1e-9), 1)
    packed_s = np.bincount(awaited_by[awaited], packing.sent_s[awaited], len(sends))
    # as_completed asks for all that came meanwhile at once, so only their bulk adds up.
    bulk = np.bincount(awaited_by[awaited], packing.wire_bytes[awaited], len(sends))
    delay_s = np.clip(prefetch_s - stalled_s - packed_s - bulk / _FETCHED_BYTES_PER_S, 0, busy_s)
    busy_s -= delay_s
    batch_s = np.minimum(batch_s, busy_s)
    client = Client(
        sends=sends,
        apart=np.zeros(len(sends), bool),
        busy_s=busy_s - batch_s,
        think_s=np.maximum(think_s - batch_s, 0),
        batch_s=batch_s,
        cpu_share=cpu_share * shares_cores,
        gil_share=cpu_share * bool(trace.client_has_scheduler),
        stall_share=stall_share,
        fetch_turns=np.where(fetch_s > _QUICK_FETCH_S / 4, FETCH_TURNS, 0.0),
        prefetches=prefetch_s > fetch_s / 2,
        packed_s=np.minimum(packed_s, fetch_s * len(trace.workers)),
        broadcast_s=broadcast_s,
        lag_s=rows(np.maximum(received - sent, 0)),
        unpack_s=rows(np.maximum(ready - np.maximum(received, unpacked), 0)),
        nbytes=rows(graphs.nbytes[own]),
    )
    freed_by = row_of_graph[np.minimum(np.searchsorted(ready, tasks.released), len(own) - 1)]
    freed_by = np.where(wanted | data, freed_by, -1)
    cancelled_by, unstarted = follow_cancellations(trace, graph_row, awaited_by, had_by_row, until)
    cancelled = cancelled_by >= 0
    freed_by[cancelled] = cancelled_by[cancelled]
    among = np.append(np.nan_to_num(waits.among), 0).astype(np.int64)[tasks.wait]
    ties = Ties(submission, awaited_by, any_order & awaited, among, freed_by, cancelled)
    return client, ties, unstarted, starved_s


def _told(trace: Trace, woke: Floats) -> Flags:
    """The tasks that may have woken the client through a queue or an event, just before their end.

    Either nothing uses or holds them, or no result had come for a while that would explain it.
    """
    tasks = trace.tasks
    heard = np.sort(tasks.reported[tasks.wanted])
    unexplained = woke[woke - latest(heard, woke) > _PROMPT_S]
    telling = tasks.start + tasks.duration - _TELLING_S
    then = np.searchsorted(unexplained, telling) < np.searchsorted(unexplained, tasks.reported)
    return then | (~tasks.wanted & (np.bincount(tasks.inputs, minlength=len(tasks)) == 0))


def _starved_s(
    trace: Trace, cpu_s: Floats, busy_s: Floats, think_s: Floats, until: Floats
) -> float:
    """What a batch takes a scheduler in the client's process, while the client is on the CPU.

    That shows in how late it heard of tasks that ended meanwhile. Beside native code it is prompt.
    """
    after_s = np.minimum(think_s, busy_s)
    begin = np.ravel([np.append(0, until[:-1]), until - after_s], order="F")
    end = begin + np.ravel([busy_s - after_s, after_s], order="F")
    tasks = trace.tasks
    done = tasks.outcome == Outcome.DONE
    stop, heard = (tasks.start + tasks.duration)[done], tasks.reported[done]
    stretch = np.searchsorted(np.maximum.accumulate(begin), stop, side="right") - 1
    end = end[stretch]
    during = (stop < end) & (cpu_s > np.maximum(busy_s / 2, BRIEF_S))[stretch // 2]
    waited_s = np.maximum(np.minimum(heard, end) - stop - TO_SCHEDULER_S, 0)[during].sum()
    # The usual figure counts as half an observation, and each worker's batch waits for the others.
    total_s = waited_s / max(len(trace.workers), 1) + USUAL_STARVED_S / 2
    return float(total_s / ((heard < end)[during].sum() + 0.5))


def _behind_python_s(
    trace: Trace, costs: Costs, fetch_s: Floats, begin: Floats, end: Floats
) -> Floats:
    """How much of each fetch was a worker's loop waiting for the GIL, which depends on the pool."""
    tasks, python = trace.tasks, np.flatnonzero(costs.gil_s > costs.work_s / 2)
    if not len(python) or not fetch_s.any():
        return np.zeros(len(fetch_s))
    share = costs.gil_s[python] / costs.work_s[python] / len(trace.workers)
    busy_s = covered(tasks.start[python], tasks.duration[python], begin, end, share)
    usual_s = FETCH_TURNS * SWITCH_INTERVAL_S * busy_s / np.maximum(end - begin, 1e-9)
    slower_s = np.maximum(fetch_s - _QUICK_FETCH_S, 0)
    # A far slower fetch was slow of itself.
    return np.where(slower_s < 4 * usual_s, slower_s, usual_s)


def _per_batch_s(busy_s: Floats, taken: Ints) -> Floats:
    """The part of each row that a client spends once for a batch of results, whatever its size."""
    fewest = taken[taken > 0].min(initial=taken.max() + 1)
    larger = taken > fewest
    if larger.sum() < 2:
        return np.zeros(len(taken))
    least_s = np.median(busy_s[taken == fewest])
    each_s = max(np.median((busy_s[larger] - least_s) / (taken[larger] - fewest)), 0)
    once_s = least_s - each_s * fewest
    return np.minimum(busy_s, once_s) * (taken > 0) * (once_s > _LEAST_PAUSE_S)


def _pauses(trace: Trace, graph_after: Ints) -> Flags:
    """The waits that follow another wait, after enough of the client's own time to matter."""
    ticks = trace.waits.busy // max(_LEAST_PAUSE_S, trace.wall_s / _MOST_PAUSES)
    return (np.diff(graph_after, prepend=-1) == 0) & (np.diff(ticks, prepend=0) > 0)
