"""Which rank and occurrence is meant, where none is named."""

import numpy as np
import pytest

import dumpline
from dumpline.query.value_lookup import _chosen
from tests import shell


@pytest.fixture
def run(tmp_path):
    """Each step logs `loss` twice. Only rank 1 keeps values, and its second loss is NaN from step 1."""
    for rank, preset in enumerate(("statistics", "sync")):
        config = dumpline.DumpConfig.preset(preset)
        with dumpline.Recorder(path=tmp_path / "job", config=config, rank=rank, ranks=2) as recorder:
            for step in range(3):
                recorder.log("loss", [rank + step + 0.5])
                recorder.log("loss", [np.nan if rank and step else rank + 7.0])
                recorder.step()
    return dumpline.analyze(tmp_path / "job", store=tmp_path / "store", concurrency=1)


def test_the_rank_of_a_finding_stands_in_for_one_that_kept_no_values(run):
    value = run.value("loss", step=1)
    assert (value.rank, value.read().tolist()) == (1, [2.5])
    with pytest.raises(dumpline.ValuesUnavailable, match="At rank 0, step 1"):
        run.value("loss", step=1, rank=0)


def test_the_first_occurrence_with_values_is_chosen():
    rows = [{"side": "output", "slot": 0, "occurrence": at, "kept": at > 0} for at in range(3)]
    assert [_chosen(rows, None, None, wanted)["occurrence"] for wanted in (None, 0, 2)] == [1, 0, 2]


def test_an_occurrence_is_printed_as_it_is_typed(run, tmp_path):
    listed = shell.dumpline("tensors", "job", "--non-finite", "--store", tmp_path / "store").stdout
    assert "output 0, occurrence 1" in listed
    assert np.isnan(run.value("loss", step=1, rank=1, occurrence=1).read()).all()
