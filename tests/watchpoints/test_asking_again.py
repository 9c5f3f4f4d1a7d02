"""Asking again for watchpoints that a run already has loses neither its settings nor its hits."""

import json
import shutil

import pytest

import dumpline
from tests.watchpoints.job import PLACES, WATCHPOINTS, places, write_job, write_watchpoints

NAME = "recommend_gradient_vanishing_watchpoint"
JUMP = WATCHPOINTS[1] | {"severity": "fault"}


def threshold(run):
    return next(each.definition["abs_mean_lt"] for each in run.watchpoints() if each.name == NAME)


def test_the_recommended_set_keeps_an_edited_threshold_until_it_is_removed_or_spelt_out(tmp_path, caplog):
    dump, options = write_job(tmp_path / "job"), {"store": tmp_path / "store", "concurrency": 1}
    run = dumpline.analyze(dump, watchpoints="recommended", **options)
    usual = next(each.definition for each in run.watchpoints() if each.name == NAME)
    edited = write_watchpoints(tmp_path / "edited.json", [usual | {"abs_mean_lt": 0.5}])
    (tmp_path / "set.json").write_text(json.dumps({"recommended": True}))

    dumpline.check("job", edited, **options)
    with caplog.at_level("INFO", "dumpline"):
        assert threshold(dumpline.analyze(dump, watchpoints="recommended", **options)) == 0.5
    assert NAME in caplog.text
    assert threshold(dumpline.check("job", tmp_path / "set.json", **options)) == 0.5
    assert threshold(dumpline.check("job", "recommended", remove=NAME, **options)) == 1e-9
    dumpline.check("job", edited, **options)
    assert threshold(dumpline.check("job", write_watchpoints(tmp_path / "usual.json", [usual]), **options)) == 1e-9


@pytest.mark.parametrize("again", ["check", "analyze"])
def test_hits_and_their_fault_outlast_the_files_that_they_were_found_in(tmp_path, again):
    dump, options = write_job(tmp_path / "job"), {"store": tmp_path / "store", "concurrency": 1}
    file = write_watchpoints(tmp_path / "jump.json", [JUMP])
    dumpline.analyze(dump, **options)
    (dump / "rank_0/step_1/fc.weight.npy").unlink()
    before = dumpline.check("job", file, **options).verdict
    assert (before.status, len(before.problems)) == ("fault", 1)

    for rank in range(3):
        shutil.rmtree(dump / f"rank_{rank}/step_5")
    if again == "check":
        run = dumpline.check("job", file, **options)
    else:
        run = dumpline.analyze(dump, watchpoints=file, **options)
    assert (places(run.hits()), run.verdict.findings) == ({"jump": PLACES["jump"]}, before.findings)
