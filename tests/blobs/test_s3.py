import json
import logging
import os
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import pytest

from dumpline.blobs import s3_client
from dumpline.blobs.s3 import PART_BYTES
from dumpline.blobs.urls import open_blobs, open_source
from dumpline.errors import BadArgument, MissingObject, StoreError, Unavailable
from tests.servers import ACCESS_KEY, SECRET_KEY, S3Server

pytestmark = pytest.mark.usefixtures("no_pauses")


@pytest.fixture
def replies(monkeypatch):
    """Scripts a server, for failures that MinIO cannot be made to show: (status, error code or body[, length])."""
    script = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body, *length = script.pop(0)
            if isinstance(body, str):
                body = f"<Error><Code>{body}</Code><Message>As\nscripted.</Message></Error>".encode()
            self.send_response_only(status)
            self.send_header("Content-Length", str(length[0] if length else len(body)))
            self.send_header("ETag", '"1"')
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = do_POST = answer

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield script
        server.shutdown()
    assert script == []


def limit_rights(server, monkeypatch, rights):
    """Switches to temporary keys that may take only these actions on these resources."""
    statements = [
        {"Effect": "Allow", "Action": acts, "Resource": [f"arn:aws:s3:::{on}"]} for on, acts in rights.items()
    ]
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
    role = {"RoleArn": "arn:minio:iam:::role/test", "RoleSessionName": "test"}
    keys = server.client("sts").assume_role(**role, Policy=policy)["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])


def test_objects_lie_below_the_prefix_under_their_own_keys(s3_url, s3_server):
    prefix = s3_url.rpartition("/")[2]
    blobs = open_blobs(f"{s3_url}//")
    blobs.put("a/b", b"1")
    s3_server.client().put_object(Bucket=s3_server.bucket, Key=f"{prefix}/a/folder/", Body=b"")
    assert blobs.url == s3_url
    assert list(blobs.keys("a/")) == ["a/b"]
    assert open_blobs(s3_server.url).get(f"{prefix}/a/b") == b"1"
    assert s3_server.client().get_object(Bucket=s3_server.bucket, Key=f"{prefix}/a/b")["Body"].read() == b"1"


def test_a_failed_multipart_upload_is_aborted(s3_url, s3_server):
    def open_uploads():
        key = s3_url.rpartition("/")[2] + "/a"
        return s3_server.client().list_multipart_uploads(Bucket=s3_server.bucket, Prefix=key).get("Uploads", [])

    def chunks():
        yield bytes(PART_BYTES)
        assert len(open_uploads()) == 1
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        open_blobs(s3_url).put_stream("a", chunks())
    assert open_uploads() == []


def test_a_forked_child_makes_its_own_client(s3_url):
    parents = s3_client.client()
    if not (child := os.fork()):
        try:
            os._exit(s3_client.client() is parents)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert s3_client.client() is parents


def test_the_documented_permissions_are_enough(s3_url, s3_server, monkeypatch):
    on_objects = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
    limit_rights(s3_server, monkeypatch, {s3_server.bucket: ["s3:ListBucket"], f"{s3_url[5:]}/*": on_objects})
    blobs = open_blobs(s3_url)
    blobs.put("a/1", bytes(PART_BYTES + 1))
    assert blobs.swap("a/2", None, b"1")
    assert blobs.swap("a/2", b"1", b"2")
    blobs.delete(blobs.keys("a/"))
    with pytest.raises(MissingObject):
        blobs.get("a/1")


def test_what_the_policy_denies_is_named(s3_url, s3_server, monkeypatch):
    blobs, source = open_blobs(s3_url), open_source(s3_url)
    blobs.put("a", b"1")
    limit_rights(s3_server, monkeypatch, {s3_server.bucket: ["s3:ListBucket"]})
    with pytest.raises(BadArgument, match=f"^The store {s3_url} does not let these credentials call PutObject"):
        blobs.put("a", b"2")
    with pytest.raises(BadArgument, match="call DeleteObjects"):
        blobs.delete(["a"])
    with pytest.raises(PermissionError):
        source.read(f"{s3_url}/a", 1)


def test_a_missing_bucket_is_not_taken_for_a_missing_object(s3_url):
    blobs = open_blobs("s3://no-such-bucket/run")
    for call in (
        lambda: blobs.get("a"),
        lambda: blobs.put("a", b""),
        lambda: blobs.swap("a", b"1", b"2"),
        lambda: list(blobs.keys("a/")),
        lambda: open_source(blobs.url).is_file(blobs.url),
    ):
        with pytest.raises(BadArgument, match="s3://no-such-bucket/run is in a bucket that does not exist"):
            call()


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("AWS_ACCESS_KEY_ID", "hunter2", "refused the credentials"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2", "refused the credentials"),
        ("AWS_SESSION_TOKEN", "hunter2", "refused the credentials"),
        ("AWS_SESSION_TOKEN", "hunter2\n", "hold a line break"),
        ("AWS_PROFILE", "nobody", r"profile \(nobody\) could not be found"),
        ("AWS_ENDPOINT_URL", "me:hunter2@127.0.0.1", "AWS_ENDPOINT_URL"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:port", "AWS_ENDPOINT_URL"),
        ("DUMPLINE_S3_TIMEOUT", "soon", "DUMPLINE_S3_TIMEOUT must be a whole number"),
    ],
)
def test_a_wrong_setting_is_named_and_no_credential_is_shown(s3_url, monkeypatch, caplog, variable, value, cause):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv(variable, value)
    with pytest.raises(BadArgument, match=cause) as caught:
        open_blobs(s3_url).get("a")
    shown = caplog.text + "".join(traceback.format_exception(caught.value, limit=0))
    assert not [secret for secret in ("hunter2", ACCESS_KEY, SECRET_KEY) if secret in shown]


def test_missing_credentials_are_looked_for_again(s3_url, monkeypatch):
    monkeypatch.setenv("AWS_SDK_UA_APP_ID", "a-client-of-its-own")
    with monkeypatch.context() as patch:
        patch.setattr(boto3.session.Session, "get_credentials", lambda _: None)
        with pytest.raises(BadArgument, match=f"^The store {s3_url} needs credentials. Set AWS_ACCESS_KEY_ID"):
            open_blobs(s3_url).put("a", b"")
    open_blobs(s3_url).put("a", b"")


def test_tls_works_only_with_a_trusted_certificate(tmp_path, monkeypatch):
    with S3Server(tmp_path, tls=True) as server:
        blobs = open_blobs(server.use(monkeypatch))
        blobs.put("a", b"1")
        assert blobs.get("a") == b"1"
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "none.pem"))
        with pytest.raises(BadArgument, match="AWS_CA_BUNDLE is not a file"):
            blobs.get("a")
        monkeypatch.delenv("AWS_CA_BUNDLE")
        with pytest.raises(BadArgument, match=r"TLS certificate at .* was refused: self.signed.*AWS_CA_BUNDLE"):
            blobs.get("a")


def test_tls_to_a_plain_server_is_a_bad_argument(s3_url, s3_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint.replace("http:", "https:"))
    with pytest.raises(BadArgument, match="does not speak TLS"):
        open_blobs(s3_url).get("a")


def test_a_killed_or_frozen_server_is_unavailable_until_it_is_back(tmp_path, monkeypatch):
    with S3Server(tmp_path) as server:
        url = server.use(monkeypatch)
        blobs, source = open_blobs(url), open_source(url)
        blobs.put("a/1", b"1")

        def chunks():
            yield bytes(PART_BYTES)
            server.kill()
            yield b"end"

        for call in (
            lambda: blobs.put_stream("a/2", chunks()),
            lambda: blobs.get("a/1"),
            lambda: blobs.put("a/1", b""),
            lambda: blobs.swap("a/1", b"1", b""),
            lambda: list(blobs.keys("a/")),
            lambda: blobs.delete(["a/1"]),
            lambda: source.list(url),
            lambda: source.is_file(url),
            lambda: source.open(url),
        ):
            with pytest.raises(Unavailable, match=f"{url} cannot be reached at {server.endpoint}$"):
                call()
        server.start()
        with monkeypatch.context() as patch, server.frozen():
            patch.setenv("DUMPLINE_S3_TIMEOUT", "1")
            patch.setenv("AWS_MAX_ATTEMPTS", "1")
            with pytest.raises(Unavailable, match="did not answer in time"):
                source.read(f"{url}/a/1", 1)
        assert {key: blobs.get(key) for key in blobs.keys("a/")} == {"a/1": b"1"}


def test_a_busy_server_and_a_reply_that_breaks_off_are_tried_again(replies):
    replies += [(503, "SlowDown"), (200, b"wh", 5), (200, b"whole")]
    assert open_blobs("s3://bucket").get("a") == b"whole"


@pytest.mark.parametrize(
    ("script", "kind", "cause"),
    [
        ([(503, "SlowDown")] * 15, Unavailable, "cannot be used now: SlowDown: As scripted"),
        ([(200, b"wh", 5)] * 3, Unavailable, "broke the connection"),
        ([(507, "XMinioStorageFull")], Unavailable, "is full"),
        ([(501, "NotImplemented")], StoreError, "refused GetObject: NotImplemented"),
    ],
)
def test_attempts_are_bounded_and_end_in_one_line(replies, script, kind, cause):
    replies += script
    with pytest.raises(kind, match=f"^The store s3://bucket {cause}"):
        open_blobs("s3://bucket").get("a")
