import pytest

from dumpline.diagnosis.rules.stale_weights import StaleWeights
from dumpline.model.observations import CachedCast
from tests.diagnosis.rules.alone import told

SEEN = CachedCast(("fc.weight",), 1, True, "train.py:9")


@pytest.mark.parametrize(("steps", "expected"), [({1, 2}, [("warning", 0, 1)]), ({1}, [])])
def test_it_takes_two_steps(dump, steps, expected):
    assert told(StaleWeights, dump, lambda step, _: [SEEN] * (step in steps)) == expected
