"""Conditions on a tensor's recent steps."""

import numpy as np
import pytest

from dumpline.model.codec import decode, encode
from dumpline.watchpoints.folding import History, check_history
from dumpline.watchpoints.hits import merged
from dumpline.watchpoints.reasons import Reason
from tests.watchpoints.tables import Step, cells, joined, reported, watch

LOSS = {"select": {"glob": "x"}}


def fold(watchpoints, series, **identity):
    steps = [Step({"x": each}, step=at, role="activation", **identity) for at, each in enumerate(series)]
    return check_history(watchpoints, joined(steps), History())


def test_a_spike_is_measured_against_the_median_of_the_window():
    sizes = np.exp(np.random.default_rng(2).standard_normal(60))
    found = fold(watch("spike", window=6, warm_up=3, ratio_gt=3), -sizes[:, None])
    ratios = {at: sizes[at] / np.median(sizes[max(0, at - 6) : at]) for at in range(3, 60)}
    expected = {at: ratio for at, ratio in ratios.items() if ratio > 3}
    assert len(expected) > 3 and dict(cells(found.hits, "step", "actual")) == pytest.approx(expected)
    assert cells(found.unchecked, "step", "code") == [(at, Reason.SHORT_HISTORY) for at in range(3)]


def test_a_step_with_nan_does_not_enter_the_history_and_zeros_are_no_spike():
    found = fold(watch("spike", window=1), [[0.0], [0.0], [1.0], [np.nan, 1e6], [20.0]])
    assert cells(found.hits, "step", "actual") == [(2, np.inf), (4, 20)]
    assert cells(found.unchecked, "step", "code") == [(0, Reason.SHORT_HISTORY), (3, Reason.NAN)]


def test_a_tensor_is_dead_only_after_enough_steps_in_a_row():
    off, on = [0.0, 0.0], [0.0, 1.0]
    found = fold(watch("dead", for_steps=3), [off, off, on, off, off, off, off, [np.nan, 0.0], off, off])
    assert cells(found.hits, "step", "threshold", "actual") == [(5, 3, 3), (6, 3, 4)]
    assert cells(fold(watch("dead", for_steps=2, zero_percentage_ge=50), [on, on]).hits, "step") == [1]


@pytest.mark.parametrize(
    ("op_type", "function", "steepest"), [("Tanh", np.tanh, 1), ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)), 0.25)]
)
def test_saturation_is_the_functions_mean_slope(op_type, function, steepest):
    x = np.array([-9.0, -5.0, 4.0, 6.0, 12.0])
    slope = ((function(x + 1e-5) - function(x - 1e-5)) / 2e-5).mean() / steepest
    for factor, steps in [(1.001, [2]), (0.999, [])]:
        series = [function(x / 9), function(x), function(x)]
        found = fold(watch("saturated", for_steps=2, slope_lt=slope * factor), series, op_type=op_type)
        assert cells(found.hits, "step") == steps


def test_saturation_of_other_operators_needs_their_limits():
    series = [[0.0, 6.0], [0.0, 7.0], reported(min=0.0, max=6.0, mean=3.0)]
    assert fold(watch("saturated"), series).selected == {"saturated": 0}
    assert cells(fold(watch("saturated", select={"op_type": "Op"}), series).unchecked, "code") == [Reason.NO_LIMITS] * 3
    found = fold(watch("saturated", low=0, high=6, for_steps=1), series)
    assert cells(found.hits, "step") == [0]
    assert cells(found.unchecked, "code") == [Reason.NO_LIMITS, Reason.NO_STATISTIC]


def test_a_plateau_counts_the_steps_since_the_last_real_fall():
    losses = [[4.0], [2.0], [1.99], [np.nan], [2.5], [1.98], [1.0], [1.0]]
    found = fold(watch("loss_plateau", for_steps=2, min_fall=0.05, smoothing=0, **LOSS), losses)
    assert (cells(found.hits, "step", "actual"), cells(found.unchecked, "step")) == ([(4, 2), (5, 3)], [3])


def test_smoothing_keeps_one_lucky_batch_from_making_a_plateau():
    losses = np.concatenate([np.linspace(5, 1, 80), np.ones(120)])
    losses[10] = 2.0
    assert cells(fold(watch("loss_plateau", for_steps=30, smoothing=0, **LOSS), losses[:, None]).hits, "step")[0] == 40
    assert cells(fold(watch("loss_plateau", for_steps=30, **LOSS), losses[:, None]).hits, "step")[0] >= 110


def test_resuming_from_json_after_every_step_changes_nothing():
    rng = np.random.default_rng(3)
    watchpoints = (
        watch("spike", window=4, warm_up=2) + watch("dead", for_steps=2) + watch("loss_plateau", for_steps=2, **LOSS)
    )
    steps = [
        Step(
            {name: [rng.choice([0, 0, 1, 30, np.nan])] for name in rng.permutation([*"wxyz"])[:3]},
            rank,
            step,
            "gradient",
        )
        for step in range(0, 60, 2)
        for rank in (0, 1)
    ]
    whole, saved, pieces = check_history(watchpoints, joined(steps), History()), encode(History()), []
    for step in steps:
        state = decode(History, saved)
        pieces.append(check_history(watchpoints, step.table, state))
        saved = encode(state)
    assert merged(pieces) == whole
    assert set(cells(whole.hits, "condition")) == {"spike", "dead", "loss_plateau"}


def test_each_rank_and_tensor_has_its_own_history_which_outlasts_a_step_without_it():
    dumped = [(0, 0, {"a": [1.0], "b": [50.0]}), (1, 0, {"a": [50.0]}), (0, 1, {"b": [50.0]})]
    dumped += [(0, 2, {"b": [50.0], "a": [50.0]}), (1, 2, {"a": [50.0]})]
    table = joined([Step(tensors, rank, step) for rank, step, tensors in reversed(dumped)])
    found = check_history(watch("spike", warm_up=1), table, History())
    assert cells(found.hits, "rank", "step", "node", "actual") == [(0, 2, "a", 50)]


def test_a_step_cannot_be_folded_twice_but_a_changed_watchpoint_starts_afresh():
    state, table = History(), Step({"x": [0.0]}, role="gradient").table
    check_history(watch("dead", for_steps=2), table, state)
    with pytest.raises(ValueError, match="Step 0 cannot be folded after step 0"):
        check_history(watch("dead", for_steps=2), table, state)
    assert cells(check_history(watch("dead", for_steps=1), table, state).hits, "actual") == [1]
    assert len(state.tracks) == 1
