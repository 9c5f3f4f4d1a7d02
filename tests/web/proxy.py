"""A reverse proxy on loopback, which offers one server below a path prefix and streams its answers."""

import contextlib
import threading
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/tools/dumpline"
_HOP_BY_HOP = {"connection", "transfer-encoding", "host"}


@contextlib.contextmanager
def proxied(port, *, strips):
    """Yields its URL, and the paths outside the prefix that were asked for.

    One that `strips` the prefix also names the server in Host, as nginx does by default.
    """
    strays = []

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            if not f"{self.path}/".startswith(f"{PREFIX}/"):
                strays.append(self.path)
                return self.send_error(404)
            headers = {name: value for name, value in self.headers.items() if name.lower() not in _HOP_BY_HOP}
            headers["X-Forwarded-Host" if strips else "Host"] = self.headers["Host"]
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream = HTTPConnection("127.0.0.1", port)
            with contextlib.closing(upstream), contextlib.suppress(OSError, HTTPException):  # either end may hang up
                upstream.request(self.command, self.path.removeprefix(PREFIX * strips), body or None, headers)
                self.relay(upstream.getresponse())
            return None

        def relay(self, answer):
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name.lower() not in _HOP_BY_HOP:
                    self.send_header(name, value)
            self.end_headers()
            while piece := answer.read1():
                self.wfile.write(piece)

        do_GET = do_POST = do_DELETE = forward

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{PREFIX}", strays
        finally:
            server.shutdown()
