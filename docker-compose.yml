# A scheduler, workers, and a driver that starts its run or resumes it. See deploy/README.md.
#
#   DATA_FOLDER=~/tables TRAIN="wine.csv --target quality" RUN=wine \
#     docker compose up --build --scale worker=8
name: mcdist

x-service: &service
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  environment:
    MCDIST_CACHE_DIR: /tmp/kernels

x-health: &health
  interval: 15s
  timeout: 15s
  start_period: 30s

services:
  scheduler:
    <<: *service
    command: python -m mcdist.runtime.cluster.scheduler --host scheduler --keys /keys/cluster.pem
    volumes: [keys:/keys]
    restart: unless-stopped
    healthcheck:
      <<: *health
      test: python -m mcdist.runtime.cluster.health tls://scheduler:8786 --keys /keys/cluster.pem

  worker:
    <<: *service
    command: >-
      python -m mcdist.runtime.cluster.workers tls://scheduler:8786 --keys /keys/cluster.pem
      --processes 1
    scale: 2
    volumes: [keys:/keys:ro]
    restart: unless-stopped
    depends_on: &after-scheduler
      scheduler: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: >-
        python -m mcdist.runtime.cluster.health tls://scheduler:8786 --keys /keys/cluster.pem
        --worker

  driver:
    <<: *service
    command: >-
      python -P -m mcdist.cli.service train ${TRAIN:-example.csv --target y}
      --run ${RUNS:-/runs}/${RUN:-example} --continue
      --scheduler tls://scheduler:8786 --tls-cert /keys/cluster.pem
    working_dir: /data
    volumes:
      - keys:/keys:ro
      - runs:/runs
      - type: bind  # the short syntax would read a relative DATA_FOLDER as a volume's name
        source: ${DATA_FOLDER:-./deploy}
        target: /data
        read_only: true
        bind: {create_host_path: false}
    restart: unless-stopped  # on-failure does not cover a restart of the Docker daemon
    stop_grace_period: 1m
    depends_on: *after-scheduler
    healthcheck:
      <<: *health
      test: [CMD, mcdist, status, "${RUNS:-/runs}/${RUN:-example}"]

networks:
  default:
    internal: true  # no way in or out; deploy/compose.s3.yml lets the driver reach S3

volumes:
  keys:
  runs:
