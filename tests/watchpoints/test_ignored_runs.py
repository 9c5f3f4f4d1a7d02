"""A run's ignore list: given in each way, changed afterwards, and across restarts."""

import json
import shutil

import numpy as np
import pytest

import dumpline
from dumpline.results.ignoring import IgnoreEntry
from tests.attempts.jobs import KINDS, told
from tests.cluster import Cluster
from tests.diagnosis.rules.alone import write_steps
from tests.server.rig import served
from tests.shell import EXAMPLE
from tests.shell import dumpline as command
from tests.watchpoints.job import write_watchpoints

RAMP = np.arange(1, 5, dtype="f4")
POOLER = {"kind": "frozen", "nodes": ["pooler.*"], "reason": "By hand"}
NAN = {"kind": "non_finite"}
CAVEAT = "The run's ignore list turned off 1 finding: 1 warning of the kind frozen (By hand)."


@pytest.fixture
def dump(tmp_path):
    def tensors(step, *_):
        return {"body.weight": RAMP + step, "pooler.weight": RAMP + min(step, 3)}

    return write_steps(tmp_path / "job", tensors, 9)


@pytest.fixture
def options(tmp_path):
    return {"store": tmp_path / "store", "concurrency": 1}


@pytest.fixture
def ignoring(tmp_path):
    def write(*entries):
        (path := tmp_path / "ignore.json").write_text(json.dumps({"ignore": entries}))
        return path

    return write


def is_turned_off(verdict):
    return (verdict.status, verdict.findings) == ("healthy", []) and verdict.caveats[-1].startswith(CAVEAT)


def test_a_stored_run_is_turned_off_and_on_again_without_its_dump(dump, options, ignoring):
    before = dumpline.analyze(dump, **options).verdict
    assert [(finding.kind, finding.node) for finding in before.findings] == [("frozen", "pooler.weight")]
    shutil.rmtree(dump)
    run = dumpline.check("job", ignoring(POOLER), **options)
    assert is_turned_off(run.verdict) and run.ignore_list() == [IgnoreEntry("frozen", ("pooler.*",), "By hand")]
    assert dumpline.check("job", ignoring(POOLER | {"nodes": "body.*"}), **options).verdict == before
    assert is_turned_off(dumpline.check("job", ignoring(POOLER), **options).verdict)
    assert dumpline.check("job", ignoring(), **options).verdict == before
    assert run.ignore_list() == []


def test_the_list_stays_when_a_later_command_has_none(dump, options, ignoring, tmp_path):
    dumpline.analyze(dump, watchpoints=ignoring(POOLER), **options)
    assert is_turned_off(dumpline.analyze(dump, **options).verdict)
    other = write_watchpoints(tmp_path / "other.json", [{"condition": "tensor_overflow"}])
    assert is_turned_off(dumpline.check("job", other, **options).verdict)


def test_the_commands_and_the_report_go_by_the_list(dump, ignoring, tmp_path):
    store = "--store", tmp_path / "store"
    command("analyze", dump, "--fail-on", "warning", *store, status=1)
    command("analyze", dump, "--watchpoints", ignoring(POOLER), "--fail-on", "warning", *store)
    assert CAVEAT in command("diagnose", "job", "--fail-on", "warning", *store).stdout
    assert command("watchpoints", "job", *store).stdout.split()[-4:] == ["frozen", "pooler.*", "By", "hand"]
    command("report", "job", "-o", tmp_path / "report.html", *store)
    assert "1 warning of the kind frozen (By hand)" in (tmp_path / "report.html").read_text()


def test_a_watcher_gives_the_list(dump, ignoring, tmp_path):
    dumpline.watch(dump, run="job", watchpoints=ignoring(POOLER), store=tmp_path / "store", until=lambda: True)
    assert is_turned_off(dumpline.open_run("job", store=tmp_path / "store").verdict)


def test_workers_take_the_list_from_a_push_even_with_no_new_step(dump, ignoring, redis_url, tmp_path):
    with Cluster(tmp_path, broker=redis_url, store=str(store := tmp_path / "store")) as cluster:
        cluster.start_worker(concurrency=1)
        for entries, turned_off in [([POOLER], True), ([], False)]:
            cluster.dumpline("push", dump, "--run", "job", "--watchpoints", ignoring(*entries))
            cluster.wait_until_idle()
            verdict = dumpline.open_run("job", store=store).verdict
            assert (verdict.status, is_turned_off(verdict)) == ("healthy", turned_off)


def test_the_server_takes_the_list(dump, options):
    run = dumpline.analyze(dump, **options)
    with served(options["store"]) as client:
        assert client.post("/runs/job/watchpoints", json={"ignore": [POOLER]}).status_code == 202
        client.settled("job")
        assert client.ask("/runs/job/verdict")["caveats"][-1].startswith(CAVEAT)
    assert is_turned_off(run.verdict)


def test_problems_stay(dump, options, ignoring):
    (dump / "rank_0/step_8/body.weight.npy").write_bytes(b"\x93NUMPY")
    before = dumpline.analyze(dump, **options).verdict
    after = dumpline.check("job", ignoring(POOLER), **options).verdict
    assert (before.warnings, after.warnings, after.status, after.problems) == (1, 0, "incomplete", before.problems)


def test_a_fault_is_turned_off_by_its_kind(options, ignoring):
    verdict = dumpline.analyze(EXAMPLE, watchpoints=ignoring(NAN), **options).verdict
    assert (verdict.status, verdict.faults) == ("healthy", 0)
    assert "1 fault of the kind non_finite" in verdict.caveats[-1]


@pytest.mark.parametrize("kind", ["plain", "recorded"])
@pytest.mark.parametrize("from_the_start", [False, True])
def test_the_fault_of_an_abandoned_step_is_turned_off_and_on_again(kind, from_the_start, options, ignoring, tmp_path):
    job, first = KINDS[kind](tmp_path / "job"), ignoring(NAN) if from_the_start else None
    dumpline.analyze(job.run(range(6), bad=(1, 4)), watchpoints=first, **options)
    dumpline.analyze(job.run(range(2, 6)), **options)
    run = dumpline.check("job", ignoring(NAN), **options)
    assert told(run) == told(run.attempt(0)) == []
    assert "turned off 1 abandoned finding: 1 warning of the kind non_finite" in "".join(run.verdict.caveats)
    assert "turned off 1 finding: 1 fault of the kind non_finite" in "".join(run.attempt(0).verdict.caveats)

    run = dumpline.check("job", ignoring(), **options)
    assert (told(run), told(run.attempt(0))) == ([("warning", 0, 1, 4)], [("fault", 0, 1, 4)])
    assert "turned off" not in "".join(run.verdict.caveats)


def test_a_fault_whose_file_changed_while_it_was_off_comes_back(options, ignoring, tmp_path):
    dump = write_steps(tmp_path / "job", lambda step, *_: {"a": RAMP * (np.nan if step == 2 else 1), "b": RAMP}, 4)
    dumpline.analyze(dump, watchpoints=ignoring(NAN), **options)
    np.save(dump / "rank_0/step_2/a.npy", RAMP)
    assert dumpline.analyze(dump, **options).verdict.findings == []
    [finding] = dumpline.check("job", ignoring(), **options).verdict.findings
    assert (finding.kind, finding.step) == ("non_finite", 2) and "before its files were changed" in finding.summary
