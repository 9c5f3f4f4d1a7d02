"""Sweeps one at a time, with a real Redis and no pause between them."""

import collections
import contextlib
import functools
import threading

import pytest

import dumpline
from dumpline.api.cluster import retry
from dumpline.api.stores import open_store
from dumpline.blobs.urls import open_source
from dumpline.engine import marks, recovery, remote
from dumpline.engine.pool import LocalPool
from dumpline.engine.remote import Workers
from dumpline.engine.runner import Runner
from dumpline.formats.discovery import find_dump
from dumpline.ledger import sweeps
from dumpline.ledger.roster import Worker
from dumpline.model.jobs import Job
from dumpline.results.layout import Keys
from dumpline.stages.context import Context
from dumpline.submit.broker import Broker
from dumpline.submit.producer import Producer
from tests.servers import RedisServer
from tests.workers.rig import write_dump


class Bench:
    """One worker's view of a broker and a store."""

    def __init__(self, url, store, dump):
        self.url, self.dump, self.store, self.broker = url, dump, open_store(store), Broker(url)
        self.context = Context(self.store, [str(dump)])

    def send(self, name="job", enqueue=None):
        source, path = open_source(str(self.dump)), str(self.dump)
        found, entry = find_dump(source, path), self.store.join(name, path, shared=True)
        producer = Producer(self.store.blobs, entry, source, path, enqueue or self.enqueue, upload=False)
        producer.add(found.scan(), found.expected_ranks(), ended=True)
        return entry.id

    def enqueue(self, jobs):
        Workers(self.store, self.url).enqueue(jobs)

    def sweep(self, webhook=False):
        self.broker.sweeps.attend()
        return recovery.sweep(self.broker, self.context, webhook=webhook)

    def work(self):
        while Runner(self.context, self.broker.ledger, "w", max_attempts=1).run_one():
            pass

    def rounds(self, count, **options):
        """The jobs that each requeued."""
        requeued = []
        for _ in range(count):
            requeued.append(sum(self.sweep(**options).requeued.values()))
            self.work()
        return requeued

    @property
    def stranded(self):
        return self.broker.sweeps.last()[0]

    @property
    def marks(self):
        return [(each.lane, each.run) for each in marks.list_marks(self.store.blobs)]

    def verdict(self):
        return dumpline.open_run("job", store=self.store.blobs.url).verdict


@pytest.fixture
def bench(redis_url, tmp_path, monkeypatch):
    for module in (sweeps, recovery):
        monkeypatch.setattr(module, "PAUSE_SECONDS", 0)
    return Bench(redis_url, tmp_path / "store", write_dump(tmp_path / "dump"))


@pytest.fixture
def wipe(redis_server):
    return redis_server.client().flushall


def count_requests(blobs, monkeypatch):
    counts = collections.Counter()

    def counted(name, real, *arguments):
        counts[name] += 1
        return real(*arguments)

    for name in ("get", "get_range", "keys", "put", "delete"):
        monkeypatch.setattr(blobs, name, functools.partial(counted, name, getattr(blobs, name)))
    return counts


def test_a_sweep_of_s3_is_one_listing_whatever_has_ended_or_is_queued(bench, s3_url, wipe, monkeypatch):
    bench = Bench(bench.url, s3_url, bench.dump)
    for name in "abc":
        bench.send(name)
    bench.rounds(3)
    assert bench.marks == []
    wipe()
    counts = count_requests(bench.store.blobs, monkeypatch)
    bench.sweep()
    assert counts == {"keys": 1}

    bench.send("queued")
    counts.clear()
    assert [bench.sweep().requeued for _ in range(3)] == [{}] * 3
    assert (counts, bench.stranded) == ({"keys": 3}, 0)


def test_one_worker_sweeps_at_a_time_and_not_again_until_the_pause_ends(redis_url):
    first, second = Broker(redis_url).sweeps, Broker(redis_url).sweeps
    assert first.attend()
    turn = first.take()
    assert (second.attend(), second.take()) == (False, None)
    first.finish(turn, b"memo", 2)
    assert (second.attend(), second.take(), second.last()[0]) == (False, None, 2)


def test_a_sweep_under_which_redis_was_emptied_leaves_the_doubt_to_the_next(bench, wipe):
    turn = bench.broker.sweeps.take()
    wipe()
    bench.broker.sweeps.finish(turn, b"stale", 0)
    assert bench.broker.sweeps.take().memo == b""


@pytest.mark.parametrize("sign", ["restart", "outage"])
def test_jobs_lost_from_a_busy_run_are_requeued_at_either_sign_of_a_loss(bench, tmp_path, sign):
    with RedisServer(tmp_path / "redis", aof=True) as redis:
        bench = Bench(redis.url, tmp_path / "store", bench.dump)
        bench.sweep()
        run = bench.send(enqueue=lambda jobs: bench.enqueue([job for job in jobs if job.step != 4]))
        assert [bench.sweep().requeued for _ in range(2)] == [{}, {}]
        redis.restart() if sign == "restart" else bench.broker.sweeps.attend(after_outage=True)
        assert bench.sweep().requeued == {run: 2}


def test_jobs_that_never_reached_the_broker_are_requeued_once_their_run_is_idle(bench):
    bench.sweep()
    bench.send(enqueue=lambda jobs: marks.mark(bench.broker, bench.store.blobs, "jobs", jobs[0].run))
    assert bench.rounds(4) == [0, 13, 0, 0]
    assert (bench.verdict().tensors, bench.marks) == (36, [])


def test_what_one_sweep_has_no_time_for_is_left_to_the_next(bench, wipe, monkeypatch):
    run = bench.send()
    wipe()
    with monkeypatch.context() as patch:
        patch.setattr(recovery, "BUDGET_SECONDS", -1)
        assert bench.sweep().requeued == {}
    bench.broker.enqueue([Job(run, "commit")])
    assert bench.sweep().requeued == {run: 12}


def test_a_dead_diagnosis_is_not_revived_and_its_run_is_not_stranded(bench):
    run, ledger = bench.send(), bench.broker.ledger
    while claim := ledger.claim("w", 600):
        ledger.bury(claim, "bad", [])
    assert bench.rounds(5) == [0] * 5
    assert (ledger.progress_of(run).dead, bench.stranded) == (13, 0)


def test_an_unreadable_file_is_not_tried_in_a_loop_while_another_strands_the_run(bench, wipe):
    run = bench.send()
    for path in ("rank_0/step_1/b.npy", "rank_0/step_2/a.npy"):
        (bench.dump / path).unlink()
        (bench.dump / path).symlink_to("/outside/the/roots")
    wipe()
    requeued = bench.rounds(12)
    assert (requeued[0], requeued[3:], bench.stranded) == (12, [0] * 9, 1)
    assert bench.verdict().tensors == 32

    retry(broker=bench.url, store=bench.store.blobs.url)
    assert bench.rounds(3) == [0] * 3
    assert (bench.stranded, bench.marks, bench.broker.ledger.progress_of(run).dead) == (0, [], 0)


def test_a_stuck_run_is_read_less_and_less_often(bench, wipe, monkeypatch):
    bench.send()
    wipe()
    bench.context = Context(bench.store, [])
    monkeypatch.setattr(recovery, "PAUSE_SECONDS", 600)
    bench.rounds(5)
    counts = count_requests(bench.store.blobs, monkeypatch)
    bench.rounds(3)
    assert (counts["get"], bench.stranded) == (0, 1)


def test_files_that_any_live_worker_may_not_read_are_left_alone(bench, wipe):
    run = bench.send()
    wipe()
    bench.broker.roster.renew(Worker("other", 1, "", ["/elsewhere"]), 600)
    assert bench.sweep().requeued == {run: 1}
    bench.work()
    assert (bench.verdict().tensors, "source roots" in str(bench.verdict().problems)) == (0, False)


def test_a_run_of_another_broker_or_of_a_local_pool_is_not_touched(bench, wipe):
    Bench(f"{bench.url}?prefix=other", bench.store.blobs.url, bench.dump).send("theirs")
    with LocalPool(bench.store, bench.store.blobs.url, 1) as pool:
        bench.send("local", pool.enqueue)
        wipe()
        assert (bench.rounds(4), bench.stranded) == ([0] * 4, 0)


@pytest.mark.parametrize("heir", ["pool", "broker"])
def test_a_lost_run_that_is_sent_elsewhere_is_no_longer_this_brokers(bench, wipe, heir):
    bench.send()
    wipe()
    with LocalPool(bench.store, bench.store.blobs.url, 1) as pool:
        bench.send(enqueue=(pool if heir == "pool" else Workers(bench.store, f"{bench.url}?prefix=other")).enqueue)
        assert (bench.rounds(4), bench.stranded) == ([0] * 4, 0)


@pytest.mark.parametrize("workers_first", [True, False])
def test_a_producer_may_know_the_broker_by_another_address(bench, wipe, workers_first):
    if workers_first:
        bench.sweep()
    run = bench.send(enqueue=Workers(bench.store, bench.url.replace("127.0.0.1", "127.1")).enqueue)
    if not workers_first:
        bench.sweep()
    wipe()
    assert (bench.sweep().requeued, bench.marks) == ({run: 13}, [("jobs", run)])


def test_a_full_redis_strands_a_run_only_until_there_is_room(bench, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        bench, client = Bench(redis.url, tmp_path / "store", bench.dump), redis.client()
        run = bench.send()
        client.flushall()
        client.config_set("maxmemory", 1)
        assert ("is full" in bench.sweep().stranded[run], bench.stranded) == (True, 1)
        client.config_set("maxmemory", 0)
        assert (bench.sweep().requeued, bench.stranded) == ({run: 13}, 0)


def test_a_damaged_or_deleted_run_keeps_no_other_from_being_requeued(bench, wipe):
    damaged, _, sound = (bench.send(name) for name in ("a", "b", "c"))
    bench.store.blobs.put(Keys(damaged).manifest, b"{")
    dumpline.delete("b", store=bench.store.blobs.url)
    wipe()
    swept = bench.sweep()
    assert (swept.requeued, list(swept.stranded)) == ({sound: 13}, [damaged])
    assert bench.marks == [("jobs", damaged), ("jobs", sound)]


def test_a_fault_whose_notify_job_was_never_added_gets_one_and_older_faults_do_not(bench, wipe):
    bench.send("older")
    bench.rounds(3)
    wipe()
    run = bench.send()
    bench.rounds(3, webhook=True)
    assert (list(bench.broker.notify_ledger.progress()), bench.marks) == ([run], [("notify", run)])


def test_a_waiting_command_stops_when_jobs_end_again_and_again_with_no_result(bench, monkeypatch):
    monkeypatch.setattr(remote, "POLL_SECONDS", 0.001)
    run, ledger, ended = bench.send(), bench.broker.ledger, threading.Event()

    def end_jobs():
        while not ended.is_set():
            if claim := ledger.claim("w", 600):
                ledger.finish(claim, [])

    with contextlib.ExitStack() as stack:
        (thread := threading.Thread(target=end_jobs)).start()
        stack.callback(thread.join)
        stack.callback(ended.set)
        with pytest.raises(dumpline.StoreError, match="no result reaches the store"):
            Workers(bench.store, bench.url).drain(run, lambda progress: None)


def test_a_waiting_command_says_when_no_job_ends(bench, monkeypatch, caplog):
    for name in ("CHECK_SECONDS", "STALL_SECONDS"):
        monkeypatch.setattr(remote, name, 0)
    polls = iter(range(3))
    with pytest.raises(StopIteration):
        Workers(bench.store, bench.url).drain(bench.send(), lambda progress: next(polls))
    assert caplog.text.count(remote.STALLED) == 1
