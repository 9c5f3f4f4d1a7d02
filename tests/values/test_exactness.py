"""Differences and extremes, against Python's own integers, in Python, on the command line and over HTTP."""

import numpy as np
import pytest

from dumpline.query import raw_values
from tests.server.rig import served
from tests.shell import dumpline as shell
from tests.shell import strict_json
from tests.values.test_values import CUBE, HALVES, analyzed

STAMP = 1700000000123456790
PAIRS = [
    (np.int64([STAMP, 5, STAMP + 2, 7]), np.int64([STAMP - 1, 5, STAMP, 7])),
    (np.int64([1, 2**63 - 2, 2**63 - 1, -(2**63)]), np.int64([2, -(2**63), -(2**63), 0])),
    (np.uint64([2**64 - 1, 0, 2**63, 1]), np.uint64([2**64 - 2, 2**64 - 1, 2**63 - 1, 1])),
    (np.uint64([2**64 - 1, 2**63, 0, 0]), np.int64([-(2**63), 2**63 - 1, 0, 3])),
    (np.array([True, False, True, False]), np.array([False, True, True, False])),
]


@pytest.mark.parametrize("block", [1, 4])
@pytest.mark.parametrize(("now", "before"), PAIRS)
def test_integers_are_subtracted_and_bounded_exactly(tmp_path, monkeypatch, now, before, block):
    monkeypatch.setattr(raw_values, "BLOCK_ELEMENTS", block)
    run = analyzed(tmp_path, before, now)
    value = run.value("x", step=1)
    found = value.diff(run.value("x", step=0), rtol=0)
    exact = [ours - theirs for ours, theirs in zip(now.tolist(), before.tolist(), strict=True)]
    changed = sorted(filter(None, exact), key=abs, reverse=True)
    assert (found.values.tolist(), [pair.difference for pair in found.largest]) == (exact, changed)
    assert (found.changed_count, found.outside_count, found.max_abs_diff) == (
        len(changed),
        len(changed),
        abs(changed[0]),
    )
    assert found.abs_mean_diff == pytest.approx(sum(map(abs, exact)) / 4)
    extremes, numbers = value.extremes(), now.tolist()
    assert (extremes.min.value, extremes.max.value) == (min(numbers), max(numbers))
    assert (extremes.abs_min.value, extremes.abs_max.value) == (min(numbers, key=abs), max(numbers, key=abs))


@pytest.mark.parametrize("values", [CUBE, HALVES.astype(np.float16), CUBE + 2j * CUBE[::-1]])
def test_extremes_pass_over_non_finite_elements_in_every_block(tmp_path, monkeypatch, values):
    monkeypatch.setattr(raw_values, "BLOCK_ELEMENTS", 5000)
    values = values.copy()
    values[0], values[5, 5, 5] = np.nan, -np.inf
    value = analyzed(tmp_path, values).value("x", step=0)
    finite, found = np.where(np.isfinite(values), values, np.nan), value.extremes()
    levels = np.abs(finite) if values.dtype.kind == "c" else finite
    places = [find(keys) for keys in (levels, np.abs(finite)) for find in (np.nanargmin, np.nanargmax)]
    expected = [(np.unravel_index(flat, values.shape), values.flat[flat]) for flat in places]
    assert [found.min, found.max, found.abs_min, found.abs_max] == expected
    assert value.extremes("0").min is None


def test_the_command_and_the_server_give_every_digit(tmp_path):
    analyzed(tmp_path, np.int64([STAMP - 1, -(2**63)]), np.int64([STAMP, 2**63 - 1]))
    run, store = "dump", tmp_path / "store"
    arguments = ("value", run, "x", "--step", 1, "--store", store)
    assert strict_json(shell(*arguments, "--other-step", 0, "--json").stdout)["difference"]["values"] == [1, 2**64 - 1]
    assert f"largest absolute difference  {2**64 - 1}" in shell(*arguments, "--other-step", 0).stdout
    lowest = {"position": [0], "value": STAMP}
    assert strict_json(shell(*arguments, "--extremes", "--json").stdout)["extremes"]["min"] == lowest
    assert str(STAMP) in shell(*arguments, "--extremes").stdout
    with served(store) as client:
        assert client.ask(f"/runs/{run}/values/extremes", tensor="x", step=1)["min"] == lowest
        for quoted, largest in (False, 2**64 - 1), (True, str(2**64 - 1)):
            found = client.ask(
                f"/runs/{run}/values/difference", tensor="x", step=1, other_step=0, quote_integers=quoted
            )
            assert (found["values"], found["max_abs_diff"]) == ([1, largest], largest)
