"""Asking again for watchpoints that a run already has loses neither its settings nor its hits."""

import json

import dumpline
from tests.watchpoints.job import write_job, write_watchpoints

NAME = "recommend_gradient_vanishing_watchpoint"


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
