"""Whatever is done to a dump and its run, in whatever order, the run keeps every measured row and every fault."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import dumpline
from dumpline.api.cluster import retry
from dumpline.api.stores import open_store
from dumpline.engine.runner import Runner
from dumpline.stages.context import Context
from dumpline.submit.broker import Broker
from tests.attempts.jobs import KINDS, rows, stamped

EXAMPLES = int(os.environ.get("GROWING_EXAMPLES", 8))
CHOICE = st.integers(0, 10_000)


class Growing(RuleBasedStateMachine):
    def __init__(self, kind, redis):
        super().__init__()
        redis.client().flushall()
        self.folder, self.broker = Path(tempfile.mkdtemp()), redis.url
        self.job, self.store = KINDS[kind](self.folder / "dump"), self.folder / "store"
        self.rows, self.faults, self.away = set(), set(), []
        self.status, self.restarted = None, False

    def teardown(self):
        self.job.stop()
        shutil.rmtree(self.folder)

    @initialize(bad=st.none() | st.tuples(st.integers(0, 1), st.integers(0, 2)))
    def begin(self, bad):
        self.job.start(bad=bad).train(3)
        self.send("analyze", False)

    @rule(steps=st.integers(1, 2))
    def train(self, steps):
        self.job.train(steps)

    @rule(
        back=st.integers(0, 4), ranks=st.integers(1, 2), steps=st.integers(1, 3), nan=st.booleans(), clear=st.booleans()
    )
    def restart(self, back, ranks, steps, nan, clear):
        self.job.stop()
        if clear:
            shutil.rmtree(self.job.path, ignore_errors=True)
        first = max(0, self.job.step - back)
        self.job.start(first, ranks, (ranks - 1, first + steps - 1) if nan else None).train(steps)
        self.away, self.restarted = [], True

    @rule(choice=CHOICE, how=st.sampled_from(["delete", "move", "touch", "by age"]))
    def disturb(self, choice, how):
        if not (paths := sorted(self.job.path.rglob("*"))):
            return
        path, files = paths[choice % len(paths)], [each for each in paths if each.is_file()]
        if how == "by age":
            for each in sorted(files, key=lambda each: each.stat().st_mtime_ns)[: choice % (len(files) + 1)]:
                each.unlink()
        elif how == "touch" and path.is_file():
            stamped(path)
        elif how != "touch":
            place = path.rename(tempfile.mkdtemp(dir=self.folder) + "/moved")
            self.away += [(place, path)] if how == "move" else []

    @rule()
    def move_back(self):
        for place, path in reversed(self.away):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                place.rename(path)
        self.away = []

    @rule(command=st.sampled_from(["analyze", "push", "watch", "local watch"]), upload=st.booleans())
    def send(self, command, upload):
        options = {"run": "job", "store": self.store, "upload": upload}
        try:
            if command == "analyze":
                dumpline.analyze(self.job.path, concurrency=1, **options)
            elif command == "push":
                dumpline.push(self.job.path, broker=self.broker, **options)
            else:
                broker = self.broker if command == "watch" else None
                dumpline.watch(self.job.path, broker=broker, until=lambda: True, **options)
        except dumpline.DumpNotFound:
            assert not any(self.job.path.rglob("*.npy"))

    @rule(most=st.integers(1, 200))
    def work(self, most):
        runner = Runner(Context(open_store(self.store)), Broker(self.broker).ledger, "worker")
        while most and (ran := runner.run_one()):
            assert ran.outcome == "done", ran
            most -= 1

    @rule()
    def requeue(self):
        retry(broker=self.broker, store=self.store)
        self.work(200)

    @invariant()
    def nothing_is_lost(self):
        run = dumpline.open_run("job", store=self.store)
        verdict = run.verdict
        now = {row for each in verdict.attempts for row in rows(run, each.attempt)}
        assert self.rows <= now
        # A NaN that is found later, at an earlier step, is the cause of those after it.
        steps = [each.step for each in verdict.findings if each.kind == "non_finite"]
        assert all(steps and min(steps) <= step for step in self.faults)
        if self.status == "fault" and not self.restarted:
            assert verdict.status == "fault"
        self.rows, self.status = now, verdict.status
        self.faults |= {each.step for each in verdict.findings if each.severity == "fault"}


@pytest.mark.parametrize("kind", KINDS)
def test_no_sequence_of_ordinary_actions_loses_a_row_or_a_fault(kind, redis):
    chosen = settings(
        max_examples=EXAMPLES, stateful_step_count=14, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
    )
    run_state_machine_as_test(lambda: Growing(kind, redis), settings=chosen)
