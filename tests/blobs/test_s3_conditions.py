"""Compare-and-swap on S3 services that differ from AWS."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from dumpline.blobs.s3 import SWAP_ATTEMPTS
from dumpline.blobs.urls import open_blobs, open_source
from dumpline.errors import StoreError, Unavailable
from tests.s3_proxy import refusal
from tests.shell import CULPRIT, EXAMPLE, dumpline

pytestmark = pytest.mark.usefixtures("no_pauses")
FAILED = refusal(412, "PreconditionFailed")


def refuses_quotes(request):
    return FAILED if '"' in request.headers.get("if-match", "") else None


def needs_quotes(request):
    return FAILED if '"' not in request.headers.get("if-match", '"') else None


def stored_keys(s3_server, s3_url):
    listing = s3_server.client().list_objects_v2(Bucket=s3_server.bucket, Prefix=s3_url.rpartition("/")[2])
    return [entry["Key"].partition("/")[2] for entry in listing.get("Contents", [])]


@pytest.mark.parametrize("rule", [refuses_quotes, needs_quotes])
def test_racing_swaps_lose_no_update_whichever_way_etags_are_written(proxy, s3_url, s3_server, rule):
    proxy.rule, blobs = rule, open_blobs(s3_url)

    def count(_):
        return any(blobs.swap("n", old := blobs.get("n"), b"%d" % (int(old) + 1)) for _ in range(100))

    assert blobs.swap("n", None, b"0")
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(count, range(20)))
    assert blobs.get("n") == b"20"
    assert stored_keys(s3_server, s3_url) == ["n"]


def test_analyze_works_on_a_server_that_refuses_quotes(proxy, s3_url):
    proxy.rule = refuses_quotes
    assert CULPRIT in dumpline("analyze", EXAMPLE, "--store", s3_url, status=1).stdout


def test_a_large_file_is_read_from_a_server_that_refuses_quotes_until_it_is_replaced(proxy, s3_url):
    proxy.rule, blobs, data = refuses_quotes, open_blobs(s3_url), bytes(range(256)) * 20_000
    blobs.put("x", data)
    assert open_source(s3_url).open(f"{s3_url}/x").read() == data
    stream = open_source(s3_url).open(f"{s3_url}/x")
    blobs.put("x", data[::-1])
    with pytest.raises(OSError, match="Replaced while it was being read"):
        stream.read()


@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
@pytest.mark.parametrize("fault", ["ignores", "does not support"])
def test_a_server_with_no_conditional_put_is_refused_and_can_still_be_read(proxy, s3_url, s3_server, header, fault):
    def rule(request):
        if fault == "ignores":
            return proxy.forward(request, without={header.lower()})
        return refusal(501, "NotImplemented") if header.lower() in request.headers else None

    proxy.rule, blobs = rule, open_blobs(s3_url)
    blobs.put("a", b"1")
    for call in (blobs.warnings, lambda: blobs.swap("a", b"1", b"2"), lambda: blobs.swap("b", None, b"2")):
        with pytest.raises(StoreError, match=f"^The store {s3_url} {fault} {header} on a PUT. .* Use a folder"):
            call()
    assert open_source(s3_url).read(f"{s3_url}/a", 9) == b"1"
    assert stored_keys(s3_server, s3_url) == ["a"]


def test_a_server_that_ignores_only_the_form_that_it_lets_pass_is_refused(proxy, s3_url):
    proxy.rule = lambda request: refuses_quotes(request) or proxy.forward(request, without={"if-match"})
    with pytest.raises(StoreError, match="ignores If-Match"):
        open_blobs(s3_url).warnings()


def test_analyze_stores_nothing_on_a_server_that_refuses_every_etag(proxy, s3_url, s3_server):
    proxy.rule = lambda request: FAILED if "if-match" in request.headers else None
    assert "with or without quotes" in dumpline("analyze", EXAMPLE, "--store", s3_url, status=2).stderr
    assert stored_keys(s3_server, s3_url) == []


@pytest.mark.parametrize(("key", "old"), [("a", b"1"), ("new", None)])
@pytest.mark.parametrize(
    ("reply", "kind", "cause"),
    [
        (FAILED, StoreError, "though the object had not changed"),
        (refusal(409, "ConditionalRequestConflict"), Unavailable, "did not confirm"),
    ],
)
def test_a_swap_that_is_refused_for_no_reason_ends_in_an_error(proxy, s3_url, key, old, reply, kind, cause):
    blobs, puts = open_blobs(s3_url), []
    assert blobs.swap("a", None, b"1")
    proxy.rule = lambda request: puts.append(request) or reply if request.method == "PUT" else None
    with pytest.raises(kind, match=cause):
        blobs.swap(key, old, b"2")
    assert len(puts) == SWAP_ATTEMPTS


@pytest.mark.parametrize(
    ("reply", "runs", "rival", "won"),
    [
        (refusal(409, "ConditionalRequestConflict"), False, None, True),
        (refusal(500, "InternalError"), True, None, True),
        (refusal(503, "SlowDown"), False, b"other", False),
        (refusal(503, "SlowDown"), False, b"2", False),
        (refusal(500, "InternalError"), True, b"other", None),
    ],
    ids=["conflict", "reply lost", "overtaken", "overtaken by the same bytes", "reply lost and overwritten"],
)
def test_a_swap_that_is_sent_again_says_only_what_it_knows(proxy, s3_url, s3_server, reply, runs, rival, won):
    blobs = open_blobs(s3_url)
    assert blobs.swap("a", None, b"1")

    def fail_once(request):
        if request.method != "PUT":
            return None
        proxy.rule = lambda request: None
        if runs:
            proxy.forward(request)
        if rival:
            s3_server.client().put_object(Bucket=s3_server.bucket, Key=f"{s3_url.rpartition('/')[2]}/a", Body=rival)
        return reply

    proxy.rule = fail_once
    if won is None:
        with pytest.raises(Unavailable, match="did not confirm whether a was replaced"):
            blobs.swap("a", b"1", b"2")
    else:
        assert blobs.swap("a", b"1", b"2") is won
    assert blobs.get("a") == (rival or b"2")
