"""A scaling analyser for Dask jobs."""
