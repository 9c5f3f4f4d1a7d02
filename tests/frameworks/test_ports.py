"""`compare` on PyTorch models and their MindSpore ports, faithful or with one slip."""

import json
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

import dumpline
from dumpline.errors import BadArgument
from tests import shell

ROOT = Path(__file__).parents[2]
ORIGINALS = ["module-tensors", "operator-statistics"]
MODES = ["module-statistics", "compiled-tensors", "operator-tensors"]
SLIPS = {
    "cnn-padding": ("constant", "conv", {"padding": [[1, 1], "same"]}),
    "cnn-momentum": ("constant", "bn", {"momentum": [0.1, 0.9]}),
    "cnn-unloaded": ("input", "bn", None),
    "cnn-activation": ("structure", "act", None),
    "transformer-epsilon": ("constant", "blocks.1.norm2", {"eps": [1e-5, 1e-7]}),
    "transformer-gelu": ("constant", "blocks.1.act", {"approximate": ["none", "tanh"]}),
}
SLIPPED = [(slip, mode) for slip in SLIPS for mode in MODES[:2]]
SLIPPED += [("cnn-padding", "operator-tensors"), ("cnn-momentum", "operator-tensors")]
MORE_SLIPS = {
    "cnn-bias": ("structure", "conv", "has the weight conv.bias only in cnn-bias"),
    "cnn-mode": ("constant", "stem.1", "set_train()"),
    "cnn-data": ("input", "stem.0", "The input Input/x differs"),
    "cnn-gradient": ("operator", "stem.1", "it is 0.5 times as large"),
    "cnn-rate": ("constant", "stem.0", "its lr is 0.05 in torch-cnn-none-module-tensors and 0.1 in"),
    "cnn-nesterov": ("operator", "stem.0", "Compare the optimizers"),
    "transformer-transposed": ("input", "blocks.1.attention.out", "Was it transposed?"),
    "transformer-scale": ("operator", "blocks.1.attention", "The code of blocks.1.attention"),
    "stock-dropout": ("constant", "layer.self_attn", "its p is 0 in torch-stock-none-module-tensors and 0.1 in"),
}
FAITHFUL = [f"{model}-none-{mode}" for model in ("cnn", "transformer") for mode in MODES]
FAITHFUL += ["renamed-none-module-statistics", "stock-none-module-statistics"]
REORDERED = "transformer-reordered-module-statistics"


@pytest.fixture(scope="module")
def folder():
    originals = [f"{model}-none-{way}" for model in ("cnn", "transformer", "stock") for way in ORIGINALS]
    originals += ["stock-dropout-module-statistics", "transformer-bfloat16-module-statistics"]
    ports = [*FAITHFUL, *(f"{slip}-{mode}" for slip, mode in SLIPPED), REORDERED]
    ports += [f"{slip}-module-tensors" for slip in MORE_SLIPS]
    with tempfile.TemporaryDirectory() as made:  # MindSpore refuses a dot in the path
        for job, cases in (("torch_jobs", originals), ("mindspore_jobs", ports)):
            subprocess.run([sys.executable, "-m", f"tests.frameworks.ports.{job}", made, *cases], cwd=ROOT, check=True)
        yield Path(made)


@pytest.fixture(scope="module")
def run(folder):
    return cache(lambda case: dumpline.analyze(folder / case, store=folder / "store", concurrency=1))


def original(port, way="module-tensors"):
    return f"torch-{port.split('-')[0].replace('renamed', 'cnn')}-none-{way}"


@pytest.mark.parametrize("port", FAITHFUL)
def test_a_faithful_port_is_the_same(run, port):
    for found in (
        dumpline.compare(run(original(port)), run(port)),
        dumpline.compare(run(port), run(original(port, "operator-statistics"))),
    ):
        assert (found.status, found.first, found.steps, found.unmatched) == ("same", None, [0, 1], [])
        assert {"activation", "gradient", "weight"} <= set(found.growth["role"].to_pylist())


def test_a_layer_is_paired_with_its_last_operator_and_a_weight_with_its_alias(run):
    growth = dumpline.compare(run(original("cnn")), run("cnn-none-compiled-tensors")).growth.to_pylist()
    partners = {row["node"]: row["other_node"] for row in growth if row["side"] == "output"}
    assert "/0-Conv2d/BiasAdd-op" in partners["stem.0/Conv2d-op0"]
    assert "/conv-Conv2d/Conv2D-op" in partners["conv/Conv2d-op0"]
    assert "/head-Dense/BiasAdd-op" in partners["head/Linear-op0"]
    assert (partners["bn.weight"], partners["bn.bias"]) == ("bn.gamma", "bn.beta")


@pytest.mark.parametrize(("slip", "mode"), SLIPPED)
def test_a_usual_slip_is_named_at_its_layer_with_both_settings(run, slip, mode):
    for way in ORIGINALS:
        first = dumpline.compare(run(original(slip, way)), run(f"{slip}-{mode}")).first
        assert (first.kind, first.evidence["layer"], first.evidence.get("settings")) == SLIPS[slip]
        assert first.node.startswith(f"{first.evidence['layer']}/")


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        ("cnn-padding", "conv (Conv): its padding is 1 in A and 'same' (0 before and 1 after) in B"),
        ("cnn-unloaded", "bn reads the weight bn.weight (bn.gamma in B), which is all 1 in B. Was it loaded?"),
        ("cnn-activation", "act runs ReLU in A and LeakyReLU in B"),
        ("transformer-epsilon", "blocks.1.norm2 (LayerNorm): its eps is 1e-05 in A and 1e-07 in B"),
    ],
)
def test_a_compiled_slip_is_told_in_the_terms_of_the_source(run, slip, words):
    found = dumpline.compare(run(original(slip)), run(f"{slip}-compiled-tensors"))
    assert found.first.summary.replace(found.run, "A").replace(found.other_run, "B").startswith(words)


@pytest.mark.parametrize("slip", MORE_SLIPS)
def test_other_slips_are_named_too(run, slip):
    kind, layer, words = MORE_SLIPS[slip]
    first = dumpline.compare(run(original(slip)), run(f"{slip}-module-tensors")).first
    assert (first.kind, first.evidence["layer"]) == (kind, layer)
    assert words in first.summary


def test_dropout_in_both_is_no_difference_but_ends_the_comparison(run):
    found = dumpline.compare(run("torch-stock-dropout-module-statistics"), run("stock-dropout-module-tensors"))
    assert found.status == "incomplete"
    assert "drops elements at random in layer.self_attn" in found.problems[0].reason


def test_a_coarser_type_is_no_difference_and_hides_no_setting(run):
    coarse = run("torch-transformer-bfloat16-module-statistics")
    assert dumpline.compare(coarse, run("transformer-none-compiled-tensors")).status == "same"
    assert dumpline.compare(coarse, run("transformer-gelu-compiled-tensors")).first.evidence["layer"] == "blocks.1.act"


def test_a_later_step_can_be_compared_alone(run):
    port = "transformer-none-compiled-tensors"
    assert dumpline.compare(run(original(port)), run(port), step=1).status == "same"


def test_pynative_and_compiled_runs_of_one_port_are_compared_by_layer(run):
    eager = run("cnn-none-operator-tensors")
    assert dumpline.compare(eager, run("cnn-none-compiled-tensors")).status == "same"
    assert dumpline.compare(eager, run("cnn-momentum-compiled-tensors")).first.evidence["layer"] == "bn"


def test_unrelated_networks_are_never_the_same(run):
    assert dumpline.compare(run(original("cnn")), run("stock-none-module-statistics")).status != "same"


def test_a_map_pairs_what_names_values_and_order_cannot(run):
    runs, prefix = (run(original(REORDERED)), run(REORDERED)), "blocks.1.attention"
    guessed = dumpline.compare(*runs).first
    assert guessed.evidence["weights"] == [f"{prefix}.query.weight", f"{prefix}.k.weight"]
    assert guessed.summary.endswith("Was it loaded?")
    mapped = dumpline.compare(*runs, map={"blocks.*.attention.query": "blocks.*.attention.q"})
    assert mapped.first.evidence["weights"] == [f"{prefix}.query.weight", f"{prefix}.q.weight"]


def test_the_command_takes_a_map_saved_on_windows(run, folder):
    path = folder / "map.yaml"
    path.write_bytes("blocks.1.attention.query: blocks.1.attention.q\r\n".encode("utf-8-sig"))
    names = [run(case).name for case in (original(REORDERED), REORDERED)]
    result = shell.dumpline("compare", *names, "--map", path, "--json", "--store", folder / "store", status=1)
    assert json.loads(result.stdout)["first"]["other_node"] == "blocks.1.attention.q/Dense-op0"


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ({"stem": "feature"}, "has no module or weight named feature. Did you mean features?"),
        ({"features": "stem"}, "The names of torch-cnn-none-module-tensors go on the left"),
        ({"stem.1": "bn", "bn": "bn"}, "both stem.1 and bn are mapped to bn"),
    ],
)
def test_a_map_that_does_not_fit_the_runs_is_refused(run, names, words):
    with pytest.raises(BadArgument, match=words):
        dumpline.compare(run(original("cnn")), run("renamed-none-module-statistics"), map=names)
