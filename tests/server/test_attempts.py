"""A restarted run's history and attempts, and a run whose watcher dies."""

import pytest

import dumpline
from dumpline.results import liveness
from dumpline.server.app import bare_app
from dumpline.server.routes import events
from tests.cluster import wait_for
from tests.formats.dumps import Rank
from tests.server.restarts import mended_example, restarted, watched
from tests.server.rig import refusal, served
from tests.server.test_changes import messages
from tests.shell import CULPRIT
from tests.watchpoints.job import write_watchpoints

LARGE = {"name": "large", "condition": "tensor_too_large", "max_gt": 5, "severity": "note"}
REQUIRED = {
    "node": "hidden",
    "tensor": "hidden",
    "step": 3,
    "stage": "any",
    "other_run": "job",
    "source": "a.py:1",
    "rank": 0,
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("restarted")
    restarted(folder / "job", folder / "store", watchpoints=write_watchpoints(folder / "watch.json", [LARGE]))
    mended_example(folder / "mended", folder / "store")
    return folder / "store"


@pytest.fixture(scope="module")
def client(store):
    with served(store) as client:
        yield client


def test_the_verdict_is_that_of_the_library(client, store):
    run = dumpline.open_run("job", store=store)
    assert client.ask("/runs/job/verdict") == run.verdict.to_dict()
    assert client.ask("/runs/job/verdict")["attempts"] == [
        {"attempt": 0, "ranks": [0], "first_step": 0, "last_step": 3, "abandoned_from": 2},
        {"attempt": 1, "ranks": [0], "first_step": 2, "last_step": 5, "abandoned_from": None},
    ]
    assert [client.ask("/runs/job/verdict", attempt=number)["status"] for number in (0, 1)] == ["fault", "healthy"]


def test_the_list_tells_of_an_abandoned_fault(client):
    run = client.ask("/runs/job")
    first = run["first_finding"]
    assert (run["status"], run["warnings"], first["step"], first["abandoned"]) == ("healthy", 1, 3, True)


def test_no_answer_about_one_attempt_is_given_for_another(client):
    levels = {None: [10, 10, 20, 20, 20, 20], 0: [10, 10, 10, 3], 1: [20] * 4}
    for attempt in [*levels, *reversed(levels)]:
        asked, spoilt = {} if attempt is None else {"attempt": attempt}, attempt == 0
        steps = {None: [0, 1, 2, 3, 4, 5], 0: [0, 1, 2, 3], 1: [2, 3, 4, 5]}[attempt]
        assert [row["max"] for row in client.all("/runs/job/tensors", **asked)] == levels[attempt]
        assert [row["max"] for row in client.all("/runs/job/history", node="hidden", **asked)] == levels[attempt]
        rollup = client.all("/runs/job/history/rollup", node="hidden", **asked)
        assert [row["max_high"] for row in rollup] == levels[attempt]

        place = {"tensor": "hidden", "step": 3, **asked}
        assert client.ask("/runs/job/values", **place)["values"] == ["NaN" if spoilt else 20, 3]
        assert client.ask("/runs/job/values/non-finite", **place)["count"] == spoilt
        assert client.ask("/runs/job/node", node="hidden", step=3, **asked)["tensors"]["items"][0]["has_nan"] == spoilt

        hit = [step for step, level in zip(steps, levels[attempt], strict=True) if level > 5]
        heat = client.ask("/runs/job/overview", **asked)
        assert (heat["step"], sum(heat["faults"]), sum(heat["hits"])) == (steps, spoilt, len(hit))
        assert [row["step"] for row in client.all("/runs/job/hits", **asked)] == hit
        (watchpoint,) = client.all("/runs/job/watchpoints", **asked)
        assert (watchpoint["selected"], watchpoint["hits"]) == (len(steps), len(hit))


def test_a_graph_has_the_statistics_of_its_attempt(client):
    def spoilt(**asked):
        boxes = client.ask("/runs/mended/graph", focus=CULPRIT, step=2, **asked)["boxes"]["items"]
        return next(box["statistics"]["non_finite"] for box in boxes if box["name"] == CULPRIT)

    assert [spoilt(), spoilt(attempt=0), spoilt(attempt=1)] == [0, 1, 0]
    assert client.ask("/runs/mended/search", text="RealDiv", attempt=0)["total"] > 0


@pytest.mark.parametrize(
    ("asked", "difference"),
    [
        ({"attempt": 0, "other_attempt": 1}, [-10, 0]),
        ({"other_attempt": 0}, [10, 0]),
        ({"attempt": 0, "other_run": "job"}, [-10, 0]),
        ({"attempt": 0, "other_step": 2}, [0, 0]),
    ],
)
def test_a_difference_stays_in_its_attempt_unless_another_or_a_run_is_named(client, asked, difference):
    assert client.ask("/runs/job/values/difference", tensor="hidden", step=2, **asked)["values"] == difference


def test_a_comparison_is_kept_apart_for_each_pair_of_attempts(client):
    def compared(**asked):
        found = client.ask("/runs/job/comparison", other_run="job", **asked)
        return found["status"], found["steps"]

    assert compared() == ("same", [0, 1, 2, 3, 4, 5])
    assert compared(attempt=0) == compared(other_attempt=0) == ("different", [0, 1, 2, 3])
    assert compared(attempt=0, other_attempt=1) == ("different", [2, 3])
    assert compared(attempt=1, other_attempt=1) == ("same", [2, 3, 4, 5])


def test_every_route_that_reads_a_run_refuses_an_attempt_that_it_lacks(client):
    paths = bare_app().openapi()["paths"]
    routes = {path: each["get"] for path, each in paths.items() if "{run}/" in path and "get" in each}
    assert len(routes) >= 18
    for path, route in routes.items():
        names = {each["name"]: each["required"] for each in route["parameters"] if each["in"] == "query"}
        given = {name: REQUIRED[name] for name, required in names.items() if required}
        others = {"other_attempt": 0} if "other_attempt" in names else {}
        for name in ("attempt", *others):
            answer = client.get(path.removeprefix("/api/v1").format(run="job"), params=given | others | {name: 2})
            assert refusal(answer) == (400, "bad_request"), path
            assert "has no attempt 2. It has attempts 0-1" in answer.text, path
    assert refusal(client.get("/runs/job/verdict?attempt=-1")) == (400, "bad_request")


def test_a_change_of_watchpoints_is_to_the_whole_run(tmp_path):
    restarted(tmp_path / "job", tmp_path / "store")
    with served(tmp_path / "store") as client:
        for limit, hits in (5, [3, 4]), (15, [0, 4]):
            client.post("/runs/job/watchpoints", json={"watchpoints": [LARGE | {"max_gt": limit}]})
            client.settled("job")
            assert [client.all("/runs/job/watchpoints", attempt=number)[0]["hits"] for number in (0, 1)] == hits
        for answer in (
            client.post("/runs/job/watchpoints?attempt=0", json={"watchpoints": [LARGE]}),
            client.post("/runs/job/watchpoints/recheck?attempt=0"),
            client.delete("/runs/job/watchpoints?name=large&attempt=0"),
        ):
            assert refusal(answer) == (400, "bad_request")


def test_a_watchpoint_that_is_added_after_a_restart_gives_each_attempt_its_own_hits(tmp_path):
    restarted(tmp_path / "job", tmp_path / "store")
    with served(tmp_path / "store") as client:
        client.post("/runs/job/watchpoints", json={"watchpoints": [LARGE]})
        client.settled("job")
        found = [[row["actual"] for row in client.all("/runs/job/hits", attempt=number)] for number in (0, 1)]
    assert found == [[10] * 3, [20] * 4]


def test_a_silent_watcher_shows_in_the_stream_and_a_comparison_with_no_new_revision(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "POLL_SECONDS", 0.02)
    Rank(tmp_path / "live").settings().train(range(3))
    store, asked = tmp_path / "store", {"other_run": "live", "step": 0}
    with served(store) as client, watched(tmp_path / "live", store, monkeypatch) as kill:
        wait_for(lambda: client.get("/runs/live/verdict").json().get("status") == "healthy", "the first steps")
        kill()
        monkeypatch.setattr(liveness, "SILENT_SECONDS", 3_600)
        with client.stream("GET", "/events?run=live") as stream:
            told = (each["run"] for each in messages(stream) if each["type"] == "run")
            before = next(told)
            assert before["silence"] is None and "silent" not in str(client.ask("/runs/live/comparison", **asked))

            monkeypatch.setattr(liveness, "SILENT_SECONDS", 0)
            after = next(told)
            assert (after["status"], after["progress"]) == ("incomplete", before["progress"])
            assert "the watcher of rank 0 has been silent since" in after["silence"]
            assert "has been silent" in client.ask("/runs/live/comparison", **asked)["problems"][-1]["reason"]

            monkeypatch.setattr(liveness, "SILENT_SECONDS", 3_600)
            assert next(each for each in told if each["silence"] is None)["status"] == before["status"]
