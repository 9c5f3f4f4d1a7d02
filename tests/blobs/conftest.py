import pytest

from tests.s3_proxy import S3Proxy


@pytest.fixture
def proxy(s3_server, s3_url, monkeypatch):
    """Every request to `s3_url` goes through it."""
    with S3Proxy(s3_server) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        yield proxy


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("dumpline.blobs.s3_retries.LONGEST_PAUSE_SECONDS", 0)
