"""Real workers, and a real Redis that loses its data."""

import json
import os
import shutil
import signal

import numpy as np

import dumpline
from dumpline.api.stores import open_store
from dumpline.engine.marks import list_marks
from dumpline.model.jobs import Job
from tests.cluster import Cluster, wait_for
from tests.servers import free_port
from tests.workers.rig import RUN, Snag, assert_same_as_a_clean_run, attempts, push, scrape


def verdict(cluster):
    return dumpline.open_run(RUN, store=cluster.store).verdict


def wait_until_whole(cluster):
    wait_for(lambda: verdict(cluster).tensors == 36 and not verdict(cluster).problems, "the run's results")


def test_a_worker_that_starts_requeues_a_lost_run_and_then_leaves_no_mark(dump, redis, s3_url, tmp_path):
    with Cluster(tmp_path, broker=redis.url, store=s3_url) as cluster:
        cluster.dumpline("push", dump, "--run", RUN, "--upload")
        redis.client().flushall()
        assert [run["stranded"] for run in json.loads(cluster.dumpline("status", "--json").stdout)["runs"]] == [True]
        worker = cluster.start_worker()
        assert worker.wait_for_event("requeued")["jobs"] == 13  # twelve steps and the diagnosis
        assert_same_as_a_clean_run(cluster, dump)
        wait_for(lambda: not list_marks(open_store(s3_url).blobs), "the mark to go")


def test_a_running_worker_rebuilds_a_wiped_ledger_without_redoing_finished_work(cluster, dump, redis):
    push(cluster, dump)
    snag, worker = Snag(dump), cluster.start_worker()
    snag.catch()
    redis.client().flushall()
    snag.release()
    wait_until_whole(cluster)
    assert_same_as_a_clean_run(cluster, dump)
    assert len([job for job in worker.events("job") if job["stage"] == "measure"]) == 12
    assert cluster.dumpline("retry").stdout == "There is nothing to retry.\n"


def test_a_step_lost_with_the_last_writes_is_found_while_its_run_keeps_moving(cluster, redis, tmp_path):
    def send(step, value=1.0):
        (folder := tmp_path / f"dumps/live/step_{step}").mkdir(parents=True)
        np.save(folder / "x.npy", np.array([value], np.float32))
        dumpline.push(folder, run=RUN, more=True, upload=False, broker=redis.url, store=cluster.store)

    worker = cluster.start_worker()
    send(0)
    wait_for(lambda: redis.client().hget("dumpline:sweeps:state", "memo"), "a sweep")
    cluster.wait_until_idle()
    worker.signal_all(signal.SIGSTOP)  # so that the worker takes no job and sees no outage
    (log,) = redis.folder.glob("appendonlydir/*.incr.aof")
    size = log.stat().st_size
    send(1, np.nan)
    redis.kill()
    os.truncate(log, size)
    redis.start()
    assert not any(run.open for run in cluster.broker.ledger.progress().values())
    (run,) = cluster.broker.ledger.progress()
    worker.signal_all(signal.SIGCONT)

    def keeps_moving_and_has_the_fault():
        cluster.broker.enqueue([Job(run, "commit")])
        return verdict(cluster).status == "fault"

    wait_for(keeps_moving_and_has_the_fault, "the lost step")
    assert attempts(cluster, "done") == 2


def test_a_run_that_no_worker_can_read_is_counted_until_one_can(cluster, dump, redis, tmp_path):
    push(cluster, dump)
    redis.client().flushall()
    port = free_port()
    worker = cluster.start_worker(source_roots=shutil.copytree(dump, tmp_path / "elsewhere"), metrics_port=port)
    assert "outside the worker's source roots" in worker.wait_for_event("stranded")["message"]
    assert scrape(port)["dumpline_stranded_runs",] == 1
    assert attempts(cluster, "done") == 0

    worker.stop()
    cluster.start_worker(metrics_port=(port := free_port()))
    wait_until_whole(cluster)
    assert scrape(port)["dumpline_stranded_runs",] == 0


def test_retry_requeues_a_run_that_has_no_mark(cluster, dump, redis):
    push(cluster, dump)
    redis.client().flushall()
    shutil.rmtree(f"{cluster.store}/queued")
    cluster.start_worker()
    assert "dumpline retry" in cluster.dumpline("status").stdout
    assert cluster.dumpline("retry").stdout == f"Requeued 13 jobs of {RUN}.\n"
    assert_same_as_a_clean_run(cluster, dump)
