"""Each fault strikes real processes at a known point, and the run still ends as a clean one does."""

import json
import os
import signal
import time

import pytest

import dumpline
from dumpline.api.stores import open_store
from dumpline.errors import Unavailable
from dumpline.results.layout import Keys
from dumpline.submit.jobs import pending_jobs
from tests.cluster import Cluster, wait_for
from tests.servers import S3Server
from tests.workers.rig import RUN, Snag, assert_same_as_a_clean_run, attempts, push, write_dump

SHORT = {"lease": 2, "max_attempts": 20}
"""On a busy machine such a lease can also end by accident, which must not use up a job's attempts."""


def stuck_worker(cluster, dump, **settings):
    push(cluster, dump)
    snag = Snag(dump)
    worker = cluster.start_worker(**settings)
    snag.catch()
    return worker, snag


def status(cluster):
    return json.loads(cluster.dumpline("status", "--json").stdout)


def test_a_killed_child_is_replaced_and_its_job_does_not_wait_for_the_lease(cluster, dump):
    worker, _ = stuck_worker(cluster, dump)
    (child,) = worker.children()
    os.kill(child, signal.SIGKILL)
    assert_same_as_a_clean_run(cluster, dump)
    assert attempts(cluster, "lost") == 1
    assert "died with signal 9 (SIGKILL)" in worker.wait_for_event("process_lost")["message"]
    assert all("level" in json.loads(line) for line in worker.output.splitlines())


def test_a_killed_worker_loses_no_step(cluster, dump):
    worker, _ = stuck_worker(cluster, dump, **SHORT)
    other = cluster.start_worker()
    worker.process.kill()  # its stuck child must die with it, or that would renew the lease for ever
    assert_same_as_a_clean_run(cluster, dump)
    assert (0, 2) in [(job.get("rank"), job.get("step")) for job in other.events("job")]
    wait_for(lambda: len(cluster.broker.workers()) == 1, "the dead worker to leave the roster")


def test_workers_ride_out_a_killed_redis(cluster, dump, redis, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    cluster.env["TMPDIR"] = str(scratch)
    worker, snag = stuck_worker(cluster, dump, concurrency=2, **SHORT)
    wait_for(lambda: attempts(cluster, "done") >= 11, "the other child to run out of jobs")
    redis.kill()
    wait_for(lambda: "Cannot connect" in worker.output, "Celery to notice")
    snag.release()
    children = set(worker.children())
    wait_for(lambda: children & {each["pid"] for each in worker.events("unavailable")}, "a job to fail to finish")
    redis.start()
    assert_same_as_a_clean_run(cluster, dump)
    assert (worker.stop(), os.listdir(scratch)) == (0, [])


def test_an_idle_worker_rides_out_a_frozen_redis(cluster, dump, redis):
    worker = cluster.start_worker(broker=redis.url_of(0, socket_timeout=1), **SHORT)
    with redis.frozen():  # a child that was woken to sweep may notice first
        wait_for(lambda: worker.process.pid in [each["pid"] for each in worker.events("unavailable")], "the outage")
    worker.wait_for_event("available")
    push(cluster, dump)
    assert_same_as_a_clean_run(cluster, dump)


def test_the_sweeper_makes_up_for_a_deleted_queue(cluster, dump, redis):
    push(cluster, dump)
    assert redis.client().delete("dumpline:wake-ups") == 1
    cluster.start_worker()
    assert_same_as_a_clean_run(cluster, dump)


def test_heartbeats_keep_a_long_job_from_running_twice(cluster, dump):
    _, snag = stuck_worker(cluster, dump, lease=4)
    cluster.start_worker()
    time.sleep(6)
    snag.release()
    assert_same_as_a_clean_run(cluster, dump)
    assert attempts(cluster, "lost") == 0


def test_a_job_that_outlives_its_lease_changes_nothing_when_it_ends(cluster, dump):
    late, snag = stuck_worker(cluster, dump, **SHORT)
    late.signal_all(signal.SIGSTOP)
    cluster.start_worker()
    assert_same_as_a_clean_run(cluster, dump)

    late.signal_all(signal.SIGCONT)
    snag.release()
    wait_for(lambda: [job for job in late.events("job") if job.get("step") == 2], "the late job to end")
    assert attempts(cluster, "done") == 12
    assert_same_as_a_clean_run(cluster, dump)


def test_duplicate_jobs_and_wake_ups_change_nothing(cluster, dump, redis):
    run = push(cluster, dump)
    jobs, client = pending_jobs(open_store(cluster.store).blobs, Keys(run)), redis.client()
    cluster.broker.enqueue(jobs)
    client.lpush("dumpline:wake-ups", *client.lrange("dumpline:wake-ups", 0, -1) * 2)
    cluster.start_worker(concurrency=3)
    cluster.wait_until_idle()
    cluster.broker.enqueue(jobs[::-1])
    assert_same_as_a_clean_run(cluster, dump)
    assert attempts(cluster, "done") == 24


def test_a_poison_artifact_is_dead_lettered_while_all_else_finishes(cluster, tmp_path):
    dump = write_dump(tmp_path / "dumps" / "healthy", nan=False)
    keys, blobs = Keys(push(cluster, dump)), open_store(cluster.store).blobs
    (job,) = [job for job in pending_jobs(blobs, keys) if (job.rank, job.step) == (1, 3)]
    key = keys.descriptor(job.digest, job.stamp)
    whole = blobs.get(key)
    blobs.put(key, whole[:20])
    cluster.start_worker()
    cluster.wait_until_idle()

    verdict = dumpline.open_run(RUN, store=cluster.store).verdict
    assert (verdict.status, verdict.tensors) == ("incomplete", 33)
    assert (attempts(cluster, "failed"), attempts(cluster, "buried")) == (2, 1)
    (letter,) = status(cluster)["runs"][0]["dead_letters"]
    assert letter["job"] == "measure rank 1, step 3"
    assert key in letter["cause"]
    assert letter["cause"] in cluster.dumpline("status").stdout

    blobs.put(key, whole)
    cluster.dumpline("retry", RUN)
    assert_same_as_a_clean_run(cluster, dump)
    assert status(cluster)["runs"][0]["dead_letters"] == []


def test_of_a_batch_that_hangs_every_time_only_the_step_at_fault_is_given_up(cluster, tmp_path):
    dump = write_dump(tmp_path / "dumps" / "healthy", nan=False, small=True)
    run = push(cluster, dump)
    snag = Snag(dump)
    cluster.start_worker(job_timeout=3, max_attempts=1)
    cluster.wait_until_idle()
    assert [str(each.job) for each in cluster.broker.ledger.dead_letters(run)] == ["measure rank 0, step 2"]
    verdict = dumpline.open_run(RUN, store=cluster.store).verdict
    assert (verdict.status, verdict.tensors) == ("incomplete", 33)

    snag.remove()
    cluster.dumpline("retry")
    assert_same_as_a_clean_run(cluster, dump)


def test_a_job_that_hangs_every_time_is_dead_lettered_at_the_time_limit(cluster, tmp_path):
    dump = write_dump(tmp_path / "dumps" / "healthy", nan=False)
    run = push(cluster, dump)
    snag = Snag(dump)
    cluster.start_worker(job_timeout=4, max_attempts=2)
    cluster.wait_until_idle()

    cause = "it ran past the limit of 4 s (DUMPLINE_JOB_TIMEOUT)"
    assert [(str(each.job), each.cause) for each in cluster.broker.ledger.dead_letters(run)] == [
        ("measure rank 0, step 2", cause)
    ]
    verdict = dumpline.open_run(RUN, store=cluster.store).verdict
    assert (verdict.status, verdict.tensors) == ("incomplete", 33)
    assert f"was given up: {cause}" in [problem.reason for problem in verdict.problems]

    snag.remove()
    cluster.dumpline("retry")
    assert_same_as_a_clean_run(cluster, dump)


def test_a_worker_starts_on_a_full_redis_and_clears_its_backlog(cluster, dump, redis):
    client = redis.client()
    push(cluster, dump)
    client.delete("dumpline:wake-ups")
    client.config_set("maxmemory", 1)
    with pytest.raises(Unavailable, match="is full"):
        push(cluster, dump, run="refused")
    worker = cluster.start_worker(concurrency=2)
    assert_same_as_a_clean_run(cluster, dump)

    client.config_set("maxmemory", 0)
    cluster.dumpline("retry", "refused")
    cluster.wait_until_idle()
    assert dumpline.open_run("refused", store=cluster.store).verdict.tensors == 36
    assert worker.stop() == 0


def test_a_full_redis_store_postpones_jobs_until_there_is_room(dump, redis, tmp_path):
    settings = {"source_roots": dump, "max_attempts": 1}
    with Cluster(tmp_path, broker=redis.url, store=redis.url, **settings) as cluster:
        push(cluster, dump)
        redis.client().config_set("maxmemory", 1)
        worker = cluster.start_worker()
        wait_for(lambda: attempts(cluster, "postponed") > 12, "jobs to be postponed twice")
        assert "is full" in worker.events("job")[0]["message"]
        redis.client().config_set("maxmemory", 0)
        assert_same_as_a_clean_run(cluster, dump)


def test_an_s3_outage_costs_no_attempts(dump, redis, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with (
        S3Server(tmp_path / "minio") as s3,
        Cluster(tmp_path, broker=redis.url, store=s3.use(monkeypatch), source_roots=dump, max_attempts=1) as cluster,
    ):
        _, snag = stuck_worker(cluster, dump)
        s3.kill()
        snag.release()
        wait_for(lambda: attempts(cluster, "postponed") > 10, "jobs to be postponed twice")
        during = status(cluster)
        assert during["queue_depth"] > 0
        assert cluster.store in during["warnings"][0]
        s3.start()
        assert_same_as_a_clean_run(cluster, dump)


@pytest.mark.parametrize("children_too", [False, True])
def test_sigterm_finishes_the_job_in_hand_and_leaves_the_rest(cluster, dump, children_too):
    worker, snag = stuck_worker(cluster, dump)
    if children_too:
        worker.signal_all(signal.SIGTERM)
    else:
        worker.process.terminate()
    worker.wait_for_event("stopping")
    time.sleep(1)  # the length of a shift
    snag.release()
    assert worker.process.wait(60) == 0
    assert (attempts(cluster, "done"), attempts(cluster, "lost"), cluster.broker.workers()) == (3, 0, [])
    cluster.start_worker()
    assert_same_as_a_clean_run(cluster, dump)
