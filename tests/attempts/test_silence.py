"""A run whose producers have gone silent."""

import subprocess
import time
from datetime import UTC, datetime

import pytest

import dumpline
from dumpline.results import liveness
from tests import shell
from tests.attempts.jobs import Plain
from tests.cluster import wait_for


@pytest.fixture
def an_hour_later(monkeypatch):
    return lambda: monkeypatch.setattr(liveness, "SILENT_SECONDS", -3_600)


def test_a_run_whose_only_watcher_was_killed_is_incomplete_and_says_since_when(tmp_path, store, an_hour_later):
    job, began = Plain(tmp_path / "dump").start(bad=(0, 3)).train(3), int(time.time())
    with subprocess.Popen(shell.command("watch", job.path, "--run", "job", "--store", store)) as watcher:
        try:
            wait_for(
                lambda: store.exists() and [each.status for each in dumpline.runs(store=store)] == ["healthy"], "it"
            )
        finally:
            watcher.kill()
    job.train(1)
    an_hour_later()
    run = dumpline.open_run("job", store=store)
    (problem,) = run.verdict.problems
    since = datetime.fromisoformat(problem.reason.partition("silent since ")[2].partition(". ")[0])
    assert (dumpline.runs(store=store)[0].status, "ranks 0-1" in problem.reason) == ("incomplete", True)
    assert began <= since.timestamp() <= datetime.now(UTC).timestamp()
    assert dumpline.compare(run, run).status == "incomplete"
    dumpline.watch(job.path, run="job", store=store, until=lambda: True)
    assert (run.verdict.status, run.verdict.problems) == ("fault", [])


def test_a_watcher_with_nothing_to_send_keeps_its_run_alive(tmp_path, store, monkeypatch):
    monkeypatch.setattr(liveness, "BEAT_SECONDS", 0.05)
    beats = []

    def has_beaten_thrice():
        beats.extend({each.name for each in store.glob("data/*/alive/*")} - set(beats))
        return len(beats) >= 3

    dumpline.watch(Plain(tmp_path / "dump").run(range(2)), run="job", store=store, until=has_beaten_thrice)
    assert (len({each.partition("-")[0] for each in beats}), list(store.glob("data/*/alive/*"))) == (1, [])


def test_push_with_more_promises_no_signs_of_life(cluster, tmp_path, an_hour_later):
    cluster.start_worker()
    cluster.dumpline("push", Plain(tmp_path / "dumps/job").run(range(2)), "--run", "job", "--more")
    cluster.wait_until_idle()
    an_hour_later()
    verdict = dumpline.open_run("job", store=cluster.store).verdict
    assert (verdict.status, verdict.finished) == ("healthy", False)
