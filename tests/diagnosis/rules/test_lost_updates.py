import pytest

from dumpline.diagnosis.rules.lost_updates import LostUpdates
from dumpline.model.observations import ClearedGradient
from tests.diagnosis.rules.alone import told


@pytest.mark.parametrize(("steps", "expected"), [({2, 3, 4, 5}, [("warning", 0, 2)]), ({0, 2, 3, 5, 6}, [])])
def test_gradients_that_are_cleared_only_now_and_then_are_skipped_batches(dump, steps, expected):
    seen = ClearedGradient(("fc.weight",), 1, "train.py:9")
    assert told(LostUpdates, dump, lambda step, _: [seen] * (step in steps), 8) == expected
