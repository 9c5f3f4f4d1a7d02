import random
import re

import pytest

from dumpline.formats.passes.ir import parse_ir
from dumpline.graph.diff import diff
from tests.graph.sketch import chain, parsed, sketch, tensor


def compare(before, after):
    return diff(parsed(before), parsed(after), ("before", "after"))


def block(*, first=0):
    operators = [("Mul", "x", "w"), ("Mul", 1, "w"), ("ReLU", 2), ("Add", 3, 1)]
    named = [(f"Default/{kind}-op{first + at}", *inputs) for at, (kind, *inputs) in enumerate(operators)]
    return sketch(*named, parameters=["x", "w"])


def test_renumbering_is_no_difference():
    found = compare(block(), block(first=1))
    assert (found.added, found.removed, found.changed, found.unchanged) == ((), (), (), 4)


def test_an_inserted_operator_changes_only_its_consumer():
    after = sketch(
        ("Default/Mul-op7", "x", "w"),
        ("Default/Cast-op0", 1),
        ("Default/Mul-op0", 2, "w"),
        ("Default/ReLU-op9", 3),
        ("Default/Add-op9", 4, 1),
        parameters=["x", "w"],
    )
    found = compare(block(), after)
    assert ([each.name for each in found.added], found.removed) == (["Default/Cast-op0"], ())
    (change,) = found.changed
    assert (change.former_name, change.name) == ("Default/Mul-op1", "Default/Mul-op0")
    assert change.differences == {"inputs": (["Default/Mul-op0", "w"], ["Default/Cast-op0", "w"])}
    assert [each.name for each in compare(after, block()).removed] == ["Default/Cast-op0"]


def test_swapped_arguments_attributes_and_shapes_are_changes():
    after = block()
    after.node[1].attribute.add(name="fused", value={"dtype": 1, "bool_val": True})
    after.node[2].output_type.CopyFrom(type(after.node[2].output_type)(**tensor(8, dtype=10)))
    after.node[3].input.reverse()
    assert {each.name: each.differences for each in compare(block(), after).changed} == {
        "Default/Mul-op1": {"attributes": ({}, {"fused": True})},
        "Default/ReLU-op2": {"outputs": ((("float32", (2, 4)),), (("float16", (8,)),))},
        "Default/Add-op3": {
            "inputs": (["Default/ReLU-op2", "Default/Mul-op0"], ["Default/Mul-op0", "Default/ReLU-op2"])
        },
    }


def test_a_constants_value_counts_and_its_name_does_not():
    def scaled(key, value):
        return sketch(("Default/Mul-op0", "x", key), parameters=["x"], constants={key: value})

    assert compare(scaled("cst1", 2), scaled("cst5", 2)).changed == ()
    assert compare(scaled("cst1", 2), scaled("cst1", 3)).changed[0].differences == {"inputs": (["x", 2], ["x", 3])}


def test_a_call_is_the_same_whether_or_not_the_file_gives_its_scope():
    text = b"subgraph @main() {\n  %0(f) = Partial(@main)\n  %1(y) = %0()\n      # NAME\n  Return(%1)\n}\n"
    before, after = (parse_ir(text.replace(b"NAME", each)) for each in (b"Scope: (a/b)", b"Fullname with scope: (7)"))
    assert before.names != after.names
    assert diff(before, after, ("before", "after")).unchanged == 2


def test_long_chains_and_cycles_are_compared_without_recursion():
    assert len(compare(chain(3_000), chain(3_001)).added) == 1
    cycle = sketch(("Default/Neg-op0", 2), ("Default/Abs-op0", 1, "missing"))
    assert compare(cycle, cycle).unchanged == 2


@pytest.mark.parametrize(
    ("folder", "before", "after"),
    [
        ("save_graphs_1_10", "10_py_opt_0081.ir", "11_auto_monad_reorder_0084.ir"),
        ("save_graphs_2_0", "09_optimize_0821.ir", "10_auto_monad_reorder_0823.ir"),
        ("save_graphs_2_10", "13_optimize_1029.ir", "16_auto_monad_reorder_1035.ir"),
    ],
)
def test_a_real_pass_adds_one_tensor_move_whatever_the_numbers(corpus, folder, before, after):
    old, new = ((corpus / "mindspore" / folder / name).read_bytes() for name in (before, after))
    numbers = iter(random.Random(0).sample(range(10**6), 10**4))
    new = re.sub(rb"-op\d+", lambda _: b"-op%d" % next(numbers), new)
    found = diff(parse_ir(old), parse_ir(new), (before, after))
    assert ([each.type for each in found.added], found.removed) == (["TensorMove"], ())
    assert all("TensorMove" in str(each.differences["inputs"][1]) for each in found.changed)
    assert found.unchanged + len(found.changed) == 98
