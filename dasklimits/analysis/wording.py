"""Names for pools, as every sentence and table of an analysis gives them."""

from dasklimits.replay.job import Pool
from dasklimits.units import counted


def pool_name(pool: Pool) -> str:
    return f"{counted(pool.workers, 'worker')} of {counted(pool.threads, 'thread')}"


def pool_shape(pool: Pool) -> str:
    """Workers times threads, for a table."""
    return f"{pool.workers:,} x {pool.threads:,}"
