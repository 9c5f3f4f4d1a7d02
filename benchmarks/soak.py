"""A job trains for 15 minutes while workers, watchers, Redis and MinIO are killed at random."""

import contextlib
import os
import random
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

import dumpline
from benchmarks.measuring import DUMPLINE, Row, at_most, note
from tests.cluster import Cluster, wait_for
from tests.formats.dumps import Rank
from tests.servers import RedisServer, S3Server

SECONDS, STEP_SECONDS, RANKS, LAYERS = int(os.environ.get("SOAK_SECONDS", 900)), 2, 4, 10
STEPS = SECONDS // STEP_SECONDS
OPERATORS = [(f"Default/{layer}-Layer/Mul-op0", layer or "weight") for layer in range(LAYERS)]
VICTIMS = ("worker", "worker", "child", "child", "watcher", "watcher", "redis", "s3")


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, job = Path(name), Path(name, "job")
        redis = stack.enter_context(RedisServer(folder / "redis", aof=True))
        s3 = stack.enter_context(S3Server(folder / "s3"))
        others = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "DUMPLINE_"))}
        stack.enter_context(mock.patch.dict(os.environ, others | s3.env, clear=True))
        settings = {"source_roots": job, "lease": 10}
        cluster = stack.enter_context(Cluster(folder / "logs", broker=redis.url, store=f"{s3.url}/store", **settings))
        _soak(cluster, job, {"redis": redis, "s3": s3})
        soaked = _result(dumpline.open_run("job", store=cluster.store))
        clean = _result(dumpline.analyze(job, store=folder / "clean", watchpoints="recommended"))
    verdict, rows, hits, _ = clean
    note(f"{len(rows):,} rows and {len(hits):,} hits; the fault is at step {verdict.findings[0].step}")
    yield at_most("Verdict, rows, hits and history that differ from a clean run's", _differing(soaked, clean), 0)


def _soak(cluster: Cluster, job: Path, servers: dict[str, RedisServer | S3Server]) -> None:
    """One host's files are read in place, and the other's are uploaded."""

    def watch(host: int) -> subprocess.Popen[bytes]:
        flags = ["--run=job", f"--ranks={RANKS}", "--watchpoints=recommended", ("--in-place", "--upload")[host]]
        return subprocess.Popen(
            [DUMPLINE, "watch", job / f"host_{host}", *flags], env=cluster.env, stdout=log, stderr=log
        )

    job.mkdir()
    chance, kills, training = random.Random(0), Counter[str](), threading.Thread(target=_train, args=(job,))
    workers = [cluster.start_worker() for _ in range(2)]
    with (cluster.folder / "watch.log").open("wb") as log:
        watchers = [watch(host) for host in range(2)]
        try:
            training.start()
            while training.join(chance.uniform(3, 12)) or training.is_alive():
                victim, which = chance.choice(VICTIMS), chance.randrange(2)
                kills[victim] += 1
                if any(each.poll() is not None for each in [*watchers, *(worker.process for worker in workers)]):
                    raise RuntimeError(f"A process ended by itself: {Path(log.name).read_text()[-2000:]}")
                if victim == "worker":
                    workers[which].kill()
                    workers[which] = cluster.start_worker(wait=False)
                elif victim == "child":
                    for child in workers[which].children():
                        os.kill(child, signal.SIGKILL)
                elif victim == "watcher":
                    watchers[which].kill()
                    watchers[which].wait()
                    watchers[which] = watch(which)
                else:
                    servers[victim].kill()
                    time.sleep(chance.uniform(0, 5))
                    servers[victim].start()
            began = time.monotonic()
            wait_for(lambda: _has_last_step(cluster), "the last step", 600)
            cluster.dumpline("finish", "job")
            statuses = [each.wait(300) for each in watchers]
        finally:
            for each in watchers:
                each.kill()
    cluster.wait_until_idle(600)
    dead = sum(each.dead for each in cluster.broker.ledger.progress().values())
    note(f"{STEPS} steps; killed {dict(kills)}; done {time.monotonic() - began:.0f} s after the job")
    note(f"the watchers ended with {statuses}; {dead} dead letters")


def _has_last_step(cluster: Cluster) -> bool:
    rows = dumpline.open_run("job", store=cluster.store).tensors(step=STEPS - 1)
    return len(set(rows["rank"].to_pylist())) == RANKS


def _train(job: Path) -> None:
    ranks, values = (
        [Rank(job / f"host_{rank // 2}", rank).settings() for rank in range(RANKS)],
        np.random.default_rng(0),
    )
    for rank in ranks:
        rank.graph(*OPERATORS, parameters=["weight"])
    for step in range(STEPS):
        weight = values.normal(size=(4, 4)).astype(np.float32)
        for number, rank in enumerate(ranks):
            flowing = values.normal(size=(LAYERS + 1, 2, 4)).astype(np.float32)
            if (number, step) == (2, STEPS * 3 // 4):
                flowing[4:, 0, 0] = np.nan
            rank.launch(step)
            for layer, (name, _) in enumerate(OPERATORS):
                rank.operator(name, [flowing[layer]], flowing[layer + 1])
            rank.tensor("weight", weight)
        time.sleep(STEP_SECONDS)


def _result(run: dumpline.Run) -> tuple[dumpline.Verdict, list[object], list[object], list[object]]:
    tables = run.tensors(), run.hits(), run.history("Default", scope=True)
    return run.verdict, *(each.to_pylist() for each in tables)


def _differing(soaked: tuple[object, ...], clean: tuple[object, ...]) -> int:
    wrong = [(one, other) for one, other in zip(soaked, clean, strict=True) if one != other]
    for one, other in wrong:
        note(f"{str(one)[:1500]} is not {str(other)[:1500]}")
    return len(wrong)
