import subprocess
import sys

import pytest

from dumpline.blobs.redaction import redact
from dumpline.blobs.urls import open_blobs, open_source
from dumpline.errors import BadArgument


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("/data/me@lab/store", "/data/me@lab/store"),
        ("s3://bucket/me@lab/run#1", "s3://bucket/me@lab/run#1"),
        ("s3://KEY:se/cret@bucket/run", "s3://bucket/run"),
        ("redis//:secret@host/0", "...@host/0"),
        ("redis://host:6379/2", "redis://host:6379/2"),
        ("redis://me:secret@[::1]:6379/2", "redis://[::1]:6379/2"),
        ("redis://:s/e?c#r@et@host/2", "redis://host/2"),
        ("redis://host?password=se@cr&et&db=3", "redis://host?db=3"),
        ("rediss://:secret@host/0?ssl_password=secret&prefix=lab&ssl_keyfile=/k", "rediss://host/0?prefix=lab"),
    ],
)
def test_a_redacted_url_still_names_its_store(url, shown):
    assert redact(url) == shown
    assert redact(shown) == shown


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("gs://me:secret@bucket", "gs:// is not supported"),
        ("s3://", "write s3://bucket/prefix"),
        ("s3://key:secret@bucket/run", "AWS_"),
        ("redis:/:secret@127.0.0.1/0", "mistyped URL"),
        ("redis//:secret@127.0.0.1/0", "mistyped URL"),
        (":secret@127.0.0.1", "mistyped URL"),
        ("s3:/bucket/run", "mistyped URL"),
        ("redis://", "write redis://"),
        ("redis://me:secret/x@127.0.0.1/0", "percent-encoded"),
        ("redis://me:12#secret@127.0.0.1/0", "percent-encoded"),
        ("redis://me:12?secret@127.0.0.1/0", "options can only be"),
        ("redis://:secret@127.0.0.1/runs", "write redis://"),
        ("redis://:secret@127.0.0.1?socket_timeout=soon", "socket_timeout"),
        ("redis://:secret@127.0.0.1?socket_timeout=-1", "socket_timeout"),
        ("redis://:secret@127.0.0.1?prefix=a:b", "a prefix is made of"),
        ("redis://:secret@127.0.0.1?ssl_cert_reqs=none", "need rediss://"),
        ("rediss://:secret@127.0.0.1?ssl_cert_reqs=maybe", "required, optional or none"),
        ("rediss://:secret@127.0.0.1?ssl_ca_certs=/no/such/file", "ssl_ca_certs is not a file"),
    ],
)
def test_a_malformed_url_is_refused_on_opening_without_showing_its_password(url, advice):
    with pytest.raises(BadArgument, match=advice) as caught:
        open_blobs(url)
    assert "secret" not in str(caught.value)


def test_a_source_of_an_unknown_kind_is_refused():
    with pytest.raises(BadArgument, match="gs:// is not supported"):
        open_source("gs://bucket/dump")


def test_a_relative_store_follows_the_working_folder(tmp_path, monkeypatch):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        assert open_blobs("store").url == str(tmp_path / name / "store")


def test_a_folder_needs_neither_redis_nor_boto3():
    code = (
        "import sys; from dumpline.blobs import packs, redaction, rooted, urls;"
        "urls.open_blobs('store'); urls.open_source('.');"
        "assert not {'redis', 'boto3', 'botocore'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
