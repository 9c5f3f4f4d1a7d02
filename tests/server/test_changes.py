"""Changing watchpoints, and the stream that tells of changes."""

import json
import shutil
import threading

import pytest

import dumpline
from dumpline.engine.pool import LocalPool
from dumpline.errors import Unavailable
from dumpline.server.routes import events
from tests.cluster import wait_for
from tests.server.rig import refusal, served
from tests.workers.rig import write_dump

WATCHPOINTS = "/runs/other/watchpoints"
LARGE = {"watchpoints": [{"name": "large / é", "condition": "tensor_too_large", "max_gt": 50}]}


@pytest.fixture
def own_store(store, tmp_path, monkeypatch):
    monkeypatch.setattr(events, "POLL_SECONDS", 0.02)
    return shutil.copytree(store, tmp_path / "store")


def messages(stream):
    return (json.loads(line.removeprefix("data: ")) for line in stream.iter_lines() if line.startswith("data: "))


def test_a_change_is_accepted_before_it_is_checked(own_store, monkeypatch):
    go, drain = threading.Event(), LocalPool.drain
    monkeypatch.setattr(LocalPool, "drain", lambda *arguments: go.wait(60) and drain(*arguments))
    with served(own_store) as client:
        answer = client.post(WATCHPOINTS, json=LARGE)
        assert (answer.status_code, answer.json()) == (202, {"names": ["large / é"], "changed": ["large / é"]})
        assert [each["run"] for each in client.ask("/status")["active"]["items"]] == ["other"]
        go.set()
        client.settled("other")
        assert [(each["step"], each["rank"]) for each in client.all("/runs/other/hits")] == [(6, 1)]
        assert sum(client.ask("/runs/other/overview")["hits"]) == 1

        (listed,) = client.all(WATCHPOINTS)
        client.post(WATCHPOINTS, json={"watchpoints": [listed["definition"] | {"max_gt": 8}]})
        client.settled("other")
        assert sum(client.ask("/runs/other/overview")["hits"]) == 2

        assert client.delete(WATCHPOINTS, params={"name": "large / é"}).status_code == 202
        client.settled("other")
        assert client.all(WATCHPOINTS) == client.all("/runs/other/hits") == []
        assert sum(client.ask("/runs/other/overview")["hits"]) == 0


def test_a_check_that_fails_says_why_and_can_be_asked_for_again(own_store, monkeypatch):
    def fail(*_):
        raise Unavailable("The disk is full.")

    with served(own_store) as client:
        with monkeypatch.context() as patch:
            patch.setattr(LocalPool, "drain", fail)
            client.post(WATCHPOINTS, json=LARGE)
            cause = wait_for(lambda: client.ask("/runs/other")["progress"]["recheck_error"], "the failure")
        assert cause == "The disk is full."
        client.post(WATCHPOINTS, json=LARGE)
        client.settled("other")
        assert client.ask("/runs/other")["progress"]["recheck_error"] is None
        assert len(client.all("/runs/other/hits")) == 1


@pytest.mark.parametrize(
    ("body", "kind", "status", "words"),
    [
        (b'{"watchpoints": [{"condition": "tensor_too_larg"}]}', "application/json", 400, "tensor_too_large"),
        (b'"/etc/hostname"', "application/json", 400, "body"),
        (b"[" * 100 + b"]" * 100, "application/json", 400, "nested"),
        (b"\xff", "application/json", 400, "UTF-8"),
        (json.dumps(LARGE), "text/plain", 415, "application/json"),
        (iter([b" " * (1 << 19)] * 3), "application/json", 413, "1,048,576"),
    ],
    ids=range(6),
)
def test_a_bad_body_changes_nothing(client, body, kind, status, words):
    answer = client.post(WATCHPOINTS, content=body, headers={"Content-Type": kind})
    assert (refusal(answer)[0], words in answer.text) == (status, True)
    assert not client.ask("/runs/other")["progress"]["busy"]


def test_the_stream_follows_a_run_from_before_it_exists_until_it_is_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "POLL_SECONDS", 0.02)
    with served(tmp_path / "store") as client, client.stream("GET", "/events?run=job") as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        told = messages(stream)
        run = dumpline.analyze(write_dump(tmp_path / "job"), store=tmp_path / "store", concurrency=1)
        first = next(each for each in told if each["type"] == "finding")
        assert (first["run"], first["finding"]["rank"], first["finding"]["step"]) == ("job", 1, 4)

        client.post("/runs/job/watchpoints", json={"watchpoints": [{"condition": "tensor_too_large", "max_gt": 0}]})
        assert next(each for each in told if each["type"] == "finding")["finding"]["kind"] == "watchpoint"
        client.settled("job")
        again = list(messages(client.get("/events?follow=false")))
        assert again[0] == {"type": "run", "run": client.ask("/runs/job")}
        assert first["id"] in [each["id"] for each in again[1:]]

        run.delete()
        assert next(each for each in told if each["type"] != "run") == {"type": "deleted", "run": "job"}


def test_streams_are_limited_and_a_closed_one_frees_its_place(client, monkeypatch):
    monkeypatch.setattr(events, "MAX_STREAMS", 1)
    with client.stream("GET", "/events") as stream:
        told = messages(stream)
        next(told)
        assert refusal(client.get("/events?follow=false")) == (503, "unavailable")
    wait_for(lambda: "dumpline_http_streams 0.0" in client.get("/metrics").text, "the stream to end")
    assert client.get("/events?follow=false").status_code == 200


def test_a_stream_outlasts_a_store_that_cannot_be_read(own_store):
    entry = own_store / "runs/job.json"
    kept = entry.read_bytes()
    entry.write_bytes(b"spoilt")
    with served(own_store) as client, client.stream("GET", "/events?run=job") as stream:
        told = messages(stream)
        assert next(told)["error"]["code"] == "store_damaged"
        entry.write_bytes(kept)
        assert next(each for each in told if each["type"] == "run")["run"]["run"] == "job"
