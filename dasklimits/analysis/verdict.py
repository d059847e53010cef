"""The sentences at the top of every analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dasklimits.analysis.distribute import MACHINE_BYTES, thresholds
from dasklimits.analysis.results import Distribution, Limit, OwnError, Sizing, Tally
from dasklimits.analysis.study import Study
from dasklimits.analysis.wording import pool_name
from dasklimits.replay.job import Pool
from dasklimits.trace.model import Trace
from dasklimits.units import counted, percent, seconds, size, times

MACHINE_THREADS = 16
_WORTH_A_POOL = 1.25  # the least speedup over plain Python
_POOR_REPLAY = (0.15, 0.05)  # a share of the wall time, and seconds

ASSUMPTIONS = (
    ("Amdahl", "All parallel time divides perfectly, at no cost."),
    ("Critical path", "Today's tasks and partitions, with no overhead."),
    ("Replay", "Dask's scheduling rules, with the costs that this trace shows."),
    ("Speedup", "Against the tasks and the client's time on one thread, with no overhead."),
    ("Other pools", "Workers like the recorded ones, and a core for every thread."),
    ("Range", "The spread of replays in which Dask's own chance falls differently."),
    ("Losses", "What the replay gains as each cause is removed in turn."),
)


def verdict(
    tally: Tally, sizing: Sizing, spread: Distribution, limits: Sequence[Limit], larger: Pool
) -> tuple[str, str, str]:
    fastest, best = sizing.fastest, sizing.recommended
    took = "This job took" if tally.complete else "The recorded part of this job took"
    speed = f"{took} {seconds(tally.wall_s)} on {pool_name(tally.pool)}"
    if not tally.tasks:
        return (
            f"{speed}, and ran no task there.",
            "There is nothing to size a pool by.",
            "Compute something with the recorded client, and record again.",
        )
    if tally.wall_s > 1.05 * fastest.wall_s:
        speed += f", and can get down to about {seconds(fastest.wall_s)}"
        speed += f" ({times(tally.wall_s / fastest.wall_s)} as fast)."
    else:
        speed += ", and no other pool makes it much faster."
    use = (
        "It is not worth distributing, but on Dask use"
        if spread.verdict == "do not distribute"
        else "Use"
    )
    pool = f"{use} {pool_name(best.pool)}, for about {seconds(best.wall_s)}"
    if best.pool == fastest.pool:
        pool += "; a larger pool gains nothing."
    else:
        gain = percent(1 - fastest.wall_s / best.wall_s)
        pool += f"; {fastest.pool.size:,} threads would gain only {gain} more."
    if limits:
        first = limits[0]
        way = f"The first limit is {first.summary}: it costs {seconds(first.lost_s)}"
        way += f", {percent(first.share)} of the time on {pool_name(first.pool)}."
    elif tally.complete:
        way = f"It scales well: nothing holds it back on this pool, or on {larger.size:,} threads."
    else:
        way = "No limit shows in the recorded part."
    return speed, pool, way


def incomplete(problems: Sequence[str]) -> list[str]:
    if not problems:
        return []
    return [f"Incomplete recording: these figures cover only part of the job. {' '.join(problems)}"]


def warnings(trace: Trace, tally: Tally, own: OwnError) -> tuple[str, ...]:
    found = incomplete(tally.problems)
    share, least_s = _POOR_REPLAY
    if abs(own.replay_s - own.real_s) > max(share * own.real_s, least_s):
        found.append(
            f"The replay of the recorded pool is off by {own.error:+.0%} "
            f"({seconds(own.replay_s)} for a real {seconds(own.real_s)}), "
            "so trust its predictions and causes no further than that."
        )
        waited_s = np.nansum(trace.tasks.core_wait) / tally.pool.size
        fits = tally.pool.size <= (tally.pool.cores or 0)
        if fits and own.real_s > own.replay_s and waited_s > share * own.real_s:
            found[-1] += (
                f" Each thread waited {seconds(waited_s)} for a core: the machine was busy."
            )
    return tuple(found)


def distribution(study: Study, sizing: Sizing) -> Distribution:
    """From the size of the data, where the job has counted it, and from what a pool would gain."""
    tally, facts, best = study.tally, study.trace.facts, sizing.recommended
    rows, input_bytes = _count(facts.get("rows")), _count(facts.get("input_bytes"))
    if rows:
        items = tally.tasks + _count(facts.get("shuffled_records"))
        by_rows = thresholds(rows, items, input_bytes / rows)
        if by_rows.verdict != "use one machine's cores":
            return Distribution(by_rows.verdict, f"It has {counted(rows, 'row')}. {by_rows.reason}")
    recorded = study.outlook(tally.pool)
    held = max(input_bytes, recorded.peak_bytes * tally.pool.workers)
    if held > MACHINE_BYTES:
        reason = f"Its {size(held)} of data outgrow one machine ({size(MACHINE_BYTES)})."
        return Distribution("distribute", reason)
    alone, pooled = seconds(tally.one_thread_s), seconds(sizing.fastest.wall_s)
    if tally.speedup(sizing.fastest.wall_s) < _WORTH_A_POOL:
        reason = f"One thread with no overhead would take {alone}, and the best pool {pooled}."
        return Distribution("do not distribute", reason)
    fits = f"Its data ({size(held)}) fits one machine"
    if best.pool.size <= MACHINE_THREADS:
        return Distribution(
            "use one machine's cores", f"{fits}, and so do {counted(best.pool.size, 'thread')}."
        )
    each = seconds(tally.work_s / tally.tasks)
    reason = f"{fits}, but tasks of {each} on average keep {best.pool.size:,} threads busy."
    return Distribution("distribute", reason)


def _count(fact: Any) -> int:
    return int(fact) if isinstance(fact, int | float) and 0 < fact < 2**63 else 0
