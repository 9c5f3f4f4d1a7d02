import pytest

from dumpline.diagnosis.rules.stalled_average import StalledAverage
from dumpline.model.observations import LaggingAverage
from tests.diagnosis.rules.alone import told


@pytest.mark.parametrize(("gap", "lost", "count"), [(0.05, 0.95, 1), (0.003, 1.0, 0), (0.2, 0.3, 0)])
def test_the_copy_must_be_both_far_away_and_still(dump, gap, lost, count):
    seen = LaggingAverage("", "fc.weight", "bfloat16", gap, lost, "train.py:9")
    assert told(StalledAverage, dump, lambda step, _: [seen] * (step > 1)) == [("warning", 0, 2)] * count
