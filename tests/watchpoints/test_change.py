"""Conditions on the change since the previous step."""

import numpy as np
import pytest

from dumpline.watchpoints.linking import check_change
from dumpline.watchpoints.reasons import Reason
from tests.watchpoints.tables import Step, cells, reported, watch


def link(watchpoints, now, before):
    return check_change(watchpoints, now.table, before.table, now.read, before.read)


def test_a_change_is_taken_element_by_element_and_names_the_step_it_is_from():
    p = np.random.default_rng(1).standard_normal(300_000).astype(np.float32)
    x = p[::-1]  # the same statistics
    found = link(watch("weight_change_too_large"), Step({"w": x}, step=7), Step({"w": p}, step=3))
    ratio = np.abs(x.astype(float) - p).mean() / (np.abs(p.astype(float)).mean() + 1e-9)
    assert cells(found.hits, "step", "previous_step", "actual") == [(7, 3, pytest.approx(ratio, rel=1e-6))]


def test_each_pair_is_read_once_for_all_tolerances_and_equal_ones_not_at_all():
    before = Step({"same": [1.0, 2.0], "near": [1.0, 2.0], "far": [1.0, 2.0]})
    now = Step({"far": [1.0, 9.0], "same": [1.0, 2.0], "near": [1.0, 2.5]}, step=1)
    loose, strict = watch("weight_not_changed", name="loose", rtol=0.25), watch("weight_not_changed", name="strict")
    found = link(loose + strict + watch("weight_change_too_small", name="slow"), now, before)
    assert cells(found.hits, "node", "watchpoint", "actual") == [
        *(("same", name, 0) for name in ("loose", "strict", "slow")),
        ("near", "loose", 0.25),
    ]
    assert (now.asked, before.asked) == ([0, 2], [2, 1])


def test_tensors_are_paired_by_key_and_those_that_share_one_in_order():
    before = Step({"a-op1": ([1.0], {"key": "a"}), "a-op2": ([4.0], {"key": "a"})})
    now = Step({"a-op8": ([2.0], {"key": "a"}), "a-op9": ([6.0], {"key": "a"})}, step=1)
    found = link(watch("weight_change_too_large", epsilon=0, select={"glob": "*9"}), now, before)
    assert cells(found.hits, "node", "actual") == [("a-op9", 0.5)]


def test_a_pair_that_cannot_be_compared_says_why():
    before = Step({"nan": [1.0], "was": [np.inf], "turned": np.ones((2, 3)), "told": reported(max=1.0)})
    now = Step({"new": [1.0], "nan": [np.nan], "was": [1.0], "turned": np.ones((3, 2)), "told": reported(max=1.0)})
    found = link(watch("weight_not_changed"), now, before)
    reasons = [Reason.NO_PREVIOUS, Reason.NAN, Reason.PREVIOUS_NON_FINITE, Reason.RESHAPED, Reason.NO_VALUES]
    assert (len(found.hits), cells(found.unchecked, "code")) == (0, reasons)


def test_reported_hashes_show_a_weight_that_has_not_changed():
    steps = [Step({"w": reported(fingerprint=7)}, step=step) for step in (1, 0)]
    found = link(watch("weight_not_changed") + watch("weight_change_too_small"), *steps)
    assert (cells(found.hits, "actual"), len(found.unchecked)) == ([0, 0], 0)


def test_without_epsilon_a_move_from_zero_is_infinite_and_none_is_zero():
    before, now = Step({"moves": [0.0], "stays": [0.0]}), Step({"moves": [1.0], "stays": [-0.0]}, step=1)
    found = link(watch("weight_change_too_large", epsilon=0) + watch("weight_change_too_small", epsilon=0), now, before)
    assert cells(found.hits, "node", "actual") == [("moves", np.inf), ("stays", 0)]
