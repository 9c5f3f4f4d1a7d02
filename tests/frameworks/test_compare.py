"""`compare` on jobs that really train, with one thing changed at a time."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import dumpline
from tests.frameworks.zoo import golden
from tests.frameworks.zoo.cases import code_at

MINDSPORE_JOB, TORCH_JOB = (Path(__file__).with_name(name) for name in ("compare_job.py", "compare_torch_job.py"))
MINDSPORE_VARIANTS = ["base", "constant_outputs", "inserted", "half"]
VARIANTS = ["base", "checkpoint_constant", "checkpoint", "reentrant", "bfloat16", "seed", "inserted"]
CONSTANT_AT = {
    "recorder-module-tensor": "shared.gate/Gate-op0",
    "recorder-operator-statistics": "shared.gate/mul-op0",
    "msprobe-mix-statistics": "Tensor.__mul__.4.forward",
}
FORGETFUL = "recorder-module-tensor-checkpoint_forgetful"
BETA = "recorder-module-tensor-reentrant_beta"
ways = pytest.mark.parametrize("way", CONSTANT_AT)


@pytest.fixture(scope="module")
def run():
    cases = [f"{way}-{variant}" for way in CONSTANT_AT for variant in VARIANTS]
    with tempfile.TemporaryDirectory() as folder:  # MindSpore refuses a dot in the path
        commands = [[MINDSPORE_JOB, folder, *MINDSPORE_VARIANTS], [TORCH_JOB, folder, *cases, FORGETFUL, BETA]]
        jobs = [subprocess.Popen([sys.executable, *each], cwd=folder, stdout=subprocess.DEVNULL) for each in commands]
        assert [job.wait() for job in jobs] == [0, 0]
        yield lambda case: dumpline.analyze(Path(folder, case), store=Path(folder, "store"), concurrency=1)


PAIRS = [("base", variant) for variant in MINDSPORE_VARIANTS[1:]]
PAIRS += [(f"{way}-base", f"{way}-{variant}") for way in CONSTANT_AT for variant in VARIANTS[1:]]


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair[1])
def test_each_variant_compares_with_its_base_as_it_did(run, pair):
    for one, other in (pair, pair[::-1]):
        name, found = f"compare/{one} | compare/{other}", dumpline.compare(run(one), run(other))
        golden.check(golden.COMPARISONS, name, golden.of_comparison(name, found.to_dict()))


def test_mindspore_one_constant_is_found_from_outputs_alone(run):
    first = dumpline.compare(run("base"), run("constant_outputs")).first
    assert (first.step, first.evidence["tensor"]["error"]) == (0, pytest.approx(0.02, rel=1e-3))
    assert "# the constant" in code_at(first.source)


def test_mindspore_an_inserted_operator_is_told_from_the_one_that_it_renumbers(run):
    first = dumpline.compare(run("base"), run("inserted")).first
    assert (first.kind, first.node) == ("structure", None)
    assert "# the inserted operator" in code_at(first.source)


def test_mindspore_float16_is_the_same_within_its_rounding(run):
    a = run("base")
    found = dumpline.compare(a, run("half"))
    assert (found.status, found.pairs) == ("same", a.verdict.tensors)
    assert found.identical < found.pairs / 2


@ways
def test_one_constant_gives_the_first_operator_and_not_the_hundreds_after_it(run, way):
    found = dumpline.compare(run(f"{way}-base"), run(f"{way}-checkpoint_constant"))
    assert (found.first.step, found.first.node) == (1, CONSTANT_AT[way])
    assert found.growth["agreement"].to_pylist().count("different") > 200
    if "module" not in way:
        assert "# the constant" in code_at(found.first.source)
        assert found.first.kind == "constant"


@ways
@pytest.mark.parametrize("variant", ["checkpoint", "reentrant"])
def test_checkpointing_a_shared_layer_makes_no_difference(run, way, variant):
    a, b = run(f"{way}-base"), run(f"{way}-{variant}")
    found = dumpline.compare(a, b)
    assert (found.status, dumpline.compare(b, a).status) == ("same", "same")
    assert any(each.recomputed for each in found.unmatched) == ("module" not in way)
    if way.startswith("recorder") and variant == "checkpoint":
        assert found.identical == a.verdict.tensors
        assert all(each.recomputed for each in found.unmatched)


def test_a_checkpoint_that_draws_another_dropout_mask_is_a_difference(run):
    first = dumpline.compare(run("recorder-module-tensor-base"), run(FORGETFUL)).first
    assert (first.step, first.node) == (0, "Gradients/shared.drop/DropoutBackward-op1")


def test_adams_steps_on_rounding_error_are_noise_but_another_beta_is_not(run):
    base = run("recorder-module-tensor-base")
    rows = dumpline.compare(base, run("recorder-module-tensor-reentrant"), step=1).growth.to_pylist()
    assert "Optimizer/first.mix.bias/AdamW-op0" in {row["node"] for row in rows if row["agreement"] == "noise"}
    first = dumpline.compare(base, run(BETA)).first
    assert (first.kind, first.step, first.node) == ("constant", 0, "Optimizer/shared.norm.weight/AdamW-op0")
    rows = dumpline.compare(base, run(BETA), step=1).growth.to_pylist()
    assert "Optimizer/embed.weight/AdamW-op0" in {row["node"] for row in rows if row["agreement"] == "different"}


@ways
def test_bfloat16_is_the_same_within_its_rounding(run, way):
    a, b = run(f"{way}-base"), run(f"{way}-bfloat16")
    found = dumpline.compare(a, b)
    assert (found.status, dumpline.compare(b, a).status) == ("same", "same")
    assert found.pairs > 0.95 * a.verdict.tensors
    assert dumpline.compare(a, b, tolerance=1e-4).first.evidence["tensor"]["other_dtype"] == "bfloat16"


@ways
def test_another_seed_shows_in_the_first_weight_and_all_lines_up(run, way):
    found = dumpline.compare(run(f"{way}-base"), run(f"{way}-seed"))
    assert (found.first.kind, found.first.step, found.unmatched) == ("input", 0, [])
    assert "the weight embed.weight" in found.first.summary


@pytest.mark.parametrize("way", list(CONSTANT_AT)[1:])
def test_an_inserted_call_shifts_the_counters_and_is_named_itself(run, way):
    a = run(f"{way}-base")
    found = dumpline.compare(a, run(f"{way}-inserted"))
    assert (found.first.kind, found.first.step, found.first.node) == ("structure", 1, None)
    assert "# the inserted operator" in code_at(found.first.source)
    assert found.pairs == a.verdict.tensors
