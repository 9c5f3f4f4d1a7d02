"""Watchpoints over stored runs, against faults that were planted in real jobs."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dumpline
from dumpline.model.tensors import Tensor
from dumpline.watchpoints.checking import check_ranks, check_tensors
from dumpline.watchpoints.linking import check_change
from dumpline.watchpoints.loading import load_watchpoints
from tests.watchpoints.tables import cells, watch

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/sensors"


def segments(dump, store):
    dumpline.analyze(dump, store=str(store))
    return [pq.ParquetFile(path).read() for path in sorted(store.glob("data/*/segments/*/*.parquet"))]


@pytest.mark.parametrize("dump", ["nan", "statistic", "statistic_default"])
def test_the_first_overflow_hit_is_the_planted_nan_from_values_or_from_statistics(corpus, tmp_path, dump):
    table = pa.concat_tables(segments(corpus / "mindspore" / dump, tmp_path))
    hits = cells(check_tensors(load_watchpoints("recommended"), table).hits, "condition", "step", "node")
    step, node = next(each[1:] for each in hits if each[0] == "tensor_overflow")
    assert (step, node.endswith("gate-Gate/Log-op0")) == (2, True)


def test_replicas_first_differ_where_the_ranks_were_made_to(corpus, tmp_path):
    dump = corpus / "mindspore/two_ranks"
    truth = json.loads((dump / "TRUTH.json").read_text())["first_differing_output"]
    table = pa.concat_tables(segments(dump, tmp_path))
    found = check_ranks(watch("replicas_differ", select={"role": "activation"}), table)
    assert cells(found.hits, "rank", "step", "node")[0] == (truth["rank"], truth["step"], truth["operator"])


def test_the_update_ratio_of_the_example_is_that_of_its_files(tmp_path):
    before, now = segments(EXAMPLE, tmp_path)[:2]

    def load(table, row):
        return np.load(EXAMPLE / table["path"][row].as_py())

    def reader(table):
        return lambda row: Tensor("float32", load(table, row).shape, load(table, row).data)

    watchpoints = watch("weight_change_too_large", abs_mean_update_ratio_gt=0)
    found = check_change(watchpoints, now, before, reader(now), reader(before))
    expected = {}
    for name in ("head.bias", "head.weight"):
        x, p = (load(table, cells(table, "node").index(name)).astype(float) for table in (now, before))
        expected[name] = np.abs(x - p).mean() / (np.abs(p).mean() + 1e-9)
    assert dict(cells(found.hits, "node", "actual")) == pytest.approx(expected)
