"""An S3 server that asks its clients to slow down."""

import itertools
import random

import pytest

import dumpline
from dumpline.blobs import s3_retries
from dumpline.blobs.s3 import PART_BYTES
from dumpline.blobs.urls import open_blobs, open_source
from dumpline.errors import Unavailable
from tests.s3_proxy import refusal
from tests.shell import CULPRIT, EXAMPLE

pytestmark = pytest.mark.usefixtures("no_pauses")
SLOW_DOWN = refusal(503, "SlowDown")


def test_every_kind_of_request_outlasts_many_refusals(proxy, s3_url):
    numbers, blobs, data = itertools.count(1), open_blobs(s3_url), random.Random(0).randbytes(PART_BYTES + 9)
    proxy.rule = lambda request: SLOW_DOWN if next(numbers) % 7 else None
    blobs.put_stream("a/large", iter([data[:5], data[5:]]))
    assert blobs.swap("a/small", None, b"1") and blobs.swap("a/small", b"1", b"2")
    assert open_source(s3_url).open(f"{s3_url}/a/large").read() == data
    assert blobs.get_range("a/large", PART_BYTES, 99) == data[-9:]
    blobs.delete(["a/large"])
    assert {key: blobs.get(key) for key in blobs.keys("a/")} == {"a/small": b"2"}


def test_push_and_analyze_get_through_when_a_quarter_of_the_answers_are_refusals(proxy, s3_url, redis_url):
    dice = random.Random(0)
    proxy.rule = lambda request: SLOW_DOWN if dice.random() < 0.25 else None
    assert dumpline.push(EXAMPLE, run="pushed", store=s3_url, broker=redis_url, upload=True).steps == 4
    run = dumpline.analyze(EXAMPLE, store=s3_url, upload=True, concurrency=1)
    assert run.verdict.findings[0].node == CULPRIT
    assert dumpline.verify(run.name, store=s3_url).problems == []


@pytest.mark.parametrize(("setting", "attempts"), [("", s3_retries.BUSY_ATTEMPTS), ("2", 2), ("20", 20)])
def test_a_server_that_only_refuses_is_unavailable(proxy, s3_url, monkeypatch, setting, attempts):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", setting)
    requests = []
    proxy.rule = lambda request: requests.append(request) or SLOW_DOWN
    with pytest.raises(Unavailable, match="cannot be used now: SlowDown"):
        open_blobs(s3_url).put("a", b"1")
    assert len(requests) == attempts


def test_refusals_that_are_slow_to_come_get_few_attempts(proxy, s3_url, monkeypatch):
    monkeypatch.setattr(s3_retries, "BUSY_SECONDS", 0)
    requests = []
    proxy.rule = lambda request: requests.append(request) or (504, [], b"")
    with pytest.raises(Unavailable, match="cannot be used now: 504"):
        open_blobs(s3_url).get("a")
    assert len(requests) == s3_retries.BROKEN_ATTEMPTS


def test_keys_that_a_bulk_delete_refused_are_deleted_again(proxy, s3_url):
    blobs = open_blobs(s3_url)
    blobs.put("a/1", b"1")
    key = f"{s3_url.rpartition('/')[2]}/a/1"
    refused = 200, [], f"<DeleteResult><Error><Key>{key}</Key><Code>SlowDown</Code></Error></DeleteResult>".encode()
    proxy.rule = lambda request: refused
    with pytest.raises(Unavailable, match="SlowDown"):
        blobs.delete(["a/1"])
    replies = iter([refused] * 3)
    proxy.rule = lambda request: next(replies, None)
    blobs.delete(["a/1"])
    assert list(blobs.keys("a/")) == []
