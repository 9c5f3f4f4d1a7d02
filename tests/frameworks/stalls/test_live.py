"""A hang is told while the job still hangs, and withdrawn when it moves again."""

import contextlib
import datetime
import logging
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import dumpline
from tests.cluster import Cluster, wait_for
from tests.frameworks.stalls.ranks import AT, running

LONG = datetime.timedelta(seconds=120)


def pausing(rank):
    """Rank 1 waits for a file."""
    logging.getLogger("dumpline").addHandler(logging.FileHandler(rank.folder / f"log{rank.number}"))
    for step in rank.steps(group=rank.group(timeout=LONG)):
        while rank.is_odd(step) and not (rank.folder / "go").exists():
            time.sleep(0.1)


def findings(store):
    with contextlib.suppress(dumpline.DumplineError):
        return [
            (found.kind, found.rank, found.step) for found in dumpline.open_run("job", store=store).verdict.findings
        ]
    return []


@contextlib.contextmanager
def watched(folder, store):
    ended = []
    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(dumpline.watch, folder / "dump", run="job", store=store, until=lambda: bool(ended))
        try:
            yield
        finally:
            ended.append(True)
        watcher.result()


@pytest.mark.parametrize("way", ["watch", "shipper"])
def test_a_hang_reaches_the_verdict_the_log_and_the_webhook_and_is_withdrawn(tmp_path, hook, redis_url, caplog, way):
    def log():
        return caplog.text if way == "watch" else (tmp_path / "log0").read_text()

    store, options = str(tmp_path / "store"), {"level": "light", "patience": 2}
    with contextlib.ExitStack() as stack:
        if way == "shipper":
            cluster = stack.enter_context(Cluster(tmp_path, broker=redis_url, store=store))
            cluster.start_worker()
            options |= {"run": "job", "store": store, "broker": redis_url}
        ranks = stack.enter_context(running(tmp_path, pausing, 3, **options))
        if way == "watch":
            stack.enter_context(watched(tmp_path, store))
        # The log is told once, which may be before the second rank's patience has run out.
        wait_for(lambda: hook.heard and re.search(r"Hang at step 4: .* Rank 1 never entered it", log()), "the hang")
        job = dumpline.open_run("job", store=store)
        wait_for(lambda: "ranks 0 and 2 have waited" in job.verdict.findings[0].summary, "all who wait")
        assert (findings(store), all(rank.is_alive() for rank in ranks)) == ([("hang", 1, AT)], True)
        [summary] = dumpline.runs(store=store)
        assert abs(datetime.datetime.fromisoformat(summary.last_seen).timestamp() - time.time()) < 60

        (tmp_path / "go").touch()
        wait_for(lambda: hook.heard[1:] and not any(rank.is_alive() for rank in ranks), "the withdrawal")
        wait_for(lambda: "is withdrawn" in log(), "the line")
        assert way == "watch" or "postponed" in [job["outcome"] for job in cluster.workers[0].events("job")]
    (first, told), (second, withdrawal) = hook.heard
    assert (withdrawal["withdraws"], withdrawal["finding"]["kind"], "withdraws" in told, first != second) == (
        first,
        "hang",
        False,
        True,
    )
    assert (dumpline.open_run("job", store=store).verdict.status, log().count("Hang at")) == ("healthy", 1)


def test_a_watcher_names_a_rank_that_is_frozen_while_the_others_wait(tmp_path):
    def program(rank):
        for step in rank.steps(group=rank.group(timeout=LONG)):
            if rank.is_odd(step):
                os.kill(os.getpid(), signal.SIGSTOP)

    with running(tmp_path, program, 2, level="light", patience=2), watched(tmp_path, tmp_path / "store"):
        wait_for(lambda: findings(tmp_path / "store"), "the finding")
        assert findings(tmp_path / "store") == [("dead_rank", 1, AT)]
