"""A worker with nothing going wrong around it, and what it does with settings that cannot work."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import dumpline
from dumpline.api.stores import open_store
from dumpline.ledger.contract import Progress
from tests.cluster import CELERY, DUMPLINE, Cluster, wait_for
from tests.servers import SECRET_KEY, RedisServer, free_port
from tests.workers.rig import RUN, assert_same_as_a_clean_run, push, scrape, write_dump


def test_two_workers_give_a_real_dump_the_same_result_in_s3_as_a_local_run(corpus, redis_url, s3_url, tmp_path):
    dump = corpus / "mindspore/two_ranks"
    with Cluster(tmp_path, broker=redis_url, store=s3_url, source_roots=corpus) as cluster:
        cluster.start_worker(CELERY)
        cluster.start_worker()
        push(cluster, dump)
        assert_same_as_a_clean_run(cluster, dump)


def test_a_worker_over_tls_keeps_every_secret_to_itself(dump, s3_url, tmp_path, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    with RedisServer(tmp_path / "redis", password="hush;h/ush@1", tls=True) as redis:
        url = redis.url_of(2, prefix="lab")
        with Cluster(tmp_path, broker=url, store=s3_url, log_level="debug") as cluster:
            loud = cluster.start_worker([*CELERY, "--loglevel", "debug"])
            push(cluster, dump, upload=True)
            assert_same_as_a_clean_run(cluster, dump)
            flagged = cluster.start_worker([*DUMPLINE, "worker", "--broker", url], broker="")
            arguments = subprocess.check_output(["ps", "-ww", "-o", "args=", "-p", str(flagged.process.pid)], text=True)
            assert "dumpline_workers" in arguments

            client, blobs = redis.client(2), open_store(s3_url).blobs
            assert all(key.startswith(b"lab:") for key in client.scan_iter())
            stored = [*client.hvals("lab:workers:records"), *map(blobs.get, blobs.keys("runs/"))]
            shown = cluster.dumpline("status", "--json").stdout
            redis.kill()
            loud.wait_for_event("unavailable")
            wait_for(lambda: "Cannot connect" in loud.output, "Celery to name the broker")
    seen = f"{loud.output}{flagged.output}{arguments}{stored}{shown}"
    assert [secret for secret in ("hush", SECRET_KEY, "Signature=") if secret in seen] == []


def test_a_worker_logs_json_and_warns_about_its_redis_and_roots(dump, tmp_path):
    with (
        RedisServer(tmp_path / "redis") as redis,
        Cluster(tmp_path, broker=redis.url, store=redis.url) as cluster,
    ):
        flags = ["--source-root", "dumps", "--source-root", tmp_path / "absent", "--concurrency", 2]
        worker = cluster.start_worker([*DUMPLINE, "worker", *flags])
        run = push(cluster, dump)
        assert_same_as_a_clean_run(cluster, dump)
        assert len(worker.children()) == 2
        (listed,) = json.loads(cluster.dumpline("status", "--json").stdout)["workers"]
    assert (listed["concurrency"], listed["source_roots"]) == (2, [f"{tmp_path}/dumps", f"{tmp_path}/absent"])
    assert all("level" in json.loads(line) for line in worker.output.splitlines())
    persistence, root = [each["message"] for each in worker.events("warning")]
    assert "appendonly" in persistence
    assert f"{tmp_path}/absent is not a folder" in root
    measured = [job for job in worker.events("job") if job["stage"] == "measure"]
    assert sorted((job["run"], job["rank"], job["step"], job["outcome"]) for job in measured) == [
        (run, rank, step, "done") for rank in range(2) for step in range(6)
    ]


@pytest.mark.parametrize("roots", ["", "dumps/job/rank_2"])
def test_a_worker_reads_nothing_outside_its_roots(cluster, dump, roots):
    worker = cluster.start_worker(source_roots=roots)
    push(cluster, dump)
    cluster.wait_until_idle()
    verdict = dumpline.open_run(RUN, store=cluster.store).verdict
    assert (verdict.status, verdict.tensors) == ("incomplete", 0)
    assert "outside the worker's source roots" in verdict.problems[0].reason

    worker.kill()
    cluster.start_worker()
    cluster.dumpline("retry")
    assert_same_as_a_clean_run(cluster, dump)


def test_metrics_report_the_cluster_and_an_outage_of_redis(cluster, dump, redis):
    port = free_port()
    cluster.start_worker(metrics_port=port, concurrency=2)
    push(cluster, dump)
    cluster.wait_until_idle()
    samples = scrape(port)
    gauges = {"broker_up": 1, "workers": 1, "worker_slots": 2, "waiting_jobs": 0, "dead_letters": 0, "lag_seconds": 0}
    assert {name: samples[f"dumpline_{name}",] for name in gauges} == gauges
    assert samples["dumpline_attempts_total", "done", "measure"] == 12
    assert samples["dumpline_attempt_seconds_total", "measure"] > 0
    redis.kill()
    assert scrape(port) == {("dumpline_broker_up",): 0}


def test_a_worker_waits_for_a_redis_that_is_not_up_yet_and_can_be_stopped_meanwhile(cluster, dump, redis):
    push(cluster, dump)
    redis.stop()
    patient, stopped = cluster.start_worker(wait=False), cluster.start_worker(wait=False)
    patient.wait_for_event("unavailable")
    stopped.wait_for_event("unavailable")
    assert stopped.stop() == 0
    redis.start()
    assert_same_as_a_clean_run(cluster, dump)


def test_a_worker_under_nohup_outlives_its_terminal(cluster, dump):
    worker = cluster.start_worker(["nohup", *DUMPLINE, "worker"])
    worker.signal_all(signal.SIGHUP)
    push(cluster, dump)
    assert_same_as_a_clean_run(cluster, dump)
    assert (worker.process.poll(), worker.events("stopping")) == (None, [])


def test_a_worker_that_cannot_work_says_why_and_exits(cluster, redis):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            "DUMPLINE_BROKER is not set": (CELERY, {"broker": ""}),
            "DUMPLINE_LEASE cannot be used": (CELERY, {"lease": "soon"}),
            "refused the user or password": (CELERY, {"broker": redis.url.replace("//", "//nobody:hush@")}),
            "prefork": ([*CELERY, "--pool", "solo"], {}),
            "Metrics cannot be served": (CELERY, {"metrics_port": taken.getsockname()[1]}),
        }
        for expected, (command, settings) in cases.items():
            worker = cluster.start_worker(command, wait=False, **settings)
            assert worker.process.wait(60) == 2
            assert expected in worker.wait_for_event("cannot_start")["message"]
            assert "Traceback" not in worker.output
            assert "hush" not in worker.output


def test_status_shows_a_backlog_and_that_no_worker_is_alive(cluster, dump):
    run = push(cluster, dump)
    shown = json.loads(cluster.dumpline("status", "--json").stdout)
    assert shown["runs"][0].pop("lag_seconds") > 0
    counts = {"waiting": 13, "running": 0, "done": 0}
    verdict = {"status": "incomplete", "faults": 0, "warnings": 0}
    assert shown["runs"] == [{"run": RUN, "id": run, **counts, "stranded": False, "dead_letters": [], **verdict}]
    assert (shown["queue_depth"], shown["workers"], shown["warnings"]) == (13, [], [])
    assert "No worker is alive" in cluster.dumpline("status").stdout
    assert "not the workers' store" in cluster.dumpline("status", "--store", "elsewhere").stdout


def test_retry_drops_the_dead_letters_of_a_deleted_run_but_not_of_one_in_another_store(cluster, dump, tmp_path):
    run, ledger = push(cluster, dump), cluster.broker.ledger
    while claim := ledger.claim("w", 600):
        ledger.bury(claim, "bad", [])
    cluster.dumpline("retry", "--store", "elsewhere")
    assert ledger.progress() == {run: Progress(dead=13)}
    other = push(cluster, write_dump(tmp_path / "dumps" / "other"), run="other")
    dumpline.open_run(RUN, store=cluster.store).delete()
    assert json.loads(cluster.dumpline("retry", "--json").stdout)["dropped"] == [run]
    assert ledger.progress().keys() == {other}


@pytest.mark.parametrize("command", ["worker", "status", "retry"])
def test_a_command_with_no_broker_says_how_to_give_one(command, tmp_path):
    done = subprocess.run([*DUMPLINE, command], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, os.listdir(tmp_path)) == (2, "", [])
    assert "DUMPLINE_BROKER" in done.stderr


def test_the_documented_acl_rights_are_enough(dump, redis, tmp_path):
    (rights,) = re.findall(r"^ACL SETUSER .*", (Path(__file__).parents[2] / "docs/stores.md").read_text(), re.MULTILINE)
    redis.client().execute_command(*rights.split())
    url = redis.url.replace("//", "//lab:PASSWORD@")
    with Cluster(tmp_path, broker=url, store=url, source_roots=dump) as cluster:
        cluster.start_worker()
        push(cluster, dump)
        assert_same_as_a_clean_run(cluster, dump)
    assert redis.client().acl_log() == []
