# Dask's configuration in every container. DASK_* variables override it.
# Scheduling stays at Dask's defaults, so timings carry over to other pools.
temporary-directory: /tmp  # spilled data stays out of the user's folder

distributed:
  comm:
    timeouts:
      connect: 10s  # a killed container's address swallows connections; it does not refuse them
