"""One planted change, and the place that `compare` names."""

import numpy as np
import pytest

import dumpline
from tests.comparison.networks import EXTRA_LINE, SCALE_LINE, TANH_LINE, precisely
from tests.diagnosis.tape import SCRIPT, Tape

MIDDLE = "Default/net-Net/layer1-Dense"
DUMPS = {
    "everything": {},
    "outputs": {"inputs": False},
    "no graph": {"with_graph": False},
    "outputs and no graph": {"inputs": False, "with_graph": False},
}
ways = pytest.mark.parametrize("dump", DUMPS.values(), ids=DUMPS)
both_bases = pytest.mark.parametrize("statistics", [False, True], ids=["values", "statistics"])


def flat(name):
    return name.replace("/", "_").replace(".", "_")


def test_a_rerun_is_the_same_to_the_bit(trained):
    a, b = trained("a"), trained("b")
    found = dumpline.compare(a, b, tolerance=0)
    assert (found.status, found.first, found.unmatched, found.caveats) == ("same", None, [], [])
    assert found.pairs == found.identical == a.verdict.tensors
    assert found.growth["agreement"].to_pylist() == ["identical"] * a.tensors(step=2).num_rows


@ways
@both_bases
def test_one_constant_is_found_at_its_operator_and_step(trained, dump, statistics):
    a, b = trained("a", dump=dump), trained("b", dump=dump, scale=0.501, since=1)
    found = dumpline.compare(a, b, statistics=statistics)
    assert (found.status, found.first.step, flat(found.first.node)) == ("different", 1, flat(f"{MIDDLE}/Mul-op0"))
    assert found.first.source == (f"{SCRIPT}:{SCALE_LINE}" if dump.get("with_graph", True) else None)
    if dump.get("inputs", True):
        assert found.first.kind == "constant"
        assert "0.5 in a and 0.501 in b" in found.first.summary
    assert found.growth["agreement"].to_pylist().count("different") > 10
    assert any("statistics alone" in each for each in found.caveats) == statistics


@ways
@both_bases
def test_a_wrong_kernel_is_found_among_rounding_errors(trained, dump, statistics):
    a, b = trained("a", dump=dump), trained("b", dump=dump, matmul=precisely, tanh=lambda x: np.tanh(x) * 1.002)
    first = dumpline.compare(a, b, statistics=statistics).first
    assert (first.kind, first.step, flat(first.node)) == ("operator", 0, flat(f"{MIDDLE}/Tanh-op0"))
    assert first.evidence["tensor"]["error"] == pytest.approx(0.002, rel=0.05)


def test_the_errors_are_those_that_numpy_finds(trained):
    a, b = trained("a"), trained("b", scale=0.6)
    rows = [row for row in dumpline.compare(a, b).growth.to_pylist() if row["basis"] == "values"]
    assert {row["step"] for row in rows} == {0, 1, 2}
    for row in rows[::7]:
        tensor = f"{row['node']}:{row['side']}:{row['slot']}"
        x, y = (run.value(tensor, step=row["step"]).read().astype(np.float64).ravel() for run in (a, b))
        assert row["error"] == pytest.approx(np.abs(x - y).sum() / np.abs(x).sum())
        assert row["max_abs_error"] == pytest.approx(np.abs(x - y).max())
        assert row["max_rel_error"] == pytest.approx((np.abs(x - y) / np.abs(x)).max())
        assert row["cosine"] == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y))


@ways
def test_another_seed_shows_in_the_first_layers_weights(trained, dump):
    first = dumpline.compare(trained("a", dump=dump), trained("b", dump=dump, seed=1)).first
    assert (first.kind, flat(first.node)) == ("input", flat("Default/net-Net/layer0-Dense/MatMul-op0"))
    assert "weight" in first.summary


@ways
@both_bases
@pytest.mark.parametrize("change", [{"half": True}, {"matmul": precisely}], ids=["float16", "another device"])
def test_rounding_is_no_difference(trained, dump, statistics, change):
    a, b = trained("a", dump=dump), trained("b", dump=dump, **change)
    found = dumpline.compare(a, b, statistics=statistics)
    assert found.status == "same"
    assert 0 < found.identical < found.pairs == a.verdict.tensors
    assert all(each.run == "b" and "Cast" in each.node for each in found.unmatched)
    assert dumpline.compare(a, b, statistics=statistics, tolerance=0).status == "different"


def test_a_constant_is_found_across_precisions(trained):
    first = dumpline.compare(trained("a"), trained("b", half=True, scale=0.505)).first
    assert (first.kind, first.node) == ("constant", f"{MIDDLE}/Mul-op0")


@pytest.mark.parametrize("dump", list(DUMPS.values())[:3], ids=list(DUMPS)[:3])
def test_an_inserted_operator_renumbers_the_next_and_is_named_itself(trained, dump):
    a, b = trained("a", dump=dump), trained("b", dump=dump, extra=1.5)
    found, inserted = dumpline.compare(a, b), flat(f"{MIDDLE}/Mul-op0")
    assert (found.first.kind, found.first.node, flat(found.first.other_node)) == ("structure", None, inserted)
    assert found.first.source == (f"{SCRIPT}:{EXTRA_LINE}" if dump.get("with_graph", True) else None)
    assert {(each.run, flat(each.node), each.count) for each in found.unmatched} == {("b", inserted, 3)}
    mirrored = dumpline.compare(b, a).first
    assert (flat(mirrored.node), mirrored.other_node) == (inserted, None)


def test_a_replaced_operator_is_named_with_its_rival(trained):
    first = dumpline.compare(trained("a"), trained("b", activation="Sin", tanh=np.sin)).first
    assert (first.kind, first.node, first.other_node) == ("structure", f"{MIDDLE}/Tanh-op0", f"{MIDDLE}/Sin-op0")
    assert first.source == f"{SCRIPT}:{TANH_LINE}"


@pytest.mark.parametrize("change", [{"extra": 1.0}, {"swap": True}, {"scope": "Default/model-M/shared-Dense"}], ids=str)
def test_a_rewrite_that_changes_no_result_is_the_same(trained, change):
    a = trained("a")
    found = dumpline.compare(a, trained("b", **change))
    assert (found.status, found.pairs) == ("same", a.verdict.tensors)


def test_layers_of_one_shape_line_up_by_their_weights_when_no_name_or_value_helps(trained):
    found = dumpline.compare(trained("a"), trained("b", seed=1, scope="Default/model-M/shared-Dense"))
    partners = dict(zip(*(found.growth[name].to_pylist() for name in ("node", "other_node")), strict=True))
    for number in range(3):
        for op_type in ("MatMul", "Tanh"):
            partner = partners[f"Default/net-Net/layer{number}-Dense/{op_type}-op0"]
            assert partner == f"Default/model-M/shared-Dense/{op_type}-op{number}"
    assert found.unmatched == []


@pytest.mark.parametrize("dump", list(DUMPS.values())[:3], ids=list(DUMPS)[:3])
def test_another_learning_rate_is_the_optimizers_doing(trained, dump):
    first = dumpline.compare(trained("a", dump=dump), trained("b", dump=dump, rate=0.2)).first
    assert (first.kind, first.step) == ("operator", 0)
    assert flat(first.node) == flat("Default/optimizer-SGD/ApplyGradientDescent-op0")


def test_an_error_that_starts_within_the_tolerance_is_traced_back_to_its_start(trained):
    a, b = trained("a", steps=30), trained("b", steps=30, rate=0.10004, since=2)
    found = dumpline.compare(a, b)
    assert (found.first.kind, found.first.step) == ("drift", 2)
    assert found.first.node == "Default/optimizer-SGD/ApplyGradientDescent-op0"
    passed = found.first.evidence["exceeds"]["step"]
    assert passed > 2
    assert sorted(set(found.growth["step"].to_pylist())) == [2, *range(passed, passed + 5)]


def test_the_rank_on_which_it_began_comes_before_those_that_it_reached(trained):
    a, b = trained("a", ranks=3), trained("b", ranks=3, odd_rank=2, scale=0.6, since=1)
    found = dumpline.compare(a, b)
    assert (found.first.rank, found.first.step, found.first.node) == (2, 1, f"{MIDDLE}/Mul-op0")
    assert set(found.growth["rank"].to_pylist()) == {2}
    assert dumpline.compare(a, b, rank=0).first.node == "Default/optimizer-SGD/AllReduce-op0"
    assert dumpline.compare(a, b, step=0).status == "same"


def test_a_dump_of_some_operators_lines_up_with_a_whole_one(trained):
    a, b = trained("a"), trained("b", dump={"kernels": ["Tanh"]})
    found = dumpline.compare(a, b)
    assert (found.status, found.identical) == ("same", b.verdict.tensors)
    assert sum(each.count for each in found.unmatched) == a.verdict.tensors - b.verdict.tensors
    first = dumpline.compare(a, trained("c", dump={"kernels": ["Tanh"]}, scale=0.6)).first
    assert (first.kind, first.node) == ("input", "Default/net-Net/layer2-Dense/Tanh-op0")
    assert "not dumped" in first.summary


def test_a_constant_is_named_at_its_forward_reader_though_a_backward_one_ran_first(tmp_path):
    for name, scale in {"a": 2, "b": 3}.items():
        tape = Tape({})
        x, constant = tape.input(np.ones(4, np.float32)), tape.constant(scale)
        for scope in ("Gradients/Default/net-Net", "Default/net-Net"):
            tape.scope = scope
            tape("Mul", x, constant)
        tape.write(tmp_path / name, 0)
    runs = (dumpline.analyze(tmp_path / name, store=tmp_path / "store", concurrency=1) for name in "ab")
    assert dumpline.compare(*runs).first.node == "Default/net-Net/Mul-op0"
