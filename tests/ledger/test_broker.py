"""What only the Redis ledger does, and the broker around it."""

import subprocess
import sys
import time

import pytest

from dumpline.blobs.redis import RedisBlobs
from dumpline.errors import BadArgument, Unavailable
from dumpline.ledger.contract import Progress
from dumpline.ledger.roster import Worker
from dumpline.model.jobs import Job
from dumpline.submit.broker import MAX_WAKE_UPS, Broker
from tests.servers import RedisServer

LONG = 600
QUEUE = "dumpline:wake-ups"
WORKER = Worker("host:1", 2, "s3://bucket", ["/data"], "1.0")


def steps(start, stop, after=()):
    return [Job("a", "measure", "d", step=number, after=after) for number in range(start, stop)]


def test_wake_ups_match_the_ready_jobs_and_never_pile_up(redis_url, redis_server):
    broker, client, graph = Broker(redis_url), redis_server.client(), Job("a", "index", "g")
    broker.enqueue([graph, *steps(0, 5, (graph.id,)), *steps(5, 7)])
    broker.wake()
    assert client.llen(QUEUE) == 3
    broker.enqueue(steps(7, 2_500))
    assert len(set(client.lrange(QUEUE, 0, -1))) == MAX_WAKE_UPS
    assert broker.ledger.progress() == {"a": Progress(waiting=2_501)}


def test_waking_covers_a_job_whose_lease_has_ended(redis_url, redis_server):
    broker, client = Broker(redis_url), redis_server.client()
    broker.ledger.add(steps(0, 2))
    broker.ledger.claim("w", LONG)
    broker.ledger.claim("w", 0)
    broker.wake(taking=1)
    assert client.llen(QUEUE) == 0
    broker.wake()
    assert client.llen(QUEUE) == 1


def test_a_worker_is_listed_until_it_leaves_or_lapses(redis_url):
    broker, other = Broker(redis_url), Worker("host:0", 1, "/store")
    broker.roster.renew(WORKER, LONG)
    broker.roster.renew(other, LONG)
    assert broker.workers() == [other, WORKER]
    broker.roster.leave(other)
    assert broker.workers() == [WORKER]
    broker.roster.renew(WORKER, 0.001)
    time.sleep(0.01)
    assert broker.workers() == []


def test_prefixes_and_a_store_share_a_database_without_meeting(redis_url, redis_server):
    mine, theirs, blobs = Broker(f"{redis_url}?prefix=mine"), Broker(redis_url), RedisBlobs(f"{redis_url}?prefix=mine")
    blobs.put("ledger/runs", b"kept")
    mine.enqueue(steps(0, 2))
    mine.roster.renew(WORKER, LONG)
    assert (theirs.ledger.claim("w", LONG), theirs.workers()) == (None, [])
    mine.ledger.forget("a")
    assert (list(blobs.keys("ledger/")), blobs.get("ledger/runs")) == (["ledger/runs"], b"kept")
    assert all(key.startswith(b"mine:") for key in redis_server.client().scan_iter())


def test_forgetting_a_run_leaves_no_key_of_its_own(redis_url, redis_server):
    ledger, graph = Broker(redis_url).ledger, Job("a", "index", "g")
    ledger.add([graph, *steps(0, 3), *steps(3, 5, (graph.id,))])
    ledger.claim("w", LONG)
    ledger.release(ledger.claim("w", LONG), "later", LONG, counts=True)
    ledger.bury(ledger.claim("w", LONG), "bad", [Job("a", "diagnose")])
    ledger.forget("a")
    assert sorted(redis_server.client().keys()) == [b"dumpline:ledger:clocks", b"dumpline:ledger:totals"]


def test_totals_count_each_attempt_by_how_it_ended(redis_url):
    ledger = Broker(redis_url).ledger
    ledger.add(steps(0, 2))
    ledger.claim("w", 0)
    for counts in (True, False, False):
        ledger.release(ledger.claim("w", LONG), "", 0, counts=counts)
    ledger.bury(ledger.claim("w", LONG), "bad", [])
    assert ledger.lags().keys() == {"a"}
    ledger.finish(ledger.claim("w", LONG), [])
    attempts, seconds = ledger.totals()
    expected = {"lost": 1, "failed": 1, "postponed": 2, "buried": 1, "done": 1}
    assert attempts == {("measure", outcome): number for outcome, number in expected.items()}
    assert (seconds.keys(), ledger.lags()) == ({"measure"}, {})


def test_commands_per_job_do_not_grow_with_the_run(redis_url, redis_server):
    broker, client = Broker(redis_url), redis_server.client()

    def commands_for_twenty(backlog):
        client.flushall()
        broker.enqueue(steps(0, backlog))
        before = client.info("stats")["total_commands_processed"]
        for number in range(20):
            broker.enqueue(steps(backlog + number, backlog + number + 1))
            claim = broker.ledger.claim("w", LONG)
            broker.ledger.heartbeat(claim, LONG)
            broker.ledger.finish(claim, steps(-number - 1, -number))
        return client.info("stats")["total_commands_processed"] - before

    assert commands_for_twenty(100) == commands_for_twenty(10_000)


def test_a_full_redis_refuses_new_jobs_and_lets_workers_drain_the_rest(tmp_path):
    with RedisServer(tmp_path) as server:
        broker, client, graph = Broker(server.url), server.client(), Job("a", "index", "g")
        ledger = broker.ledger
        ledger.add([graph, *steps(0, 3, (graph.id,))])
        client.script_flush()
        client.config_set("maxmemory", 1)
        with pytest.raises(Unavailable, match=r"The broker redis://127\.0\.0\.1:\d+/0 is full"):
            broker.enqueue(steps(3, 9))
        assert ledger.progress() == {"a": Progress(waiting=4)}

        broker.wake()
        broker.roster.renew(WORKER, LONG)
        assert (client.llen(QUEUE), broker.workers()) == (1, [WORKER])
        ledger.claim("w", 0)
        ledger.claim("dead", LONG)
        ledger.expire("dead")
        ledger.release(ledger.claim("w", LONG), "again", 0, counts=True)
        claim = ledger.claim("w", LONG)
        assert (claim.attempt, ledger.heartbeat(claim, LONG)) == (4, True)
        ledger.bury(claim, "bad", [Job("a", "diagnose")])
        while claim := ledger.claim("w", LONG):
            ledger.finish(claim, [])
        assert (ledger.progress(), len(ledger.dead_letters("a"))) == ({"a": Progress(done=4, dead=1)}, 1)
        ledger.forget("a")
        assert ledger.progress() == {}


def test_a_stopped_or_frozen_redis_is_unavailable_and_keeps_its_jobs(tmp_path):
    with RedisServer(tmp_path, aof=True, password="s3cr/t", options=["--appendfsync", "always"]) as server:
        broker = Broker(server.url_of(0, socket_timeout=2))
        broker.enqueue(steps(0, 2))
        claim = broker.ledger.claim("w", LONG)
        with server.frozen(), pytest.raises(Unavailable, match="did not answer in time"):
            broker.enqueue(steps(0, 2))
        server.kill()
        with pytest.raises(Unavailable, match="cannot be reached") as caught:
            broker.enqueue(steps(2, 4))
        assert "s3cr" not in str(caught.value) + broker.url
        server.start()
        broker.ledger.finish(claim, [])
        assert broker.ledger.progress() == {"a": Progress(waiting=1, done=1)}


def test_a_redis_that_could_lose_jobs_draws_warnings(tmp_path, redis_url):
    assert Broker(redis_url).warnings() == []
    with RedisServer(tmp_path, maxmemory="64mb", policy="allkeys-lru") as server:
        evicts, forgets = Broker(server.url).warnings()
    assert "noeviction" in evicts
    assert "appendonly" in forgets


def test_a_broker_is_a_redis():
    with pytest.raises(BadArgument, match="write redis://"):
        Broker("amqp://127.0.0.1")


def test_enqueueing_imports_nothing_that_a_training_job_may_pin(redis_url):
    script = (
        "import sys; from dumpline.submit.broker import Broker, Job;"
        f"Broker({redis_url!r}).enqueue([Job('a', 'diagnose')]);"
        "print([name for name in ('pyarrow', 'google.protobuf', 'celery') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_fault_s_job_goes_first_and_compaction_last(redis_url):
    ledger = Broker(redis_url).ledger
    compact, urgent = Job("a", "compact", "rows"), Job("a", "measure", "d", step=9, urgent=True)
    ledger.add([compact, *steps(0, 2), urgent])
    assert [ledger.claim("w", LONG).job for _ in range(4)] == [urgent, *steps(0, 2), compact]


def test_runs_that_have_ended_cost_a_sweep_nothing(redis_url, redis_server):
    ledger, client = Broker(redis_url).ledger, redis_server.client()
    for number in range(50):
        ledger.add([Job(f"old-{number}", "commit")])
        ledger.finish(ledger.claim("w", LONG), [])
    ledger.add(steps(0, 1))
    before = client.info("stats")["total_commands_processed"]
    assert list(ledger.lags()) == ["a"]
    assert client.info("stats")["total_commands_processed"] - before < 10
