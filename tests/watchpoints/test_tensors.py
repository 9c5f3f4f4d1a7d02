"""Conditions on one tensor."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dumpline.errors import BadFile
from dumpline.model.tensors import Reported
from dumpline.watchpoints.checking import check_tensors
from dumpline.watchpoints.hits import HITS, UNCHECKED
from dumpline.watchpoints.loading import load_file
from dumpline.watchpoints.raw import no_values
from dumpline.watchpoints.reasons import Reason, explain
from tests.watchpoints.tables import Step, cells, joined, reported, watch

X = np.array([-8.0, 0.0, 0.0, 1.0, 2.0])
UNIT = {"range_start_inclusive": -1, "range_end_inclusive": 1}


def test_a_hit_has_its_place_and_numbers_and_what_could_not_be_checked_is_apart():
    step = Step({"calm": [1.0], "nan": [np.nan, np.inf, 9.0], "big": ([7.0], {"slot": 2})}, rank=3, step=5)
    found = check_tensors(watch("tensor_too_large", name="w", severity="note", max_gt=5), step.table)
    assert (found.hits.schema, found.unchecked.schema, found.selected) == (HITS, UNCHECKED, {"w": 3})
    names = ("watchpoint", "condition", "severity", "rank", "step", "node", "slot", "parameter", "threshold", "actual")
    assert cells(found.hits, *names) == [("w", "tensor_too_large", "note", 3, 5, "big", 2, "max_gt", 5, 7)]
    assert cells(found.unchecked, "node", "code", "reason") == [("nan", 3, "it holds NaN; it holds Inf")]
    assert all(map(explain, Reason))


@pytest.mark.parametrize(
    ("statistic", "value"),
    {
        "min": -8,
        "max": 2,
        "mean": -1,
        "abs_mean": 2.2,
        "abs_max": 8,
        "max_min": 10,
        "std": X.std(),
        "l2": 69**0.5,
        "rms": 13.8**0.5,
        "count": 5,
        "zero_count": 2,
        "zero_percentage": 40,
        "negative_count": 1,
        "negative_percentage": 20,
        "non_finite_count": 0,
    }.items(),
)
def test_a_threshold_takes_any_statistic(statistic, value):
    found = check_tensors(watch("threshold", statistic=statistic, gt=value - 0.1, lt=value - 0.1), Step({"x": X}).table)
    assert cells(found.hits, "parameter", "actual") == [(f"{statistic}_gt", pytest.approx(value))]


def test_only_ge_and_le_include_the_threshold():
    found = check_tensors(watch("threshold", statistic="max", gt=2, ge=2, lt=2, le=2), Step({"x": X}).table)
    assert cells(found.hits, "parameter") == ["max_ge", "max_le"]


def test_a_threshold_sees_past_non_finite_values_when_it_counts_them_or_is_told_to():
    table = Step({"mask": [-np.inf, 3.0, -3.0]}).table
    assert cells(check_tensors(watch("threshold", statistic="rms", gt=1), table).unchecked, "code") == [Reason.INF]
    told = check_tensors(watch("threshold", statistic="rms", gt=1, finite_only=True), table)
    assert cells(told.hits, "actual") == [pytest.approx(3)]
    assert cells(check_tensors(watch("threshold", statistic="neg_inf_count", gt=0), table).hits, "actual") == [1]


def test_initialization_looks_at_weights_in_step_0_unless_told_otherwise():
    tensors = {"bias": [0.0, 0.0], "wide": [9.0, 0.0], "output": ([0.0], {"role": "activation"})}
    table = joined([Step(tensors), Step(tensors, step=1)])
    assert cells(check_tensors(watch("weight_initialization"), table).hits, "step", "node") == [(0, "bias")]
    other = watch("weight_initialization", zero_percentage_ge=None, max_gt=5, select={"steps": 1})
    assert cells(check_tensors(other, table).hits, "step", "node") == [(1, "wide")]


def test_reported_statistics_decide_what_they_can_and_leave_the_rest_unchecked():
    step = Step(
        {
            "zero": reported(min=0.0, max=0.0, mean=0.0),
            "signs": reported(min=-1.0, max=1.0, mean=0.0),
            "negative": reported(min=-4.0, max=-1.0, mean=-2.0),
            "silent": Reported(4),
            "nan": Reported(4, has_nan=True),
        }
    )

    def outcome(condition, **keys):
        found = check_tensors(watch(condition, **keys), step.table, step.read)
        return cells(found.hits, "node", "actual"), dict(cells(found.unchecked, "node", "code"))

    lacking = {"silent": Reason.NO_STATISTIC, "nan": Reason.NAN}
    assert outcome("tensor_all_zero") == ([("zero", 100)], lacking)
    assert outcome("tensor_all_zero", zero_percentage_ge=50)[1] == lacking | {"signs": Reason.NO_STATISTIC}
    assert outcome("tensor_too_large", abs_mean_gt=1) == ([("negative", 2)], lacking | {"signs": Reason.NO_STATISTIC})
    assert outcome("tensor_too_large", abs_mean_gt=1, max_gt=0) == ([("signs", 1), ("negative", 2)], lacking)
    assert outcome("tensor_overflow") == ([("nan", None)], {"silent": Reason.NO_STATISTIC})
    assert outcome("tensor_range", **UNIT, range_percentage_gt=99) == (
        [("zero", 100), ("signs", 100)],
        {"negative": Reason.NO_VALUES, "silent": Reason.NO_VALUES, "nan": Reason.NAN},
    )


def test_operator_overflow_follows_the_records_and_says_once_a_step_that_there_are_none():
    table = joined([Step({"a": [np.nan], "b": [1.0]}, rank=rank, step=step) for step in (0, 1) for rank in (0, 1)])
    found = check_tensors(watch("operator_overflow"), table, overflowed={(1, 0): {"b"}})
    assert (cells(found.hits, "rank", "step", "node"), len(found.unchecked)) == ([(1, 0, "b")], 0)
    found = check_tensors(watch("operator_overflow"), table)
    assert not found.hits
    assert cells(found.unchecked, "step", "rank", "node", "reason") == [
        (step, rank, None, "the dump has no device overflow records") for step in (0, 1) for rank in (0, 1)
    ]


SMALL = st.sampled_from([-2.0, -1.0, -0.5, -0.0, 0.0, 0.5, 1.0, 2.0])


@settings(max_examples=150)
@given(st.lists(st.lists(SMALL, min_size=1, max_size=4), min_size=8, max_size=8), SMALL, SMALL)
def test_a_range_is_counted_exactly_whether_or_not_the_values_are_read(tensors, a, b):
    step, (start, end) = Step(dict(zip("abcdefgh", tensors, strict=True))), sorted([a, b])
    keys = {"range_start_inclusive": start, "range_end_inclusive": end, "range_percentage_gt": 0}
    found = check_tensors(watch("tensor_range", **keys), step.table, step.read)
    shares = [100 * sum(start <= x <= end for x in each) / len(each) for each in tensors]
    assert cells(found.hits, "node", "actual") == [each for each in zip("abcdefgh", shares, strict=True) if each[1]]
    assert step.asked == sorted(set(step.asked))


def test_the_recommended_set_reads_no_values_of_ordinary_activations():
    x = np.random.default_rng(0).standard_normal(100)
    kinds = {"ReLU": np.maximum(x, 0), "Tanh": np.tanh(x), "Sigmoid": 1 / (1 + np.exp(-x))}
    tensors = {name: (values, {"op_type": name}) for name, values in kinds.items()}
    tensors |= {"dead": (x * 0, {"op_type": "ReLU"}), "stuck": (np.sign(x), {"op_type": "Tanh"})}
    step = Step(tensors, role="activation")
    found = check_tensors(load_file("recommended").watchpoints, step.table, step.read)
    assert step.asked == [4]
    assert cells(found.hits, "node", "watchpoint", "actual") == [
        ("dead", "recommend_tensor_all_zero_watchpoint", 100),
        ("dead", "recommend_relu_activation_range_watchpoint", 100),
        ("stuck", "recommend_tanh_activation_range_watchpoint", 0),
    ]


@pytest.mark.parametrize("scale", [1, 1024])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_overflow_and_underflow_agree_with_a_real_cast_at_the_very_limits(dtype, scale):
    kind = np.dtype(getattr(ml_dtypes, dtype, dtype))
    info = ml_dtypes.finfo(kind)
    top, least = float(info.max), float(info.smallest_subnormal)
    halfway = np.array([least / 2, top + 2.0 ** np.floor(np.log2(top)) * float(info.eps) / 2], np.float32)
    edges = np.concatenate([halfway, np.nextafter(halfway, 0), np.nextafter(halfway, np.inf), np.float32([0, 1, top])])
    tensors = {f"t{at}": each for at, each in enumerate([*edges[:, None], *-edges[:, None], edges, -edges])}
    step = Step({name: each.astype(np.float64) / scale for name, each in tensors.items()})
    with np.errstate(all="ignore"):
        cast = {name: each.astype(kind).astype(np.float32) for name, each in tensors.items()}
    lost = {
        "cast_overflow": {name: ~np.isfinite(each) for name, each in cast.items()},
        "cast_underflow": {name: (each == 0) & (tensors[name] != 0) for name, each in cast.items()},
    }
    for condition, masks in lost.items():
        found = check_tensors(watch(condition, dtype=dtype, scale=scale), step.table, step.read)
        shares = {name: 100 * each.mean() for name, each in masks.items() if each.any()}
        assert len(shares) >= 4 and dict(cells(found.hits, "node", "actual")) == pytest.approx(shares)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int64, np.complex64])
def test_a_large_tensor_is_read_once_for_all_watchpoints(dtype):
    step = Step({"x": np.tile([0, 1, 3, 70_000], 100_000).astype(dtype)})
    watchpoints = watch("cast_overflow") + watch("tensor_range", **UNIT, range_percentage_gt=0)
    assert (cells(check_tensors(watchpoints, step.table, step.read).hits, "actual"), step.asked) == ([25, 50], [0])


def failing(error):
    yield memoryview(bytes(8))
    raise error


@pytest.mark.parametrize("read", [no_values, lambda _: ("float64", failing(BadFile("is cut short")))])
def test_values_that_are_gone_or_changed_leave_the_tensor_unchecked(read):
    found = check_tensors(watch("tensor_range", **UNIT, range_percentage_gt=0), Step({"x": X}).table, read)
    assert (len(found.hits), cells(found.unchecked, "code")) == (0, [Reason.NO_VALUES])


def test_an_error_that_may_pass_is_not_taken_for_lost_values():
    values = "float64", failing(TimeoutError())
    with pytest.raises(TimeoutError):
        check_tensors(watch("tensor_range", **UNIT, range_percentage_gt=0), Step({"x": X}).table, lambda _: values)
