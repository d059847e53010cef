"""The discrete-event loop of a replay, one small function for each of Dask's rules.

The same functions run as plain Python on lists of objects, or under numba on arrays of records.
So they allocate nothing, and keep all that they know in one ``State``.
"""
