"""Dumps that msprobe and three releases of MindSpore wrote."""

import json
import shutil

import pytest

import dumpline

LOG = "Default/network-WithLossCell/_backbone-LeNet/gate-Gate/Log-op0"


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")

    def analyzed(name, graphs=True):
        path = corpus / "mindspore" / name
        if not graphs:
            path = shutil.copytree(path, folder / f"bare_{name}", ignore=shutil.ignore_patterns("graphs"))
        return dumpline.analyze(path, store=folder / "store", concurrency=1)

    return analyzed


@pytest.mark.parametrize(("old", "graphs"), [("v2_0", True), ("v1_10", True), ("v2_0", False)])
def test_releases_line_up_though_their_numbers_scopes_and_order_differ(run, old, graphs):
    a, b = run("nan", graphs), run(old, graphs)
    found = dumpline.compare(a, b)
    assert (found.status, found.steps) == ("same", [0, 1, 2, 3])
    assert found.identical < found.pairs
    lone = {(each.run, each.node) for each in found.unmatched if each.side == "output"}
    assert all("data-" in node for name, node in lone if name == b.name)
    assert len([node for name, node in lone if name == a.name]) == 5  # the step counter, the labels and two reshapes
    for step in (0, 3):
        rows = dumpline.compare(a, b, step=step).growth.to_pylist()
        assert max(row["error"] for row in rows if row["agreement"] != "skipped") < 1e-4
    if old == "v2_0" and graphs:
        partners = {row["node"].rpartition("LeNet/")[2]: row["other_node"] for row in found.growth.to_pylist()}
        assert partners["fc1-Dense/MatMul-op0"].endswith("fc2-Dense/MatMul-op73")
        assert partners["gate-Gate/Log-op0"].endswith("Log-op76")


@pytest.mark.parametrize("other", ["nan", "v2_0", "v1_10", "statistic", "statistic_default"])
def test_the_planted_fault_is_the_first_difference_from_a_healthy_run(run, other):
    first = dumpline.compare(run("healthy"), run(other)).first
    assert (first.kind, first.step, first.node) == ("input", 2, LOG)
    assert first.source.endswith("convnet.py:45")
    assert "gate.level" in first.summary


@pytest.mark.parametrize(
    "names", [("nan", "statistic"), ("statistic", "statistic_default"), ("v2_0", "statistic"), ("selected", "healthy")]
)
def test_dumps_of_one_job_in_other_ways_are_the_same(run, names):
    assert dumpline.compare(*map(run, names)).status == "same"


def test_a_recompiled_step_lines_up_and_its_larger_batch_is_the_difference(run):
    found = dumpline.compare(run("healthy"), run("recompiled"))
    assert (found.first.step, found.first.kind) == (2, "input")
    assert "[2, 1, 12, 12] against [3, 1, 12, 12]" in found.first.summary
    assert not [each for each in found.unmatched if each.side == "output"]


@pytest.fixture(scope="module")
def probed(corpus, tmp_path_factory):
    store = tmp_path_factory.mktemp("probed")
    return lambda name: dumpline.analyze(corpus / "msprobe" / name, store=store, concurrency=1)


@pytest.mark.parametrize(
    ("healthy", "faulty", "level"),
    [
        ("statistics-mix", "statistics-mix", "first_difference_from_healthy"),
        ("statistics-mix", "statistics-L1", "first_difference_from_healthy"),
        ("tensor-L0", "tensor-L0", "module"),
        ("statistics-L0-md5", "statistics-L0", "module"),
        ("statistics-mix", "tensor-L0", "module"),
    ],
)
def test_msprobe_dumps_part_on_the_faults_rank_and_before_its_nan(corpus, probed, healthy, faulty, level):
    fault = json.loads((corpus / "msprobe/TRUTH.json").read_text())["fault"]
    first = dumpline.compare(probed(f"healthy-{healthy}"), probed(f"nan-{faulty}")).first
    assert (first.rank, first.step, first.node) == (fault["rank"], fault["step"], fault[level])


@pytest.mark.parametrize("other", ["statistics-L0-md5", "tensor-L0"])
def test_msprobes_levels_and_tasks_line_up(probed, other):
    b = probed(f"healthy-{other}")
    found = dumpline.compare(probed("healthy-statistics-mix"), b)
    assert (found.status, found.pairs) == ("same", b.verdict.tensors)
