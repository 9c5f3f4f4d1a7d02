"""A proxy in front of MinIO that behaves as other S3 services are reported to."""

import http.client
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.servers import ACCESS_KEY, SECRET_KEY


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    """By their names in lower case."""
    body: bytes


def refusal(status, code):
    return status, [], f"<Error><Code>{code}</Code><Message>By the proxy.</Message></Error>".encode()


class S3Proxy(ThreadingHTTPServer):
    """`rule(request)` gives the reply, or None to pass the request on. It also serves as an `http_proxy`."""

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.minio_port, self.endpoint = server.port, f"http://127.0.0.1:{self.server_port}"
        self.rule = lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def forward(self, request, without=()):
        """MinIO checks the client's own signature, unless a header is dropped."""
        headers = {name: value for name, value in request.headers.items() if name != "expect"}
        if headers.keys() & without:
            kept = {name: value for name, value in headers.items() if name not in (*without, "authorization")}
            signed = AWSRequest(request.method, f"http://{headers['host']}{request.path}", kept, request.body)
            S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", "us-east-1").add_auth(signed)
            headers = dict(signed.headers)
        connection = http.client.HTTPConnection("127.0.0.1", self.minio_port, timeout=60)
        try:
            connection.request(request.method, request.path, request.body, headers)
            reply = connection.getresponse()
            return reply.status, reply.getheaders(), reply.read()
        finally:
            connection.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        path = urlsplit(self.path)._replace(scheme="", netloc="").geturl()
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, path, headers, self.rfile.read(int(headers.get("content-length", 0))))
        status, fields, body = self.server.rule(request) or self.server.forward(request)
        self.send_response_only(status)
        for name, value in fields:
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = do_DELETE = answer
