"""Dumps as devices write them, against the answers in their README."""

import functools

import pytest

import dumpline
from tests.formats.dumps import rows_of

SUB = "Default_network-TrainOneStepCell_network-WithLossCell__backbone-Net_Sub-op0"
ANSWERS = {
    "gpu_dump": (4_142, None),
    "static_l0_forward": (6, "Cell.block.b.Log.forward.0"),
    "static_l0_backward": (8, "Cell.b.Dense.backward.0"),
    "acl_statistic": (1, None),
    "acl_statistic_1d_nan": (2, "Default_Log-op0"),
    "cann_stats": (1, None),
    "ge_bf16": (2, "Log_1"),
    "msprobe_l2": (2, SUB),
    "msprobe_nan_check": (8, "Functional.conv2d.0.forward"),
    "exception_dump": (2, "Default_Gather-op0"),
    "sample_dump": (4, None),
}
"""Each dump's count of tensors, and the node of its one fault."""


@pytest.fixture(scope="module")
def analyzed(corpus, tmp_path_factory):
    dumps = corpus / "devices"
    return functools.cache(lambda name: dumpline.analyze(dumps / name, store=tmp_path_factory.mktemp("store")))


def test_no_dump_of_the_corpus_is_left_out(corpus):
    assert sorted(path.name for path in (corpus / "devices").iterdir() if path.is_dir()) == sorted(ANSWERS)


@pytest.mark.parametrize("name", ANSWERS)
def test_each_dump_is_read_whole_and_has_its_one_fault_or_none(analyzed, name):
    verdict, (tensors, node) = analyzed(name).verdict, ANSWERS[name]
    assert (verdict.status, verdict.tensors, verdict.problems) == ("fault" if node else "healthy", tensors, [])
    assert [each.node for each in verdict.findings if each.severity == "fault"] == ([node] if node else [])


@pytest.mark.parametrize("name", ["acl_statistic", "cann_stats"])
def test_the_statistics_are_those_in_the_file(analyzed, name):
    (row,) = rows_of(analyzed(name))
    assert (row["dtype"], row["shape"], row["min"], row["max"]) == ("float32", [4, 50, 50, 16], 1, 1.99999)


@pytest.mark.parametrize("name", ["static_l0_backward", "msprobe_l2"])
def test_a_nan_that_came_in_is_not_blamed_on_its_reader(analyzed, name):
    assert "read 1 NaN" in analyzed(name).verdict.findings[0].summary


def test_a_caveat_says_that_values_were_sampled(analyzed):
    assert "sampled" in analyzed("sample_dump").verdict.caveats[0]
