# One image for the scheduler, the workers and the client.
ARG BASE=python:3.11-slim
FROM ${BASE}

ENV PATH=/opt/venv/bin:$PATH HOME=/tmp USER=dask PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1 \
    OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
    NUMBA_NUM_THREADS=1 NUMEXPR_NUM_THREADS=1 POLARS_MAX_THREADS=1

# The entry point changes user with this copy of setpriv, so no process ever starts as root.
# Slim images lack setcap; this is `setcap cap_dac_override,cap_setgid,cap_setuid,cap_setpcap=ep`.
RUN useradd --uid 1000 --non-unique --no-create-home --home-dir /tmp dask \
    && cp /usr/bin/setpriv /usr/local/bin/become \
    && python3 -c "import os, struct; os.setxattr('/usr/local/bin/become', 'security.capability', \
        struct.pack('<5I', 0x02000001, 1 << 1 | 1 << 6 | 1 << 7 | 1 << 8, 0, 0, 0))"
ENTRYPOINT ["sh", "/usr/local/bin/entrypoint.sh"]

COPY cluster/wheels /wheels
COPY requirements.txt /src/
RUN python3 -m venv /opt/venv \
    && if ls /wheels/*.whl >/dev/null 2>&1; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels; fi \
    && pip install --no-cache-dir --no-compile --requirement /src/requirements.txt \
    && python -m compileall -q -j 0 -x /tests/ /opt/venv/lib \
    && python -c "import distributed, numba, pandas, pyarrow.parquet"

# The source comes last, so that changing it rebuilds in seconds.
COPY cluster/dask.yaml cluster/entrypoint.sh pyproject.toml README.md LICENSE /src/
COPY dasklimits /src/dasklimits
RUN pip install --no-cache-dir --no-index --no-deps --no-build-isolation /src \
    && install -D -m 644 /src/dask.yaml /etc/dask/dask.yaml \
    && install -m 755 /src/entrypoint.sh /usr/local/bin/
USER dask
