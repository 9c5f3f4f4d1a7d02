"""Real workers, Redis and MinIO on loopback: scale, throughput, delay, and the load on Redis. Linux only."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import dumpline
from benchmarks.dumps import link_step, write_dump
from benchmarks.measuring import DUMPLINE, Row, at_least, at_most, cost_of, note
from benchmarks.rig import peak_bytes, redis_commands
from tests.cluster import Cluster, wait_for
from tests.servers import RedisServer, S3Server

HOSTS, RANKS_PER_HOST, STEPS, TENSORS = 8, 8, 50, 500


def run() -> Iterator[Row]:
    for case in (_scale, _throughput, _delay):
        with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
            folder = Path(name).resolve()
            redis = stack.enter_context(RedisServer(folder / "redis", aof=True))
            s3 = stack.enter_context(S3Server(folder / "s3"))
            others = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "DUMPLINE_"))}
            stack.enter_context(mock.patch.dict(os.environ, others | s3.env, clear=True))
            store = str(folder / "store") if case is _throughput else f"{s3.url}/store"
            cluster = Cluster(folder / "logs", broker=redis.url, store=store, source_roots=folder)
            yield from case(folder, stack.enter_context(cluster), redis)


def _scale(folder: Path, cluster: Cluster, redis: RedisServer) -> Iterator[Row]:
    originals = write_dump(folder / "originals", range(1), TENSORS, 224)
    ranks = HOSTS * RANKS_PER_HOST
    for name, steps in (("short", STEPS // 10), ("long", STEPS)):
        for rank in range(ranks):
            for step in range(steps):
                link_step(folder / name / f"host_{rank // RANKS_PER_HOST}", rank, step, originals)
    workers = [cluster.start_worker() for _ in range(2)]

    def ingest(name: str) -> tuple[float, float]:
        """Redis commands per job, and the peak memory of any worker so far."""
        commands, began = redis_commands(redis), time.perf_counter()
        done = sum(each.done for each in cluster.broker.ledger.progress().values())
        pushes = [
            subprocess.Popen(
                [DUMPLINE, "push", host, "--run", name, "--ranks", str(ranks)],
                env=cluster.env,
                stdout=subprocess.DEVNULL,
            )
            for host in (folder / name).iterdir()
        ]
        if {each.wait() for each in pushes} != {0}:
            raise RuntimeError("a push failed")
        while any(each.open for each in cluster.broker.ledger.progress().values()):
            time.sleep(1)
        seconds, jobs = (
            time.perf_counter() - began,
            sum(e.done for e in cluster.broker.ledger.progress().values()) - done,
        )
        peak = max(peak_bytes(child) for worker in workers for child in worker.children())
        per_job = (redis_commands(redis) - commands) / jobs
        note(f"{name} run: {seconds:.1f} s, {jobs:,} jobs, {per_job:.0f} Redis commands a job, {peak / 1e6:.0f} MB")
        return per_job, peak

    short = ingest("short")
    before = cluster.broker.ledger.totals()[1]
    long = ingest("long")
    spent = {stage: round(each - before.get(stage, 0), 1) for stage, each in cluster.broker.ledger.totals()[1].items()}
    verdict = dumpline.open_run("long", store=cluster.store).verdict
    note(f"seconds by stage: {spent}; status {verdict.status}")
    yield at_least("Tensors with results, against the 1,600,000 pushed", verdict.tensors / (ranks * STEPS * TENSORS), 1)
    yield at_most("A worker's peak memory after 50 steps, against after 5", long[1] / short[1], 1.25)
    yield at_most("Redis commands per job over 50 steps, against over 5", long[0] / short[0], 1.1)


def _throughput(folder: Path, cluster: Cluster, redis: RedisServer) -> Iterator[Row]:
    originals, root = write_dump(folder / "originals", range(1), 64, 8 << 20), folder / "dump"
    for step in range(16):
        link_step(root, 0, step, originals)
    os.sync()

    def seconds(*flags: object, env: dict[str, str] | None = None) -> float:
        names = (os.urandom(4).hex() for _ in range(3))
        return min(cost_of(DUMPLINE, "analyze", root, "--run", name, *flags, env=env).seconds for name in names)

    local = seconds("--store", folder / "local", "--concurrency", 2)
    cluster.start_worker()
    one = seconds(env=cluster.env)
    cluster.start_worker()
    two = seconds(env=cluster.env)
    note(f"32 GB: local pool of two {local:.2f} s, one worker {one:.2f} s, two workers {two:.2f} s")
    yield at_least("Throughput of two workers on large tensors, against the local pool", local / two, 0.8)
    yield at_least("The same, against one worker", one / two, 1.6)


def _delay(folder: Path, cluster: Cluster, redis: RedisServer) -> Iterator[Row]:
    originals, root, delays = write_dump(folder / "originals", range(1), TENSORS, 224), folder / "dump", []
    for _ in range(2):
        cluster.start_worker()
    for step in range(2):
        link_step(root, 0, step, originals)
    with subprocess.Popen([DUMPLINE, "watch", root, "--run", "live"], env=cluster.env, stdout=subprocess.DEVNULL):
        try:
            wait_for(lambda: dumpline.runs(store=cluster.store), "the run")
            live = dumpline.open_run("live", store=cluster.store)
            wait_for(lambda: 1 in live.verdict.steps, "the first steps")
            for step in range(2, 22):
                time.sleep(0.5 + step % 7 / 10)
                link_step(root, 0, step, originals)
                began = time.perf_counter()
                wait_for(lambda step=step: step in live.verdict.steps, "the step")  # type: ignore[misc]
                delays.append(time.perf_counter() - began)
        finally:
            cluster.dumpline("finish", "live")
    note(f"delay of 20 steps: median {statistics.median(delays):.2f} s, longest {max(delays):.2f} s")
    yield at_most("Longest delay from a step's last file to the verdict, against 2 s", max(delays) / 2, 1)
