"""A receiver for the webhook."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def hook(monkeypatch):
    """Answers with each of `statuses`, then with `status`, but not before `ready` is set."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.heard.append((self.headers["Idempotency-Key"], body))
            server.login = self.headers["Authorization"]
            server.ready.wait(60)
            self.send_response(server.statuses.pop(0) if server.statuses else server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.statuses, server.ready = [], [], threading.Event()
        server.status = 200
        server.ready.set()
        monkeypatch.setenv("DUMPLINE_WEBHOOK", f"http://127.0.0.1:{server.server_port}/secret")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.ready.set()
        server.shutdown()
