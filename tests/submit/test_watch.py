import contextlib
import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dumpline
from dumpline.blobs.folder import FolderBlobs
from tests import shell
from tests.cluster import Cluster, wait_for
from tests.formats.dumps import Rank, floats
from tests.servers import S3Server
from tests.workers.rig import RUN, assert_same_as_a_clean_run, attempts, result_of


@pytest.fixture
def job(tmp_path):
    return tmp_path / "dumps/live"


@contextlib.contextmanager
def watching(cluster, path, *flags):
    log = cluster.folder / "watch.log"
    arguments = shell.command("watch", path, "--run", RUN, "--json", *flags)
    with (
        log.open("w") as errors,
        subprocess.Popen(arguments, env=cluster.env, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        process.says = lambda words: wait_for(lambda: words in log.read_text(), f"watch to say {words!r}")
        try:
            yield process
        finally:
            process.kill()
            print(log.read_text())


def reaches(cluster, step):
    def verdict():
        found = dumpline.runs(store=cluster.store) and dumpline.open_run(RUN, store=cluster.store).verdict
        return found and step in found.steps and found

    return wait_for(verdict, f"step {step}")


def finish(cluster, watcher):
    cluster.dumpline("finish", RUN)
    output, _ = watcher.communicate(timeout=90)
    assert watcher.returncode == 0
    return json.loads(output)


def test_the_fault_is_named_before_the_job_ends(cluster, job):
    cluster.start_worker()
    with watching(cluster, job) as watcher:
        watcher.says("Waiting for the dump")
        rank = Rank(job).settings()
        rank.train(range(2))
        reaches(cluster, 1)
        rank.launch(2).operator("Default/Abs-op0", [floats(2, 1)], floats(np.nan, 1))
        rank.tensor("weight", floats(np.nan, 2))
        verdict = reaches(cluster, 2)
        assert (verdict.status, verdict.finished, verdict.findings[0].step) == ("fault", False, 2)
        watcher.says("Fault at rank 0, step 2")
        rank.launch(3).operator("Default/Abs-op0", [floats(3, 1)])  # the job dies here
        assert finish(cluster, watcher)["steps"] == 4
    assert_same_as_a_clean_run(cluster, job)
    assert attempts(cluster, "done") == 4


def test_a_short_job_s_fault_is_told_and_not_taken_for_the_next_job_s(cluster, job):
    cluster.start_worker()
    rank = Rank(job).settings()
    rank.train(range(2))
    rank.launch(2).operator("Default/Abs-op0", [floats(2, 1)], floats(np.nan, 1))
    rank.tensor("weight", floats(np.nan, 2))
    first, second = (cluster.dumpline("watch", job, "--run", RUN, "--idle", 0.01).stderr for _ in range(2))
    assert "Fault at rank 0, step 2" in first
    assert "already has a fault from earlier, at rank 0, step 2" in second
    assert "Fault at" not in second


def test_a_killed_watcher_resumes_without_repeating_work(cluster, job):
    cluster.start_worker()
    rank = Rank(job).settings()
    rank.train(range(3))
    with watching(cluster, job):
        reaches(cluster, 2)
    rank.train(range(3, 5))
    with watching(cluster, job, "--idle", 2) as watcher:
        delivery = json.loads(watcher.communicate(timeout=90)[0])
    assert (delivery["steps"], delivery["unchanged"]) == (2, 3)
    assert_same_as_a_clean_run(cluster, job)


def test_a_stopped_watcher_leaves_the_run_open_and_lists_the_step_that_it_held(cluster, job):
    cluster.start_worker()
    rank = Rank(job).settings()
    rank.train(range(2))
    rank.launch(2).operator("Default/Abs-op0", [floats(2, 1)])
    with watching(cluster, job) as watcher:
        reaches(cluster, 1)
        watcher.terminate()
        assert watcher.wait(90) == 130
    cluster.wait_until_idle()
    verdict = reaches(cluster, 1)
    assert (verdict.status, verdict.finished, verdict.steps) == ("incomplete", False, [0, 1])
    assert verdict.problems[0].path == str(rank.folder)


@pytest.mark.parametrize("failing", ["redis", "s3"])
def test_a_watcher_keeps_its_place_while_a_server_is_down(tmp_path, redis, job, monkeypatch, failing):
    with S3Server(tmp_path / "s3") as s3, Cluster(tmp_path, broker=redis.url, store=s3.use(monkeypatch)) as cluster:
        server, rank = {"redis": redis, "s3": s3}[failing], Rank(job).settings()
        cluster.start_worker(lease=2, max_attempts=20)
        rank.train(range(2))
        with watching(cluster, job) as watcher:
            reaches(cluster, 1)
            server.kill()
            rank.train(range(2, 5))
            watcher.says("Waiting for it")
            server.start()
            reaches(cluster, 4)
            assert finish(cluster, watcher)["uploaded_bytes"] > 0
        assert_same_as_a_clean_run(cluster, job)


def test_a_watcher_slows_down_at_the_backlog_s_limit(cluster, job):
    Rank(job).settings().train(range(30))
    with watching(cluster, job, "--max-backlog", 5) as watcher:
        watcher.says("Slowing down")
        assert [run.open for run in cluster.broker.ledger.progress().values()] == [5]
        cluster.start_worker()
        reaches(cluster, 29)
        finish(cluster, watcher)
    assert_same_as_a_clean_run(cluster, job)


def test_with_no_broker_a_watcher_measures_the_steps_itself(job, tmp_path):
    rank, store, seen = Rank(job).settings(), tmp_path / "store", []
    rank.train(range(2))

    def has_ended():
        seen.append(dumpline.open_run(RUN, store=store).verdict.steps)
        if seen[-1] == [0, 1]:
            rank.train([2])
        return seen[-1] == [0, 1] or len(seen) > 100

    assert dumpline.watch(job, run=RUN, store=store, until=has_ended).steps == 3
    assert seen[-1] == [0, 1]
    assert result_of(dumpline.open_run(RUN, store=store)) == result_of(
        dumpline.analyze(job, run=RUN, store=tmp_path / "clean")
    )


def test_a_dump_that_never_comes_is_an_error(job, tmp_path):
    with pytest.raises(dumpline.DumpNotFound, match="doesn't exist"):
        dumpline.watch(job, run=RUN, store=tmp_path / "store", idle=0.3)


def test_watching_a_finished_run_opens_it_again(job, tmp_path, caplog):
    rank, store, seen = Rank(job).settings(), tmp_path / "store", []
    rank.train(range(2))
    dumpline.watch(job, run=RUN, store=store, until=lambda: True)
    dumpline.finish(RUN, store=store)

    def carry_on():
        seen.append(dumpline.open_run(RUN, store=store).verdict.finished)
        if len(seen) == 3:
            rank.train([2])
            dumpline.finish(RUN, store=store)
        return len(seen) > 100

    dumpline.watch(job, run=RUN, store=store, until=carry_on)
    assert (seen[:3], len(seen) < 100, "open again" in caplog.text) == ([False] * 3, True, True)
    verdict = dumpline.open_run(RUN, store=store).verdict
    assert (verdict.steps, verdict.finished) == ([0, 1, 2], True)


def test_steps_that_have_left_a_watched_dump_are_kept_with_a_warning(job, tmp_path, caplog):
    files = Rank(job).train(range(3))
    dumpline.watch(job, run=RUN, store=tmp_path / "store", until=lambda: True)
    assert "keeps" not in caplog.text
    shutil.rmtree(files[0].parent)
    verdict = dumpline.analyze(job, run=RUN, store=tmp_path / "store").verdict
    assert (verdict.status, verdict.steps) == ("healthy", [0, 1, 2])
    assert "keeps step 0" in caplog.text


def test_finishing_a_run_whose_watcher_died_leaves_it_incomplete(cluster, job):
    cluster.start_worker()
    rank = Rank(job).settings()
    rank.train(range(2))
    with watching(cluster, job):
        wait_for(lambda: reaches(cluster, 1).status == "healthy", "both steps to be measured")
    rank.train([2])
    cluster.dumpline("finish", RUN)
    cluster.wait_until_idle()
    assert "never sent" in cluster.dumpline("diagnose", RUN, status=3).stdout
    cluster.dumpline("push", job, "--run", RUN)
    assert_same_as_a_clean_run(cluster, job)


def test_a_watcher_reads_the_manifest_only_when_there_is_news_for_it(cluster, job, monkeypatch, caplog):
    get, reads = FolderBlobs.get, []
    monkeypatch.setattr(FolderBlobs, "get", lambda self, key: (reads.append(key), get(self, key))[1])
    monkeypatch.setattr("dumpline.api.watch_news.BEAT_SECONDS", 0.1)
    monkeypatch.setattr("dumpline.api.watching.CHECK_SECONDS", 0.1)
    cluster.start_worker()
    rank, places = Rank(job).settings(), {"store": cluster.store, "broker": cluster.env["DUMPLINE_BROKER"]}
    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(dumpline.watch, job, run=RUN, idle=80, **places)
        rank.train(range(2))
        reaches(cluster, 1)
        cluster.wait_until_idle()
        time.sleep(0.5)
        reads.clear()
        rank.train([2])
        wait_for(lambda: attempts(cluster, "done") == 3, "the next step")
        cluster.wait_until_idle()
        assert not [key for key in reads if key.endswith("manifest.json")]

        rank.launch(3).operator("Default/Abs-op0", [floats(2, 1)], floats(np.nan, 1))
        rank.train([4])
        wait_for(lambda: "Fault at" in caplog.text, "the fault in the log")
        dumpline.finish(RUN, store=cluster.store)  # with no broker
        assert watcher.result(30).steps == 5
