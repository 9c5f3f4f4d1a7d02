"""Ranks that lose contact can be heard before the rank that crashed is. Only the crash is then told."""

import pytest

from dumpline.api import watch_news
from dumpline.engine import notify, webhook
from dumpline.results.layout import Keys
from dumpline.submit.broker import Broker
from tests.cluster import Cluster, wait_for
from tests.submit.hosts import running_hosts

CRASHES = pytest.mark.parametrize(("crashes", "kind"), [(True, "crash"), (False, "dead_rank")])


@CRASHES
def test_the_webhook_is_told_what_stands_after_the_hold(hook, redis_url, tmp_path, monkeypatch, crashes, kind):
    receiver, ledger, waits = webhook.configured_webhook(), Broker(redis_url).notify_ledger, []
    monkeypatch.delenv("DUMPLINE_WEBHOOK")
    release = ledger.release

    def release_at_once(claim, cause, delay, counts):
        waits.append((delay, counts))
        release(claim, cause, 0, counts=counts)

    monkeypatch.setattr(ledger, "release", release_at_once)
    with running_hosts(tmp_path) as (first, odd, last):
        blobs, keys = first.link.store.blobs, Keys(first.link.run.id)
        notifier = notify.Notifier(blobs, ledger, receiver, "w", hold=5)
        assert [host.loses_contact().send() for host in (first, last)][-1] == [("dead_rank", 1, 4)]
        ledger.add(notify.notify_jobs(blobs, keys, ledger))
        assert (notifier.run_one().outcome, waits, hook.heard) == ("postponed", [(5, False)], [])
        if crashes:
            odd.raises().send()
        ledger.add(notify.notify_jobs(blobs, keys, ledger))
        while notifier.run_one():
            pass
    assert [(body["finding"]["kind"], "withdraws" in body) for _, body in hook.heard] == [(kind, False)]


@CRASHES
def test_the_log_is_told_what_stands_after_the_hold(redis_url, tmp_path, monkeypatch, caplog, crashes, kind):
    monkeypatch.setattr(watch_news, "CROSSING_SECONDS", 600 if crashes else 1)
    with Cluster(tmp_path, broker=redis_url, store=str(tmp_path / "store")) as cluster:
        cluster.start_worker()
        with running_hosts(tmp_path, broker=redis_url) as (first, odd, last):
            for host in (first, last):
                host.loses_contact().send()
            wait_for(lambda: first.findings() == [("dead_rank", 1, 4)], "the effect")
            (news := watch_news.News(first.link)).read()
            assert "Fault" not in caplog.text
            if crashes:
                odd.raises().send()
            news.await_verdict()
    [line] = [line for line in caplog.messages if "Fault" in line or "withdrawn" in line]
    assert {"crash": "Rank 1 raised", "dead_rank": "Rank 1 gave no more sign of life"}[kind] in line
