"""Telling a webhook of faults."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import dumpline
from tests.cluster import Cluster, wait_for
from tests.shell import CULPRIT, EXAMPLE
from tests.watchpoints.job import write_watchpoints


@pytest.fixture
def hook(monkeypatch):
    """Answers with each of `statuses`, then with 200, but not before `ready` is set."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.heard.append((self.headers["Idempotency-Key"], body))
            server.login = self.headers["Authorization"]
            server.ready.wait(60)
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.statuses, server.ready = [], [], threading.Event()
        server.ready.set()
        monkeypatch.setenv("DUMPLINE_WEBHOOK", f"http://127.0.0.1:{server.server_port}/secret")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.ready.set()
        server.shutdown()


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


def test_a_webhook_that_hangs_holds_up_no_worker(hook, redis_url, tmp_path):
    hook.ready.clear()
    with Cluster(tmp_path, broker=redis_url, store=str(tmp_path / "store")) as cluster:
        cluster.start_worker()
        for name in ("first", "second"):
            cluster.dumpline("analyze", EXAMPLE, "--run", name, status=1)
        wait_for(lambda: {body["run"] for _, body in hook.heard} == {"first", "second"}, "both runs")
        assert not list(tmp_path.glob("store/data/*/told/*"))
        hook.ready.set()
        wait_for(lambda: len(list(tmp_path.glob("store/data/*/told/*"))) == 2, "the marks")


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
