import json
import random
import resource
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest

import dumpline
from benchmarks import dumps
from tests import shell
from tests.cluster import Cluster, wait_for
from tests.workers.rig import RUN, Snag, assert_same_as_a_clean_run, attempts, result_of, write_dump


def push(cluster, path, *flags, status=0):
    return cluster.dumpline("push", path, "--run", RUN, *flags, status=status)


def settled(cluster):
    cluster.wait_until_idle()
    return dumpline.open_run(RUN, store=cluster.store).verdict


def packs(cluster):
    return list((cluster.folder / "store").glob("data/*/raw/*"))


@pytest.mark.parametrize("kind", ["folder", "redis", "s3"])
@pytest.mark.parametrize("how", ["--in-place", "--upload"])
def test_every_engine_and_store_gives_the_same_rows_and_verdict(tmp_path, redis, s3_url, kind, how):
    store = {"folder": str(tmp_path / "store"), "redis": redis.url_of(1), "s3": s3_url}[kind]
    roots = shell.EXAMPLE if how == "--in-place" else ""
    with Cluster(tmp_path, broker=redis.url, store=store, source_roots=roots) as cluster:
        cluster.start_worker(concurrency=2)
        push(cluster, shell.EXAMPLE, how)
        assert_same_as_a_clean_run(cluster, shell.EXAMPLE)
        local = dumpline.analyze(shell.EXAMPLE, run="local", store=store)
        assert local.tensors() == dumpline.open_run(RUN, store=store).tensors()


def test_a_dump_in_s3_is_read_where_it_lies(tmp_path, redis, s3_server, s3_url, dump):
    prefix, client = f"{s3_url}/dump", s3_server.client()
    for path in dump.rglob("*.npy"):
        client.put_object(
            Bucket=s3_server.bucket, Key=f"{prefix.split('/', 3)[3]}/{path.relative_to(dump)}", Body=path.read_bytes()
        )
    with Cluster(tmp_path, broker=redis.url, store=f"{s3_url}/store", source_roots=prefix) as cluster:
        cluster.start_worker()
        assert json.loads(push(cluster, prefix, "--json").stdout)["uploaded_bytes"] == 0
        clean = dumpline.analyze(dump, run=RUN, store=tmp_path / "clean")
        assert settled(cluster) == clean.verdict
        assert dumpline.open_run(RUN, store=cluster.store).tensors().drop(["path"]) == clean.tensors().drop(["path"])


def test_a_dump_is_uploaded_unless_every_worker_may_read_it(cluster, dump, tmp_path):
    cluster.start_worker()
    push(cluster, dump / "rank_0")
    assert not packs(cluster)
    outside = shutil.move(dump / "rank_1", tmp_path / "rank_1")
    assert "outside a worker's source roots" in push(cluster, outside).stderr
    shutil.rmtree(outside)
    assert len(packs(cluster)) == 6
    assert (settled(cluster).tensors, settled(cluster).status) == (36, "fault")


def test_files_that_a_worker_was_refused_are_read_once_uploaded(cluster, tmp_path):
    dump = write_dump(tmp_path / "elsewhere")
    cluster.start_worker()
    push(cluster, dump, "--in-place")
    verdict = settled(cluster)
    assert (verdict.status, verdict.tensors) == ("incomplete", 0)
    assert "outside the worker's source roots" in verdict.problems[0].reason
    push(cluster, dump)
    assert_same_as_a_clean_run(cluster, dump)


def test_hosts_push_their_own_ranks_at_once(cluster, tmp_path):
    originals, dump = dumps.write_dump(tmp_path / "dumps/originals", range(1), 5, 8), tmp_path / "dumps/job"
    for rank in range(8):
        for step in range(5):
            dumps.link_step(dump / f"host_{rank // 2}", rank, step, originals)
    cluster.start_worker(concurrency=2)
    commands = [shell.command("push", host, "--run", RUN, "--ranks", 8) for host in dump.iterdir()]
    assert [each.wait() for each in [subprocess.Popen(each, env=cluster.env) for each in commands]] == [0] * 4
    assert_same_as_a_clean_run(cluster, dump)


def test_steps_and_ranks_can_come_in_any_order(cluster, dump, redis):
    cluster.start_worker()
    folders = sorted(dump.glob("*/*"))
    random.Random(3).shuffle(folders)
    for folder in folders:
        dumpline.push(folder, run=RUN, store=cluster.store, broker=redis.url, more=True)
    assert not settled(cluster).finished
    cluster.dumpline("finish", RUN)
    assert_same_as_a_clean_run(cluster, dump)


def test_a_run_ends_when_every_expected_rank_has_said_so(cluster, tmp_path):
    dump = write_dump(tmp_path / "dumps/healthy", nan=False)
    cluster.start_worker()
    push(cluster, dump / "rank_0", "--ranks", 2)
    verdict = settled(cluster)
    assert (verdict.status, verdict.finished, verdict.ranks) == ("incomplete", False, [0])
    assert "no tensors yet for rank 1" in verdict.problems[0].reason
    assert "so far" in cluster.dumpline("diagnose", RUN, status=3).stdout
    push(cluster, dump / "rank_1")
    assert (settled(cluster).status, settled(cluster).finished) == ("healthy", True)


def test_a_run_refuses_another_dump_s_steps(cluster, dump, tmp_path):
    push(cluster, dump)
    assert f"from {dump}/rank_0/step_0" in push(cluster, write_dump(tmp_path / "other/job"), status=2).stderr


def test_analyzing_a_pushed_run_keeps_the_other_hosts_ranks(cluster, dump):
    cluster.start_worker()
    for rank in ("rank_0", "rank_1"):
        push(cluster, dump / rank)
    cluster.dumpline("analyze", dump / "rank_0", "--run", RUN, status=1)
    assert_same_as_a_clean_run(cluster, dump)


def test_pushing_again_after_redis_is_wiped_redoes_no_finished_work(tmp_path, redis, s3_url, dump):
    with Cluster(tmp_path, broker=redis.url, store=s3_url, source_roots=dump, lease=600) as cluster:
        push(cluster, dump, "--in-place")
        snag, worker = Snag(dump), cluster.start_worker()
        snag.catch()
        worker.kill()
        redis.client().flushall()
        assert dumpline.open_run(RUN, store=s3_url).verdict.status == "incomplete"
        delivery = json.loads(push(cluster, dump, "--json", "--in-place").stdout)
        assert (delivery["steps"], delivery["unchanged"]) == (10, 2)
        cluster.start_worker()
        assert_same_as_a_clean_run(cluster, dump)
        assert attempts(cluster, "done") == 10


DIES_AFTER_FIVE_BATCHES = """
import itertools, signal
from dumpline.__main__ import main
from dumpline.submit import outbox

send, batches = outbox.Outbox.send, itertools.count(1)

def send_or_die(self):
    if next(batches) > 5:
        signal.raise_signal(signal.SIGKILL)
    send(self)

outbox.BATCH_SECONDS, outbox.Outbox.send = -1, send_or_die
main()
"""


def test_a_killed_producer_leaves_the_run_incomplete_until_it_runs_again(cluster, tmp_path):
    originals, dump = dumps.write_dump(tmp_path / "dumps/originals", range(1), 150, 8), tmp_path / "dumps/job"
    for step in range(20):
        dumps.link_step(dump, 0, step, originals)
    command = [sys.executable, "-c", DIES_AFTER_FIVE_BATCHES, "push", dump, "--run", RUN, "--upload"]
    assert subprocess.run(command, env=cluster.env, timeout=120).returncode == -signal.SIGKILL
    cluster.start_worker(concurrency=2)
    verdict = settled(cluster)
    assert 0 < verdict.tensors < 3_000
    assert (verdict.status, "only in part" in verdict.problems[0].reason) == ("incomplete", True)
    push(cluster, dump)
    assert_same_as_a_clean_run(cluster, dump)
    assert attempts(cluster, "done") == 20


def test_a_full_or_stopped_redis_gives_a_clear_error_and_loses_nothing(cluster, dump, redis):
    redis.client().config_set("maxmemory", 1)
    assert "is full" in push(cluster, dump, status=2).stderr
    redis.kill()
    assert "cannot be reached" in push(cluster, dump, status=2).stderr
    redis.start()
    cluster.start_worker()
    push(cluster, dump)
    assert_same_as_a_clean_run(cluster, dump)


def test_analyze_says_that_no_worker_is_alive_and_waits_through_a_wiped_broker(cluster, dump, redis):
    arguments = shell.command("analyze", dump, "--json")
    with subprocess.Popen(arguments, env=cluster.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert b"No worker is alive" in process.stderr.readline()
            wait_for(cluster.broker.ledger.progress, "the jobs")
            redis.client().flushall()
            cluster.start_worker()
            output, _ = process.communicate(timeout=90)
        finally:
            process.kill()
    clean = dumpline.analyze(dump, store=cluster.folder / "clean")
    assert (process.returncode, json.loads(output)) == (1, clean.verdict.to_dict())
    assert result_of(dumpline.open_run(RUN, store=cluster.store)) == result_of(clean)


def test_a_run_deleted_with_jobs_queued_leaves_nothing_behind(cluster, dump):
    push(cluster, dump)
    cluster.dumpline("delete", RUN)
    cluster.start_worker()
    cluster.wait_until_idle()
    assert not any(run.dead for run in cluster.broker.ledger.progress().values())
    assert not [path for path in (cluster.folder / "store").glob("data/**/*") if path.is_file()]


def test_a_shorter_job_written_into_the_same_folder_is_a_new_attempt(cluster, dump):
    push(cluster, dump, "--upload")
    shutil.rmtree(dump)
    for folder in write_dump(dump, nan=False).glob("*/step_5"):
        shutil.rmtree(folder)
    push(cluster, dump, "--upload")
    cluster.start_worker()
    verdict = settled(cluster)
    assert (verdict.status, verdict.steps) == ("healthy", [0, 1, 2, 3, 4])
    assert [(each.severity, each.evidence["attempt"]) for each in verdict.findings] == [("warning", 0)]


def test_a_job_cannot_have_fewer_ranks_than_its_dump(cluster, dump):
    assert "has rank 1" in push(cluster, dump, "--ranks", 1, status=2).stderr


def test_analyze_cannot_run_on_workers_of_another_store(cluster, dump, tmp_path):
    cluster.start_worker()
    assert "sent to another store" in cluster.dumpline("analyze", dump, "--store", tmp_path / "other", status=2).stderr


def test_a_mistyped_broker_is_refused_without_its_password(cluster, dump):
    errors = push(cluster, dump, "--broker", "redis//:secret@127.0.0.1/0", status=2).stderr
    assert ("cannot be used" in errors, "secret" in errors) == (True, False)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_disk_that_takes_no_more_gives_a_clear_error_and_loses_nothing(cluster, dump):
    """A limit on the size of a process's files stands in for a full disk, which only root could make."""
    unlimited = resource.RLIM_INFINITY
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (300, unlimited))
    refused = shell.dumpline("push", dump, "--run", RUN, "--upload", status=2, env=cluster.env, preexec_fn=limit)
    assert cluster.store in refused.stderr

    (child,) = cluster.start_worker().children()
    resource.prlimit(child, resource.RLIMIT_FSIZE, (300, unlimited))
    push(cluster, dump)
    wait_for(lambda: attempts(cluster, "postponed") >= 12, "the jobs to be postponed")
    assert dumpline.open_run(RUN, store=cluster.store).verdict.status == "incomplete"
    resource.prlimit(child, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert_same_as_a_clean_run(cluster, dump)
    assert attempts(cluster, "buried") == 0
