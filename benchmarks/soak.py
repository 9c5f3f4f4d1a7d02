"""Two jobs train until workers, watchers, Redis and MinIO have been killed at random 1,000 times.

One is a MindSpore dump. The other is a light recording, whose steps travel in windows, and which is restarted often.
"""

import contextlib
import itertools
import os
import random
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import dumpline
from benchmarks.measuring import DUMPLINE, Row, at_most, note
from benchmarks.simulated_ranks import SimulatedRank, Template
from tests.cluster import Cluster
from tests.formats.dumps import Rank
from tests.servers import RedisServer, S3Server

KILLS, STEP_SECONDS, RANKS, LAYERS = int(os.environ.get("SOAK_KILLS", 1_000)), 2, 4, 10
LIGHT_STEPS, ATTEMPT_STEPS = 100, 4_000
"""The recording takes that many steps for each of the dump's, and that many in each attempt."""
OPERATORS = [(f"Default/{layer}-Layer/Mul-op0", layer or "weight") for layer in range(LAYERS)]
VICTIMS = {"worker": 2, "child": 6, "watcher": 10, "redis": 2, "s3": 1}
JOBS = ("dump", "light")


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, root = Path(name).resolve(), Path(name, "jobs").resolve()
        redis = stack.enter_context(RedisServer(folder / "redis", aof=True))
        s3 = stack.enter_context(S3Server(folder / "s3"))
        others = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "DUMPLINE_"))}
        stack.enter_context(mock.patch.dict(os.environ, others | s3.env, clear=True))
        # At this rate a sound job can be killed several times in a row.
        settings = {"source_roots": root, "lease": 10, "max_attempts": 20}
        cluster = stack.enter_context(Cluster(folder / "logs", broker=redis.url, store=f"{s3.url}/store", **settings))
        _soak(cluster, root, Template(folder / "template"), {"redis": redis, "s3": s3})
        for job in JOBS:
            soaked = _result(dumpline.open_run(job, store=cluster.store))
            clean = _result(dumpline.analyze(root / job, store=folder / "clean", watchpoints="recommended"))
            verdict, rows, hits, *_ = clean
            faults = [(one.severity, one.step) for one in verdict.findings if one.kind == "non_finite"]
            size = f"{len(verdict.steps):,} steps in {len(verdict.attempts)} attempts"
            note(f"{job}: {size}, {len(rows):,} rows, {len(hits):,} hits; NaN found as {faults}")
            yield at_most(f"Results of the {job} job that differ from a clean run's", _differing(soaked, clean), 0)


def _soak(cluster: Cluster, root: Path, template: Template, servers: dict[str, RedisServer | S3Server]) -> None:
    """One host's files are read in place, and the other's are uploaded."""

    def watch(number: int) -> subprocess.Popen[bytes]:
        job, host = JOBS[number // 2], number % 2
        flags = [f"--run={job}", f"--ranks={RANKS}", "--watchpoints=recommended", ("--in-place", "--upload")[host]]
        command = [DUMPLINE, "watch", root / job / f"host_{host}", *flags]
        return subprocess.Popen(command, env=cluster.env, stdout=log, stderr=log)

    root.mkdir()
    chance, kills, began = random.Random(0), Counter[str](), time.monotonic()
    training = threading.Thread(target=_train, args=(root, template, lambda: kills.total() / KILLS), daemon=True)
    workers = [cluster.start_worker() for _ in range(2)]
    with (cluster.folder / "watch.log").open("wb") as log:
        watchers = [watch(number) for number in range(4)]
        try:
            training.start()
            while kills.total() < KILLS:
                time.sleep(chance.uniform(0, 1.8))
                [victim], which = chance.choices(list(VICTIMS), list(VICTIMS.values())), chance.randrange(4)
                for at, worker in enumerate(workers):  # Celery gives up if its first child is killed as it starts
                    if worker.process.poll() is not None and "Could not start worker processes" in worker.output:
                        workers[at] = cluster.start_worker(wait=False)
                if any(each.poll() is not None for each in [*watchers, *(worker.process for worker in workers)]):
                    raise RuntimeError(f"A process ended by itself: {Path(log.name).read_text()[-2000:]}")
                if victim == "worker":
                    workers[which % 2].kill()
                    workers[which % 2] = cluster.start_worker(wait=False)
                elif victim == "child":
                    if not (children := workers[which % 2].children()):
                        continue
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(children[0], signal.SIGKILL)
                elif victim == "watcher":
                    watchers[which].kill()
                    watchers[which].wait()
                    watchers[which] = watch(which)
                else:
                    servers[victim].kill()
                    time.sleep(chance.uniform(0, 1))
                    servers[victim].start()
                kills[victim] += 1
            training.join()
            held = {job: len(dumpline.open_run(job, store=cluster.store).verdict.steps) for job in JOBS}
            note(f"killed {dict(kills)} in {time.monotonic() - began:.0f} s, by when the verdicts had {held} steps")
            began = time.monotonic()
            for job in JOBS:
                cluster.dumpline("finish", job)
            statuses = [each.wait(300) for each in watchers]
        finally:
            for each in watchers:
                each.kill()
    cluster.wait_until_idle(600)
    dead = sum(each.dead for each in cluster.broker.ledger.progress().values())
    note(f"done {time.monotonic() - began:.0f} s later; the watchers ended with {statuses}; {dead} dead letters")


def _train(root: Path, template: Template, progress: Callable[[], float]) -> None:
    dump, light = _dump_steps(root / "dump"), _light_steps(root / "light", template)
    faults = [0.75, 1.0]
    next(dump), next(light)
    while faults:
        is_faulty = progress() >= faults[0]
        dump.send(is_faulty and len(faults) == 2)
        light.send((is_faulty, len(faults) == 1 and is_faulty))
        del faults[:is_faulty]
        time.sleep(STEP_SECONDS)


def _dump_steps(job: Path) -> Generator[None, bool, None]:
    """Writes a step for each value that it is sent, with NaN if that is true."""
    ranks = [Rank(job / f"host_{rank // 2}", rank).settings() for rank in range(RANKS)]
    values = np.random.default_rng(0)
    for rank in ranks:
        rank.graph(*OPERATORS, parameters=["weight"])
    for step in itertools.count():
        is_faulty, weight = (yield), values.normal(size=(4, 4)).astype(np.float32)
        for number, rank in enumerate(ranks):
            flowing = values.normal(size=(LAYERS + 1, 2, 4)).astype(np.float32)
            if is_faulty and number == 2:
                flowing[4:, 0, 0] = np.nan
            rank.launch(step)
            for layer, (name, _) in enumerate(OPERATORS):
                rank.operator(name, [flowing[layer]], flowing[layer + 1])
            rank.tensor("weight", weight)


def _light_steps(job: Path, template: Template) -> Generator[None, tuple[bool, bool], None]:
    """It is sent whether the next steps end in NaN, and whether they are the last. A fault brings a restart."""
    step = 0
    for attempt in itertools.count():
        ranks = [
            SimulatedRank(template, job / f"host_{rank // 2}", rank, RANKS, attempt, step) for rank in range(RANKS)
        ]
        for _ in range(ATTEMPT_STEPS // LIGHT_STEPS):
            is_faulty, is_last = yield
            for left, (number, rank) in itertools.product(reversed(range(LIGHT_STEPS)), enumerate(ranks)):
                rank.step(step + LIGHT_STEPS - 1 - left, faulty=is_faulty and (left, number) == (0, 2))
            step += LIGHT_STEPS
            for rank in ranks if is_last else ():
                rank.close()
            if is_faulty and not is_last:
                break
        step -= LIGHT_STEPS // 2


def _result(run: dumpline.Run) -> tuple[Any, ...]:
    scope = run.tensors(limit=1)["node"][0].as_py().partition("/")[0]
    tables = run.tensors(), run.hits(), run.history(scope, scope=True), run.curves(), run.curves(points=1_000)
    return run.verdict, *(each.to_pylist() for each in tables)


def _differing(soaked: tuple[object, ...], clean: tuple[object, ...]) -> int:
    wrong = [(one, other) for one, other in zip(soaked, clean, strict=True) if repr(one) != repr(other)]
    for one, other in wrong:
        note(f"{str(one)[:1500]} is not {str(other)[:1500]}")
    return len(wrong)
