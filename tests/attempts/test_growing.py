"""Whatever is done to a dump and its run, in whatever order, the run keeps every measured row and every fault."""

import os
import random
import shutil
import tempfile

import numpy as np
import pytest

import dumpline
from dumpline.api.cluster import retry
from dumpline.api.stores import open_store
from dumpline.engine.runner import Runner
from dumpline.stages.context import Context
from dumpline.submit.broker import Broker
from tests.attempts.jobs import rows, stamped, values

SEEDS, ACTIONS = int(os.environ.get("GROWING_SEEDS", 4)), 40


class History:
    """A job, its user and the run's workers. It remembers all that the run has ever shown."""

    def __init__(self, job, store, broker, seed):
        self.job, self.store, self.broker, self.random = job, store, broker, random.Random(seed)
        self.rows, self.faults, self.away = set(), set(), []
        self.is_faulty = self.is_rewritten = False
        job.start(bad=(1, 1)).train(3)
        self.analyze()

    def act(self):
        of_the_job = [self.train, self.restart, self.edit]
        on_the_files = [self.delete, self.clean_by_age, self.move, self.move_back, self.touch]
        commands = [self.analyze, self.analyze, self.push, self.watch, self.work, self.retry]
        action = self.random.choice(of_the_job + on_the_files + commands)
        print(action.__name__)
        try:
            action()
        except dumpline.DumpNotFound:
            assert not [*self.job.path.rglob("*.npy"), *self.job.path.rglob("*.safetensors")]

    def check(self):
        run = dumpline.open_run("job", store=self.store)
        verdict = run.verdict
        now = {row for each in verdict.attempts for row in rows(run, each.attempt)}
        assert self.rows <= now
        # A NaN that is found later, at an earlier step, is the cause of those after it.
        steps = [each.step for each in verdict.findings if each.kind == "non_finite"]
        assert all(steps and min(steps) <= step for step in self.faults)
        assert verdict.status == "fault" or not self.is_faulty or self.is_rewritten
        self.rows, self.is_faulty = now, verdict.status == "fault"
        self.faults |= {each.step for each in verdict.findings if each.severity == "fault"}

    def train(self):
        self.job.train(self.random.randint(1, 2))

    def restart(self):
        self.job.stop()
        if self.random.random() < 0.3:
            shutil.rmtree(self.job.path, ignore_errors=True)
        first, ranks, steps = max(0, self.job.step - self.random.randint(0, 4)), *self.random.choices([1, 2, 3], k=2)
        bad = (ranks - 1, first + steps - 1) if self.random.random() < 0.4 else None
        self.job.start(first, ranks, bad).train(steps)
        self.away, self.is_rewritten = [], True

    def edit(self):
        for file in self.some("*.npy"):
            np.save(file, values(False))
            stamped(file)
            self.is_rewritten = True

    def delete(self):
        for path in self.some("*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def clean_by_age(self):
        files = [each for each in self.job.path.rglob("*") if each.is_file()]
        for file in sorted(files, key=lambda each: (each.stat().st_mtime_ns, each))[
            : self.random.randint(0, len(files))
        ]:
            file.unlink()

    def move(self):
        for path in self.some("*"):
            self.away.append((path.rename(f"{tempfile.mkdtemp(dir=self.store.parent)}/moved"), path))

    def move_back(self):
        while self.away:
            place, path = self.away.pop()
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                place.rename(path)
                self.is_rewritten |= self.job.starts > 1  # it may hold a restart that the run has not seen

    def touch(self):
        for path in self.some("*.*"):
            stamped(path)

    def analyze(self):
        dumpline.analyze(self.job.path, concurrency=1, **self.options())
        self.work(1_000)
        self.check()
        self.is_rewritten = False

    def push(self):
        dumpline.push(self.job.path, broker=self.broker, **self.options())

    def watch(self):
        broker = self.random.choice([self.broker, None])
        dumpline.watch(self.job.path, broker=broker, until=lambda: True, **self.options())

    def work(self, most=None):
        runner = Runner(Context(open_store(self.store)), Broker(self.broker).ledger, "worker")
        for _ in range(most or self.random.randint(1, 30)):
            if (ran := runner.run_one()) is None:
                return
            assert ran.outcome == "done", ran

    def retry(self):
        retry(broker=self.broker, store=self.store)
        self.work()

    def some(self, pattern):
        paths = sorted(self.job.path.rglob(pattern))
        return self.random.sample(paths, min(1, len(paths)))

    def options(self):
        return {"run": "job", "store": self.store, "upload": self.random.random() < 0.5}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_sequence_of_ordinary_actions_loses_a_row_or_a_fault(job, store, redis, seed):
    history = History(job, store, redis.url, seed)
    for _ in range(ACTIONS):
        history.act()
        history.check()
    assert history.faults
    assert dumpline.verify("job", store=store).problems == []
