"""What runs on the scheduler and the workers.

These modules travel as source text, so that a pool needs neither this package nor the client's
version of Python. They import only each other, the standard library and Dask.
"""
