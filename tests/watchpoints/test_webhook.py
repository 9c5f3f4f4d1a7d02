"""Telling a webhook of faults."""

import contextlib
import json
import socket
import ssl
import threading
import time

import numpy as np
import pytest

import dumpline
from dumpline.api.stores import open_store
from dumpline.engine import local_notifier, notify, webhook
from dumpline.errors import Unavailable
from dumpline.results.layout import Keys
from dumpline.submit.broker import Broker
from tests.attempts.jobs import Recorded
from tests.cluster import Cluster, wait_for
from tests.servers import free_port, make_certificate
from tests.shell import CULPRIT, EXAMPLE
from tests.watchpoints.job import write_watchpoints
from tests.workers.rig import scrape, write_dump


@pytest.fixture
def cluster(hook, redis_url, tmp_path):
    with Cluster(tmp_path, broker=redis_url, store=str(tmp_path / "store")) as running:
        yield running


def analyze(cluster, dump=EXAMPLE, **options):
    broker = cluster.env["DUMPLINE_BROKER"]
    return dumpline.analyze(dump, broker=broker, store=cluster.store, **options)


def told(cluster):
    return {path.name for path in cluster.folder.glob("store/data/*/told/*")}


def status(cluster):
    return json.loads(cluster.dumpline("status", "--json").stdout)


def test_a_fault_is_retried_under_one_id_and_then_never_sent_again(hook, tmp_path):
    hook.statuses = [503, 429]
    for _ in range(2):
        dumpline.analyze(EXAMPLE, watchpoints="recommended", store=tmp_path)
    key, body = hook.heard[0]
    assert hook.heard == [(key, body)] * 3
    assert (body["id"], body["run"], body["finding"]["node"], body["finding"]["step"]) == (key, "sensors", CULPRIT, 2)


def test_a_refused_fault_is_warned_of_without_the_secret_and_sent_by_the_next_command(hook, tmp_path, caplog):
    hook.statuses = [403]
    dumpline.analyze(EXAMPLE, store=tmp_path)
    assert "status 403" in caplog.text and "secret" not in caplog.text
    dumpline.analyze(EXAMPLE, store=tmp_path)
    assert len(hook.heard) == 2


def test_a_local_command_ends_while_the_webhook_hangs_and_its_program_goes_on_trying(
    hook, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(local_notifier, "WAIT_SECONDS", 0)
    hook.ready.clear()
    hook.statuses = [503]
    assert dumpline.analyze(EXAMPLE, store=tmp_path).verdict.status == "fault"
    assert "has not taken every fault yet" in caplog.text
    hook.ready.set()
    wait_for(lambda: list(tmp_path.glob("data/*/told/*")), "the mark")


def test_a_local_watch_sends_a_refused_fault_once(hook, tmp_path):
    hook.status, polls = 403, iter(range(-6, 100))
    dump = write_dump(tmp_path / "dump")
    dumpline.watch(dump, run="job", store=tmp_path / "store", until=lambda: next(polls) > 0)
    assert len(hook.heard) == 1


def test_a_webhook_that_hangs_holds_up_no_run(hook, cluster):
    hook.ready.clear()
    worker = cluster.start_worker(metrics_port=(port := free_port()))
    analyze(cluster, run="first")
    wait_for(lambda: hook.heard, "the first fault")
    assert analyze(cluster, run="second").verdict.problems == []
    assert "notify" not in [job["stage"] for job in worker.events("job")]  # the first attempt still hangs
    cluster.wait_until_idle()
    samples, shown = scrape(port), status(cluster)
    assert [samples[f"dumpline_{name}",] for name in ("untold_faults", "waiting_jobs", "lag_seconds")] == [2, 0, 0]
    assert ([run["stranded"] for run in shown["runs"]], len(shown["warnings"])) == ([False, False], 2)
    assert not told(cluster)
    hook.ready.set()
    wait_for(lambda: len(told(cluster)) == 2, "the marks")


@pytest.mark.parametrize("mishap", ["stop", "kill", "wipe"])
def test_a_fault_is_told_by_the_next_worker(hook, cluster, redis_server, mishap):
    hook.status = 503
    if mishap == "kill":
        hook.ready.clear()
    worker = cluster.start_worker(lease=2, max_attempts=20)
    analyze(cluster)
    wait_for(lambda: hook.heard, "an attempt")
    if mishap == "wipe":
        wait_for(lambda: not list(cluster.folder.glob("store/queued/*/jobs/*")), "the run to come to rest")
    if mishap == "stop":
        assert worker.stop() == 0
    worker.kill()
    if mishap == "wipe":
        redis_server.client().flushall()
    hook.status = 200
    hook.ready.set()
    cluster.start_worker()
    assert wait_for(lambda: told(cluster), "the mark") == {key for key, _ in hook.heard}


def test_a_fault_found_while_another_is_being_sent_is_told_too(hook, cluster, tmp_path):
    hook.ready.clear()
    hook.statuses = [503]
    cluster.start_worker()
    analyze(cluster, dump := write_dump(tmp_path / "dump"))
    wait_for(lambda: hook.heard, "the first fault")
    np.save(dump / "rank_0/step_1/a.npy", np.full(50, np.nan, np.float32))
    run = analyze(cluster, dump)
    hook.ready.set()
    wanted = {webhook.finding_id(open_store(cluster.store).find("dump").id, run.verdict.findings[0])}
    assert wanted != {hook.heard[0][0]}
    wait_for(lambda: wanted <= told(cluster), "the second fault")


def test_a_refused_fault_is_a_dead_letter_until_retry(hook, cluster):
    hook.status = 403
    worker = cluster.start_worker()
    analyze(cluster)
    wait_for(lambda: "buried" in [job["outcome"] for job in worker.events("job")], "the dead letter")
    assert analyze(cluster).verdict.problems == []
    (run,) = status(cluster)["runs"]
    cause = "The webhook at 127.0.0.1 answered with status 403"
    assert run["dead_letters"] == [{"job": "tell the webhook of the fault at rank 0, step 2", "cause": cause}]
    assert (len(hook.heard), run["stranded"], "secret" in worker.output) == (1, False, False)

    hook.status = 200
    assert cluster.dumpline("retry").stdout == "Requeued 1 job of sensors.\n"
    wait_for(lambda: told(cluster), "the mark")
    wait_for(lambda: not list(cluster.folder.glob("store/queued/*")), "the marks of queued work to go")
    assert (len(hook.heard), status(cluster)["runs"][0]["dead_letters"]) == (2, [])


def test_a_worker_with_no_webhook_leaves_its_faults_to_one_that_has_and_a_healthy_run_has_no_job(
    hook, cluster, tmp_path
):
    assert cluster.start_worker().stop() == 0
    plain = cluster.start_worker(webhook="")
    analyze(cluster, write_dump(tmp_path / "healthy", nan=False))
    assert cluster.broker.notify_ledger.progress() == {}
    analyze(cluster)
    assert [run.waiting for run in cluster.broker.notify_ledger.progress().values()] == [1]
    cluster.start_worker()
    wait_for(lambda: told(cluster), "the mark")
    assert "notify" not in [job["stage"] for job in plain.events("job")]


@pytest.mark.parametrize("configured", [True, False])
def test_attempts_wait_longer_and_longer_for_about_a_day_and_then_end(
    hook, redis_url, tmp_path, monkeypatch, configured
):
    hook.status, receiver = 503, webhook.configured_webhook() if configured else None
    monkeypatch.delenv("DUMPLINE_WEBHOOK")
    dumpline.analyze(EXAMPLE, store=tmp_path)
    store, ledger, waits = open_store(tmp_path), Broker(redis_url).notify_ledger, []
    keys, release = Keys(store.find("sensors").id), ledger.release

    def release_at_once(claim, cause, delay, counts):
        waits.append(delay)
        release(claim, cause, 0, counts=counts)

    monkeypatch.setattr(ledger, "release", release_at_once)
    ledger.add(notify.notify_jobs(store.blobs, keys, ledger))
    while notify.Notifier(store.blobs, ledger, receiver, "w").run_one():
        pass
    assert (waits[:3], waits[-1], round(sum(waits) / 3_600)) == ([0.25, 0.5, 1], 300, 24)
    (letter,) = ledger.dead_letters(keys.run)
    assert ("status 503" if configured else "No worker has DUMPLINE_WEBHOOK") in letter.cause


def test_a_receiver_that_trickles_its_answer_is_hung_up_on(monkeypatch):
    monkeypatch.setattr(webhook, "TIMEOUT_SECONDS", 0.5)

    def trickle():
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            for _ in range(600):
                connection.send(b"H")
                sent.append(1)
                time.sleep(0.05)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        sent, thread = [], threading.Thread(target=trickle)
        thread.start()
        with pytest.raises(Unavailable, match="gave no answer"):
            webhook.Webhook(f"http://127.0.0.1:{listener.getsockname()[1]}/").post("key", b"{}")
        thread.join()
    assert len(sent) < 600


def test_https_needs_a_certificate_that_is_trusted(hook, tmp_path, monkeypatch):
    certificate, key = make_certificate(tmp_path / "certs")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    hook.socket = context.wrap_socket(hook.socket, server_side=True)
    receiver = webhook.Webhook(f"https://127.0.0.1:{hook.server_port}/")
    with pytest.raises(Unavailable, match="SSLCertVerificationError"):
        receiver.post("key", b"{}")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    receiver.post("key", b"{}")
    assert hook.heard == [("key", {})]


def test_a_login_in_the_url_is_sent(hook, tmp_path, monkeypatch):
    monkeypatch.setenv("DUMPLINE_WEBHOOK", f"http://me:p%40ss@127.0.0.1:{hook.server_port}/")
    dumpline.analyze(EXAMPLE, store=tmp_path)
    assert hook.login == "Basic bWU6cEBzcw=="


def test_a_refused_fault_keeps_no_other_from_being_sent(hook, tmp_path):
    hook.statuses = [413]
    file = write_watchpoints(tmp_path / "watch.json", [{"condition": "tensor_overflow"}])
    dumpline.analyze(EXAMPLE, store=tmp_path / "store", watchpoints=file)
    assert len({key for key, _ in hook.heard[:2]}) == 2


@pytest.mark.parametrize("url", ["127.0.0.1/abc", "http://[::1/abc", "http://127.0.0.1:port/abc"])
def test_a_webhook_that_is_no_url_is_refused(tmp_path, monkeypatch, url):
    monkeypatch.setenv("DUMPLINE_WEBHOOK", url)
    with pytest.raises(dumpline.BadArgument, match="DUMPLINE_WEBHOOK"):
        dumpline.analyze(EXAMPLE, store=tmp_path)


def test_a_fault_that_a_restart_has_abandoned_is_told_once(hook, tmp_path):
    job = Recorded(tmp_path / "dump")
    job.run(range(4), bad=(1, 3))
    for store, steps in (("before", range(2, 4)), ("before", range(3, 5)), ("after", range(4, 6))):
        dumpline.analyze(job.path, store=tmp_path / store, concurrency=1)
        job.run(steps)
    assert [(body["finding"]["severity"], body["finding"]["step"]) for _, body in hook.heard] == [
        ("fault", 3),
        ("warning", 3),
    ]


def test_a_fault_that_is_turned_off_is_told_only_once_it_is_on_again(hook, tmp_path):
    file, options = tmp_path / "ignore.yaml", {"store": tmp_path / "store", "concurrency": 1}
    file.write_text("ignore: {kind: non_finite}")
    dumpline.analyze(EXAMPLE, watchpoints=file, **options)
    assert hook.heard == []
    file.write_text("ignore: []")
    dumpline.check("sensors", file, **options)
    assert [body["finding"]["node"] for _, body in hook.heard] == [CULPRIT]
