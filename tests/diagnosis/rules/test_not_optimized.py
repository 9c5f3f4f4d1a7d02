from dataclasses import replace

import pytest

from dumpline.diagnosis.rules.not_optimized import NotOptimized
from dumpline.model.observations import UnheldWeights
from tests.diagnosis.rules.alone import told

SEEN = UnheldWeights(("head.weight",), 1, 0, 2, "train.py:9")


@pytest.mark.parametrize(("idle", "severity"), [(2, "warning"), (0, "note")])
def test_it_is_a_warning_only_if_the_optimizer_holds_tensors_of_no_model(dump, idle, severity):
    assert told(NotOptimized, dump, lambda step, _: [replace(SEEN, idle=idle)] * (step > 0)) == [(severity, 0, 0)]


def test_a_later_step_takes_it_back(dump):
    assert told(NotOptimized, dump, lambda step, _: [SEEN if step < 3 else replace(SEEN, weights=(), count=0)]) == []
