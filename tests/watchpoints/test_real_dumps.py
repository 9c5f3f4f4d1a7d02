"""Watchpoints over stored runs, against faults that were planted in real jobs."""

import json

import numpy as np
import pytest

import dumpline
from tests.shell import EXAMPLE
from tests.watchpoints.job import write_watchpoints
from tests.watchpoints.tables import cells


@pytest.mark.parametrize("dump", ["nan", "statistic", "statistic_default"])
def test_the_first_overflow_hit_is_the_planted_nan_from_values_or_from_statistics(corpus, tmp_path, dump):
    run = dumpline.analyze(corpus / "mindspore" / dump, watchpoints="recommended", store=tmp_path)
    step, node = cells(run.hits(watchpoint="recommend_tensor_overflow_watchpoint", limit=1), "step", "node")[0]
    assert (step, node.endswith("gate-Gate/Log-op0")) == (2, True)


def test_replicas_first_differ_where_the_ranks_were_made_to(corpus, tmp_path):
    dump = corpus / "mindspore/two_ranks"
    truth = json.loads((dump / "TRUTH.json").read_text())["first_differing_output"]
    file = write_watchpoints(tmp_path / "a.json", [{"condition": "replicas_differ", "select": {"role": "activation"}}])
    hits = dumpline.analyze(dump, watchpoints=file, store=tmp_path / "store").hits()
    assert cells(hits, "rank", "step", "node")[0] == (truth["rank"], truth["step"], truth["operator"])


def test_the_update_ratio_of_the_example_is_that_of_its_files(tmp_path):
    any_change = [{"condition": "weight_change_too_large", "abs_mean_update_ratio_gt": 0}]
    file = write_watchpoints(tmp_path / "a.json", any_change)
    run, expected = dumpline.analyze(EXAMPLE, watchpoints=file, store=tmp_path / "store"), {}
    for name in ("head.bias", "head.weight"):
        p, x = (np.load(path).astype(float) for path in cells(run.history(name), "path")[:2])
        expected[name] = np.abs(x - p).mean() / (np.abs(p).mean() + 1e-9)
    assert dict(cells(run.hits(step=1), "node", "actual")) == pytest.approx(expected)
