# docker compose up -d --scale worker=4
# docker compose run --rm client dasklimits chain
# The variables are listed in docs/compose.md.

x-node: &node
  image: dasklimits:local
  pull_policy: never
  # The same path inside and out, so that a path means one file everywhere.
  volumes:
    - type: bind
      source: ${DASKLIMITS_DATA:-.}
      target: ${DASKLIMITS_DATA:-/data}
  working_dir: ${DASKLIMITS_DATA:-/data}
  environment:
    DASK_LIMITS__DATA_DIR: ${DASKLIMITS_DATA:-/data}
    DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
    DASK_DISTRIBUTED__DASHBOARD__LINK: http://127.0.0.1:${DASKLIMITS_DASHBOARD_PORT:-8787}/status

services:
  scheduler:
    <<: *node
    build:
      context: .
      dockerfile: cluster/Dockerfile
      args:
        BASE: ${DASKLIMITS_BASE:-python:3.11-slim}
    command: dask scheduler --port 8786 --dashboard-address :8787 --preload dasklimits.preload
    # Whoever reaches a Dask port can run any code, so both stay on loopback.
    ports:
      - 127.0.0.1:${DASKLIMITS_PORT:-8786}:8786
      - 127.0.0.1:${DASKLIMITS_DASHBOARD_PORT:-8787}:8787
    # Bash, because starting Python every few seconds would show in the timings.
    healthcheck:
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/8787 && printf 'GET /health HTTP/1.0\r\n\r\n' >&3 && grep -q '200 OK' <&3
      interval: 2s
      timeout: 30s
      retries: 5
      start_period: 60s
    restart: unless-stopped

  worker:
    <<: *node
    command: >-
      dask worker --no-dashboard
      --nthreads ${DASKLIMITS_THREADS:-1} --memory-limit ${DASKLIMITS_MEMORY:-2g}
    cpus: ${DASKLIMITS_CPUS:-1}
    mem_limit: ${DASKLIMITS_MEMORY:-2g}
    scale: 2
    depends_on: &scheduler-is-healthy
      scheduler:
        condition: service_healthy
    restart: unless-stopped

  client:
    <<: *node
    command: dasklimits --help
    profiles: [client]
    depends_on: *scheduler-is-healthy
