"""What has been saved is kept: while checks are queued, between servers, and over a restart."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import dumpline
from dumpline.api import rechecking, store_lock
from dumpline.api.stores import open_store
from dumpline.submit.broker import Broker
from tests.cluster import wait_for
from tests.server.rig import refusal, served
from tests.watchpoints.job import PLACES, WATCHPOINTS, places, write_job, write_watchpoints

ROUTE = "/runs/job/watchpoints"
LARGE, JUMP = WATCHPOINTS[:2]
QUIET_SECONDS = 0.05


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(rechecking, "QUIET_SECONDS", QUIET_SECONDS)
    dumpline.analyze(write_job(tmp_path / "job"), store=tmp_path / "store", concurrency=1)
    return tmp_path / "store"


def save(client, watchpoint, **query):
    return client.post(ROUTE, json={"watchpoints": [watchpoint]}, params=query)


def queue(store, broker, watchpoint):
    """No worker is there to check it."""
    with served(store, broker=broker) as client:
        assert save(client, watchpoint).status_code == 202


def contents(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


def test_a_queued_change_is_listed_at_once_and_the_hits_that_it_drops_are_not(store, redis_url, tmp_path):
    dumpline.check("job", write_watchpoints(tmp_path / "watch.json", WATCHPOINTS[:3]), store=store, concurrency=1)
    with served(store, broker=redis_url) as client:
        save(client, LARGE | {"max_gt": 1})
        save(client, LARGE | {"name": "new"})
        client.delete(ROUTE, params={"name": "still"})
        assert client.post(f"{ROUTE}/recheck").json() == {"names": ["jump", "large", "new"], "changed": []}
        listed = [(each["state"], each["hits"], each["definition"].get("max_gt")) for each in client.all(ROUTE)]
        assert listed == [("checked", 3, None), ("queued", 0, 1), ("queued", 0, 50)]
        assert {each["watchpoint"] for each in client.all("/runs/job/hits")} == {"jump"}
        assert client.all("/runs/job/hits", watchpoint="new") == []
        assert client.ask("/runs/job")["progress"]["queued_changes"] == 3


def test_of_many_who_create_one_name_through_two_servers_one_succeeds(s3_url, redis_url, tmp_path):
    dumpline.analyze(write_job(tmp_path / "job"), store=s3_url, concurrency=1)
    with served(s3_url, broker=redis_url) as one, served(s3_url, broker=redis_url) as other:
        with ThreadPoolExecutor(8) as pool:
            answers = pool.map(lambda at: save((one, other)[at % 2], LARGE | {"max_gt": at}, replace=False), range(8))
        statuses = [each.status_code for each in answers]
        assert sorted(statuses) == [202, *[409] * 7]
        assert [each["definition"]["max_gt"] for each in one.all(ROUTE)] == [statuses.index(202)]


def test_a_lock_that_a_dead_server_left_is_taken_over(store, monkeypatch):
    monkeypatch.setattr(store_lock, "ABANDONED_SECONDS", 0.1)
    lock = store / f"data/{open_store(store).find('job').id}/watchpoints.lock"
    lock.write_bytes(b"dead")
    with served(store) as client:
        assert (save(client, LARGE).status_code, lock.exists()) == (202, False)


def test_a_store_that_never_grants_the_lock_is_an_error(store, monkeypatch):
    monkeypatch.setattr(store_lock, "ABANDONED_SECONDS", 0.1)
    blobs = open_store(store).blobs
    monkeypatch.setattr(type(blobs), "swap", lambda *_: False)
    with pytest.raises(dumpline.Unavailable, match="keeps refusing"), store_lock.locked(blobs, "some.lock"):
        pass


def test_a_change_to_a_version_that_has_been_replaced_or_removed_is_refused(store, redis_url):
    with served(store, broker=redis_url) as client:
        save(client, LARGE)
        first = client.all(ROUTE)[0]["version"]
        assert save(client, LARGE | {"max_gt": 1}, version=first).json()["changed"] == ["large"]
        assert refusal(save(client, LARGE | {"max_gt": 2}, version=first)) == (409, "conflict")
        (listed,) = client.all(ROUTE)
        assert listed["definition"]["max_gt"] == 1
        client.delete(ROUTE, params={"name": "large"})
        assert refusal(save(client, LARGE, version=listed["version"])) == (409, "conflict")
        assert refusal(client.post(ROUTE, json={"recommended": True}, params={"version": first}))[0] == 400


def test_a_definition_that_is_sent_back_changes_nothing(store, redis_url):
    with served(store, broker=redis_url) as client:
        client.post(ROUTE, json={"recommended": True, "watchpoints": WATCHPOINTS})
        save(client, {"condition": "weight_initialization", "zero_percentage_ge": None, "max_gt": 3})
        definitions = [each["definition"] for each in client.all(ROUTE)]
        assert client.post(ROUTE, json={"watchpoints": definitions}).json()["changed"] == []


def test_the_recommended_set_leaves_an_edited_one_alone(store, redis_url):
    edited = {"name": "recommend_gradient_vanishing_watchpoint", "condition": "gradient_vanishing", "abs_mean_lt": 2}
    with served(store, broker=redis_url) as client:
        save(client, edited)
        answer = client.post(ROUTE, json={"recommended": True}).json()
        assert set(answer["names"]) - set(answer["changed"]) == {edited["name"]}
        assert client.all(ROUTE)[0]["definition"]["abs_mean_lt"] == 2


def test_a_server_with_no_broker_carries_on_a_check_that_was_stopped_midway(store, monkeypatch):
    def stop_once_planned(_, progress):
        if progress.done >= 5:
            raise rechecking._Closed

    with monkeypatch.context() as patch, served(store) as client:
        patch.setattr(rechecking.Rechecks, "_go_on", stop_once_planned)
        patch.setattr(rechecking, "QUIET_SECONDS", 600)
        save(client, JUMP)
        wait_for(lambda: client.all(ROUTE)[0]["state"] == "checking", "the check to begin")
    assert [each.state for each in dumpline.open_run("job", store=store).watchpoints()] == ["checking"]
    with served(store) as client:
        client.settled("job")
    assert places(dumpline.open_run("job", store=store).hits()) == {"jump": PLACES["jump"]}


def test_a_server_with_a_broker_queues_a_check_that_the_broker_lacks(store, redis_url):
    queue(store, redis_url, LARGE)
    ledger, run = Broker(redis_url).ledger, open_store(store).find("job").id
    ledger.forget(run)
    with served(store, broker=redis_url):
        assert wait_for(lambda: ledger.progress().get(run), "the job").waiting == 1


def test_a_server_leaves_alone_runs_that_are_done_or_are_being_ingested(store, redis_url, tmp_path):
    dumpline.push(tmp_path / "job", run="pushed", watchpoints="recommended", store=store, broker=redis_url)
    before = contents(store)
    with served(store) as client:
        time.sleep(20 * QUIET_SECONDS)
        assert client.ask("/runs/pushed")["progress"]["busy"]
    assert contents(store) == before


def test_a_server_that_cannot_read_the_dump_leaves_the_check_to_others_and_says_so(store, redis_url, tmp_path):
    queue(store, redis_url, JUMP)
    shutil.move(tmp_path / "job", tmp_path / "away")
    before = contents(store)
    with served(store) as client:
        cause = wait_for(lambda: client.ask("/runs/job")["progress"]["recheck_error"], "the reason")
        assert (f"cannot read {tmp_path}/job" in cause, contents(store)) == (True, before)
        shutil.move(tmp_path / "away", tmp_path / "job")
        dumpline.check("job", store=store, concurrency=1)
        assert client.ask("/runs/job")["progress"]["recheck_error"] is None


def test_a_server_that_may_only_read_the_store_serves_it_and_says_why_the_check_waits(
    redis_server, redis_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(rechecking, "QUIET_SECONDS", QUIET_SECONDS)
    url = redis_server.url_of(1)
    dumpline.analyze(write_job(tmp_path / "job"), store=url, concurrency=1)
    queue(url, redis_url, LARGE)
    with redis_server.client() as redis:
        redis.execute_command("ACL", "SETUSER", "reader", "on", ">secret", "~*", "+@all", "-@write")
        try:
            with served(f"redis://reader:secret@127.0.0.1:{redis_server.port}/1") as client:
                wait_for(lambda: client.ask("/runs/job")["progress"]["recheck_error"], "the reason")
                assert [each["state"] for each in client.all(ROUTE)] == ["queued"]
        finally:
            redis.execute_command("ACL", "DELUSER", "reader")
