import logging
import os
import traceback

import pytest

from dumpline.blobs.redis import PIECE_BYTES
from dumpline.blobs.redis_client import connect, key_prefix, redis_failures, server_warnings
from dumpline.blobs.urls import open_blobs
from dumpline.errors import BadArgument, StoreError, Unavailable
from tests.servers import RedisServer

PIECE = b"x" * PIECE_BYTES


def test_the_keys_in_redis_are_the_documented_ones(redis_url, redis_server):
    blobs = open_blobs(redis_url)
    blobs.put("a/small", b"1")
    blobs.put("a/large", PIECE + b"2")
    raw = redis_server.client()
    assert sorted(raw.keys()) == [b"dumpline:object:a/large", b"dumpline:object:a/small", b"dumpline:objects"]
    assert raw.get("dumpline:object:a/small") == b"1"
    assert raw.zrange("dumpline:objects", 0, -1, withscores=True) == [(b"a/large", 0), (b"a/small", 0)]
    assert raw.ttl("dumpline:object:a/large") == -1
    blobs.delete(blobs.keys("a/"))
    assert raw.keys() == []


def test_stores_with_other_prefixes_or_databases_do_not_mix(redis_url, redis_server):
    urls = [redis_url, redis_server.url_of(1), redis_server.url_of(0, prefix="lab")]
    for number, url in enumerate(urls):
        open_blobs(url).put(f"a/{number}", b"")
    assert [list(open_blobs(url).keys("a/")) for url in urls] == [["a/0"], ["a/1"], ["a/2"]]
    assert [key_prefix(url) for url in urls] == ["dumpline:", "dumpline:", "lab:"]
    assert len({open_blobs(url).url for url in urls}) == 3


def test_a_listing_is_one_command_however_large_the_rest_of_the_store(redis_url, redis_server):
    blobs, raw = open_blobs(redis_url), redis_server.client()
    blobs.put("m/1", b"")
    raw.zadd("dumpline:objects", {f"{folder}/{number}": 0 for folder in "az" for number in range(3000)})
    raw.config_resetstat()
    assert list(blobs.keys("m/")) == ["m/1"]
    calls = {name: entry["calls"] for name, entry in raw.info("commandstats").items() if "config" not in name}
    assert calls == {"cmdstat_zrangebylex": 1}


def test_a_forked_child_makes_its_own_connection(redis_url):
    client = connect(redis_url)
    parents = client.client_id()
    if not (child := os.fork()):
        try:
            os._exit(client.client_id() == parents)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert client.client_id() == parents


def test_a_draft_expires_and_is_removed_when_its_upload_fails(redis_url, redis_server):
    raw = redis_server.client()

    def chunks():
        yield PIECE
        (draft,) = raw.keys()
        assert raw.ttl(draft) > 0
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        open_blobs(redis_url).put_stream("a", chunks())
    assert raw.keys() == []


@pytest.mark.parametrize("rest", [b"", b"end", PIECE], ids=["nothing", "little", "much"])
def test_an_upload_whose_start_was_lost_never_becomes_an_object(redis_url, redis_server, rest):
    def chunks():
        yield PIECE
        redis_server.client().flushall()
        yield rest

    with pytest.raises(Unavailable, match="lost part of a during its upload"):
        open_blobs(redis_url).put_stream("a", chunks())
    assert redis_server.client().keys() == []


def test_an_object_above_the_limit_of_redis_is_refused(tmp_path):
    with RedisServer(tmp_path, options=["--proto-max-bulk-len", "6mb"]) as server:
        with pytest.raises(StoreError, match=r"cannot hold an object above .* Use S3 or a folder"):
            open_blobs(server.url).put("a", PIECE * 2)
        assert server.client().keys() == []


def test_a_full_redis_refuses_writes_but_can_be_read_and_emptied(tmp_path):
    with RedisServer(tmp_path) as server:
        blobs, raw = open_blobs(server.url), server.client()
        blobs.put("a/kept", b"kept")
        raw.config_set("maxmemory", 1)
        for write in (
            lambda: blobs.put("a/new", b"value"),
            lambda: blobs.put("a/new", PIECE * 2),
            lambda: blobs.swap("a/kept", b"kept", b"value"),
        ):
            with pytest.raises(Unavailable, match=f"^The store {server.url} is full. Raise Redis's maxmemory"):
                write()
        assert list(blobs.keys("a/")) == ["a/kept"]
        assert (blobs.get("a/kept"), blobs.get_range("a/kept", 9, 1)) == (b"kept", b"")
        blobs.delete(["a/kept"])
        assert raw.keys() == []
        raw.config_set("maxmemory", 0)
        blobs.put("a/new", b"value")


def test_a_killed_redis_is_unavailable_until_it_is_back_with_its_objects(tmp_path):
    with RedisServer(tmp_path, aof=True, options=["--appendfsync", "always"]) as server:
        blobs = open_blobs(server.url)
        blobs.put("a/1", b"1")
        assert blobs.swap("a/2", None, b"2")
        server.kill()
        for call in (
            lambda: blobs.get("a/1"),
            lambda: blobs.get_range("a/1", 0, 1),
            lambda: blobs.put("a/1", b""),
            lambda: blobs.swap("a/1", b"1", b""),
            lambda: list(blobs.keys("a/")),
            lambda: blobs.delete(["a/1"]),
            blobs.warnings,
        ):
            with pytest.raises(Unavailable, match=f"^The store {server.url} cannot be reached: .*refused$"):
                call()
        server.start()
        assert {key: blobs.get(key) for key in blobs.keys("a/")} == {"a/1": b"1", "a/2": b"2"}


def test_a_restart_between_two_commands_goes_unnoticed(tmp_path):
    with RedisServer(tmp_path, aof=True, options=["--appendfsync", "always"]) as server:
        client = connect(server.url)
        client.incr("count")
        server.restart()
        assert client.incr("count") == 2


def test_a_frozen_redis_is_unavailable_and_its_late_reply_is_not_mistaken(tmp_path):
    with RedisServer(tmp_path) as server:
        blobs = open_blobs(server.url_of(0, socket_timeout=1))
        blobs.put("a", b"a")
        blobs.put("b", b"b")
        with server.frozen(), pytest.raises(Unavailable, match="did not answer in time"):
            blobs.get("a")
        assert blobs.get("b") == b"b"


def test_a_redis_that_takes_no_writes_for_now_is_unavailable(tmp_path):
    with RedisServer(tmp_path, options=["--min-replicas-to-write", "1"]) as server:
        with pytest.raises(Unavailable, match="cannot be used now: NOREPLICAS") as caught:
            open_blobs(server.url).put("a", b"the value")
        assert "the value" not in str(caught.value)


def test_a_password_is_needed_and_never_shown(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with RedisServer(tmp_path, password="hunter2/@ é#") as server:
        blobs = open_blobs(server.url)
        blobs.put("a", b"1")
        assert blobs.url == f"redis://127.0.0.1:{server.port}/0"
        for url in (blobs.url, server.url.replace("%23", ""), f"{blobs.url}?username=nobody&password=hunter2"):
            with pytest.raises(BadArgument, match=f"^The store {blobs.url} refused the user or password") as caught:
                open_blobs(url).get("a")
            assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0))
    assert "hunter2" not in caplog.text


def test_a_user_with_the_documented_rights_can_use_only_its_own_prefix(tmp_path):
    rights = "on >secret ~dumpline:* +@read +@write +@transaction +@scripting +@connection -@dangerous +info"
    with RedisServer(tmp_path, password="admin", aof=True) as server:
        server.client().execute_command("ACL", "SETUSER", "lab", *rights.split())
        url = f"redis://lab:secret@127.0.0.1:{server.port}/1"
        blobs = open_blobs(url)
        blobs.put("a/1", PIECE + b"1")
        assert blobs.swap("a/2", None, b"2")
        assert blobs.get_range("a/1", PIECE_BYTES, 5) == b"1"
        blobs.delete(blobs.keys("a/"))
        assert blobs.warnings() == []
        with pytest.raises(BadArgument, match=r"does not let this user do that: [Nn]o permissions"):
            open_blobs(f"{url}?prefix=other").get("a")


def test_a_database_that_the_server_lacks_is_a_bad_argument(redis_server):
    with pytest.raises(BadArgument, match="names a database that the server does not have"):
        open_blobs(redis_server.url_of(99)).get("a")


def test_tls_works_only_with_a_trusted_certificate(tmp_path):
    with RedisServer(tmp_path, tls=True, password="secret") as server:
        open_blobs(server.url).put("a", b"1")
        bare = server.url.partition("?")[0]
        assert open_blobs(f"{bare}?ssl_cert_reqs=CERT_NONE").get("a") == b"1"
        with pytest.raises(BadArgument, match=r"TLS certificate that was refused: self.signed.*ssl_ca_certs"):
            open_blobs(bare).get("a")
        with pytest.raises(BadArgument, match=r"TLS certificate that was refused: Hostname mismatch"):
            open_blobs(server.url.replace("127.0.0.1", "127.1")).get("a")  # the same address by another name
        with pytest.raises(Unavailable, match="cannot be reached"):
            open_blobs(bare.replace("rediss:", "redis:")).get("a")


def test_a_client_certificate_is_presented(tmp_path):
    with RedisServer(tmp_path, tls=True, options=["--tls-auth-clients", "yes"]) as server:
        open_blobs(server.url_of(0, ssl_certfile=server.certificate, ssl_keyfile=server.key)).put("a", b"1")
        with pytest.raises((BadArgument, Unavailable)):  # the server's alert races with its closing the connection
            open_blobs(server.url).get("a")


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"aof": True, "maxmemory": "64mb"}, []),
        ({"aof": True, "policy": "allkeys-lru"}, []),
        ({}, ["Set appendonly yes"]),
        ({"maxmemory": "64mb", "policy": "allkeys-lru"}, ["Set maxmemory-policy noeviction", "Set appendonly yes"]),
    ],
)
def test_a_redis_that_evicts_or_does_not_persist_draws_a_warning_without_config(tmp_path, settings, advice):
    with RedisServer(tmp_path, **settings, options=["--rename-command", "CONFIG", ""]) as server:
        assert [line.rpartition(". ")[2] for line in open_blobs(server.url).warnings()] == advice


def test_a_redis_that_refuses_info_is_said_to_be_unchecked(tmp_path):
    with RedisServer(tmp_path, options=["--rename-command", "INFO", ""]) as server:
        (warning,) = server_warnings(connect(server.url))
    assert "cannot be checked" in warning


def test_an_unforeseen_error_names_the_role_and_the_server(redis_url):
    client = connect(redis_url)
    client.set("a", "text")
    with pytest.raises(StoreError, match=f"^The broker {redis_url} .*WRONGTYPE"), redis_failures(redis_url, "broker"):
        client.lpop("a")
