"""The report chain: a filtered group-by in seven steps, as a Dask graph.

``job`` builds and runs the graph from the tasks in ``steps``. The other modules know no Dask:
``sources``, ``parquet`` and ``csvfile`` read, ``planning`` divides, ``groups`` reduces, and
``table`` finishes the result.
"""
