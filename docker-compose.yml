# Redis, an S3 server, workers and the HTTP server on one machine. See docs/deploy.md.
#   docker compose up --detach --scale worker=4
name: dumpline

x-dumpline: &dumpline
  build:
    context: .
    dockerfile: deploy/Dockerfile
  environment: &environment
    DUMPLINE_BROKER: redis://:${REDIS_PASSWORD:-dumpline-local}@redis:6379/0
    DUMPLINE_STORE: s3://dumpline
    DUMPLINE_CONCURRENCY: ${WORKER_CONCURRENCY:-2}
    DUMPLINE_METRICS_HOST: 0.0.0.0
    DUMPLINE_METRICS_PORT: 9464
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_ACCESS_KEY_ID: dumpline
    AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:-dumpline-local}
    AWS_EC2_METADATA_DISABLED: "true"
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

services:
  redis:
    image: redis:8
    command:
      - redis-server
      - --bind
      - 0.0.0.0
      - --port
      - "6379"
      - --dir
      - /data
      - --requirepass
      - ${REDIS_PASSWORD:-dumpline-local}
      - --appendonly
      - "yes"
      - --maxmemory
      - 1gb
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-dumpline-local}
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, -h, 127.0.0.1, -p, "6379", ping]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  s3:
    image: ${S3_IMAGE:-quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z}
    command: [minio, server, /data, --address, "0.0.0.0:9000"]
    environment:
      MINIO_ROOT_USER: dumpline
      MINIO_ROOT_PASSWORD: ${S3_PASSWORD:-dumpline-local}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:${S3_PORT:-9000}:9000"]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9000/minio/health/cluster"]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  bucket:
    <<: *dumpline
    command:
      - python
      - -c
      - |
        import boto3, contextlib
        s3 = boto3.client("s3")
        with contextlib.suppress(s3.exceptions.BucketAlreadyOwnedByYou):
            s3.create_bucket(Bucket="dumpline")
    depends_on:
      s3: {condition: service_healthy}

  worker:
    <<: *dumpline
    command: [dumpline, worker]
    depends_on:
      redis: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
    deploy:
      replicas: 2
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          from urllib.request import urlopen
          assert b"dumpline_broker_up 1" in urlopen("http://127.0.0.1:9464/metrics").read()
      interval: 15s
      start_period: 60s
    stop_grace_period: 2m
    restart: unless-stopped

  server:
    <<: *dumpline
    command: [dumpline, serve, --host, 0.0.0.0, --port, "8470"]
    environment:
      <<: *environment
      DUMPLINE_TOKEN: ${SERVER_TOKEN:-dumpline-local-token}
      # The default token is public, so this is what keeps other sites' pages out.
      DUMPLINE_ALLOWED_HOSTS: ${SERVER_HOSTS:-localhost}
    ports: ["127.0.0.1:${SERVER_PORT:-8470}:8470"]
    depends_on:
      redis: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          from urllib.request import urlopen
          urlopen("http://127.0.0.1:8470/api/v1/health")
      interval: 15s
      start_period: 60s
    restart: unless-stopped

volumes:
  redis:
  s3:
