"""Choosing tensors."""

import pytest

from dumpline.watchpoints.checking import check_ranks, check_tensors
from dumpline.watchpoints.folding import History, check_history
from dumpline.watchpoints.hits import merged
from dumpline.watchpoints.linking import check_change
from dumpline.watchpoints.loading import load_file
from tests.watchpoints.tables import Step, cells, joined, watch

NODES = {
    "Default/net/Mul-op1": {"op_type": "Mul"},
    "Default/net_2/MatMul-op2": {"op_type": "MatMul"},
    "Gradients/Default/net/Mul-op3": {"op_type": "Mul", "role": "gradient"},
    "Default_net_Add-op4": {},
    "layers.1.weight": {"role": "weight"},
    "layers.10.weight": {"role": "weight"},
    "make_tuple[9]": {},
    "Default/net/Mul-op7": {"side": "input"},
    "Default/data-8": {"role": "constant"},
}
TABLE = Step({name: ([0.0], own) for name, own in NODES.items()} | {"empty": []}, role="activation").table


@pytest.mark.parametrize(
    ("select", "rows"),
    [
        ({}, [0, 1, 2, 3, 4, 5, 6]),
        ({"scope": "Default/net"}, [0, 3]),
        ({"scope": "default/NET/"}, [0, 3]),
        ({"scope": ["layers.1", "Gradients"]}, [2, 4]),
        ({"scope": "layers.1.weight"}, [4]),
        ({"glob": "*/Mul-op?"}, [0, 2]),
        ({"glob": "Default/net/*"}, [0, 1, 3]),
        ({"glob": "Mul*"}, []),
        ({"glob": "make_tuple[9]"}, [6]),
        ({"regex": r"\.\d{2}\."}, [5]),
        ({"regex": "mul"}, []),
        ({"op_type": "mul"}, [0, 2]),
        ({"op_type": "Mul", "role": "Gradient"}, [2]),
        ({"role": ["weight", "constant"], "exclude": "*.10.*"}, [4, 8]),
        ({"side": "input"}, [7]),
        ({"side": ["input", "output"], "scope": "Default/net"}, [0, 3, 7]),
    ],
)
def test_tensors_are_chosen_by_name_and_kind(select, rows):
    found = check_tensors(watch("tensor_all_zero", select=select), TABLE)
    assert cells(found.hits, "node") == [list(NODES)[row] for row in rows]


@pytest.mark.parametrize("separator", "/_")
@pytest.mark.parametrize(
    ("select", "rows"),
    [
        ({"scope": "Default/network"}, [0, 1]),
        ({"scope": "Default/network/fc1"}, [0]),
        ({"scope": "Default/network-Net/fc1/MatMul"}, [0]),
        ({"scope": "Default/network/fc1-Conv"}, []),
        ({"scope": "Default/network/fc1", "role": "gradient"}, [2]),
        ({"scope": "block-1"}, []),
    ],
)
def test_a_scope_needs_no_class_names_and_finds_its_gradients(select, rows, separator):
    names = [f"Default/network-Net/{each}-Dense/MatMul-op0" for each in ("fc1", "fc10")]
    names = [each.replace("/", separator) for each in (*names, f"Gradients/{names[0]}", "block-1-extra")]
    table = Step({name: ([0.0], {"role": "gradient"} if "Grad" in name else {}) for name in names}, role="activation")
    assert cells(check_tensors(watch("tensor_all_zero", select=select), table.table).hits, "node") == [
        names[row] for row in rows
    ]


@pytest.mark.parametrize(
    ("spans", "numbers"), [(0, [0]), ([1, "3-4"], [1, 3, 4]), ("0, 2 - 3", [0, 2, 3]), ("0|4-", [0, 4, 5]), (2**40, [])]
)
@pytest.mark.parametrize("key", ["rank", "step"])
def test_ranks_and_steps_are_chosen_by_spans(key, spans, numbers):
    table = joined([Step({"x": [0.0]}, **{key: number}) for number in range(6)])
    assert cells(check_tensors(watch("tensor_all_zero", select={f"{key}s": spans}), table).hits, key) == numbers


def test_a_condition_looks_at_its_own_role_unless_another_is_given():
    assert check_tensors(watch("gradient_vanishing", max_lt=1), TABLE).selected == {"gradient_vanishing": 1}
    other = watch("gradient_vanishing", max_lt=1, select={"role": "weight"})
    assert cells(check_tensors(other, TABLE).hits, "node") == ["layers.1.weight", "layers.10.weight"]


def test_what_a_watchpoint_selects_is_counted_over_tables():
    watchpoints = watch("weight_overflow", name="typo", select={"glob": "*.wieght"}) + watch("tensor_overflow")
    found = merged([check_tensors(watchpoints, TABLE), check_tensors(watchpoints, TABLE)])
    assert found.selected == {"typo": 0, "tensor_overflow": 14}


def test_a_table_with_no_rows_gives_nothing():
    watchpoints = load_file("recommended").watchpoints + watch("spike") + watch("replicas_differ")
    table = TABLE.schema.empty_table()
    alone, change = check_tensors(watchpoints, table), check_change(watchpoints, table, table)
    found = merged([alone, change, check_ranks(watchpoints, table), check_history(watchpoints, table, History())])
    assert (len(found.hits), len(found.unchecked), found.selected) == (0, 0, {each.name: 0 for each in watchpoints})
