"""How a verdict tells of hits."""

import numpy as np

import dumpline
from tests.diagnosis.training import CAUSAL, attention, train
from tests.watchpoints.job import write_watchpoints


def test_a_finding_says_what_was_found_and_on_which_ranks(tmp_path):
    for rank in range(4):
        for step in range(3):
            (folder := tmp_path / f"job/rank_{rank}/step_{step}").mkdir(parents=True)
            np.save(folder / "weight.npy", [1.0000001 + rank * ((rank, step) in [(1, 1), (2, 1), (3, 2)])])
            np.save(folder / "relu.npy", [0.0])
    watchpoints = [
        {"condition": "replicas_differ"},
        {"condition": "dead", "for_steps": 2},
        {"condition": "weight_too_large", "max_gt": 1},
        {"condition": "spike"},
    ]
    file = write_watchpoints(tmp_path / "watch.json", watchpoints)
    verdict = dumpline.analyze(tmp_path / "job", watchpoints=file, store=tmp_path / "store").verdict
    assert {
        each.summary: each.evidence["spread"]["ranks"] for each in verdict.findings if each.kind == "watchpoint"
    } == {
        "Watchpoint 'weight_too_large' hit: max is 1.0000001, above 1": [0, 1, 2, 3],
        "Watchpoint 'dead' hit: it has stayed zero for 2 steps": [0, 1, 2, 3],
        "Watchpoint 'replicas_differ' hit: it differs from the copy on 3 other ranks": [1, 2, 3],
    }
    assert "Watchpoint 'spike' could not check any tensor: too few earlier steps have it." in verdict.caveats


def test_a_finding_names_a_tensor_that_is_not_the_first_output(corpus, tmp_path):
    select = {"scope": "Default/network/_backbone/gate/Log", "side": "input"}
    file = write_watchpoints(tmp_path / "w.json", [{"condition": "tensor_too_small", "min_lt": 0, "select": select}])
    findings = dumpline.analyze(corpus / "mindspore/nan", watchpoints=file, store=tmp_path / "store").verdict.findings
    assert findings[-1].summary == "Watchpoint 'tensor_too_small' hit input 0: min is -1, below 0"


def test_the_recommended_set_does_not_warn_of_a_mask_that_the_diagnosis_has_cleared(tmp_path):
    dump = train(tmp_path / "job", attention, k=CAUSAL, steps=1)
    run = dumpline.analyze(dump, watchpoints="recommended", store=tmp_path / "store", concurrency=1)
    assert [(each.kind, each.severity) for each in run.verdict.findings] == [("non_finite", "note")]
    assert len(run.hits(watchpoint="recommend_tensor_overflow_watchpoint")) == 2
    assert not [each for each in run.verdict.caveats if "Watchpoint" in each]
