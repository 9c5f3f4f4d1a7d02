import math

import pytest

from dumpline.diagnosis.rules.attention_growth import AttentionGrowth
from dumpline.model.observations import AttentionLogit
from tests.diagnosis.rules.alone import told


@pytest.mark.parametrize(
    ("logit_at", "expected"),
    [
        (lambda step: 2 * 1.1 ** max(0, step - 10), [("warning", 0, 15)]),
        (lambda step: 2 + min(step, 30) ** 2 * 1.5, [("warning", 0, 3)]),
        (lambda step: 2 + 2 * step, [("note", 0, 4)]),
        (lambda step: min(50, 2 * 1.2**step), []),
        (lambda step: 400 + 100 * math.sin(step) + step, []),
    ],
    ids=["ever faster", "past 1,000", "in a straight line", "capped", "pretrained"],
)
def test_it_is_the_shape_of_the_rise_that_counts(dump, logit_at, expected):
    assert told(AttentionGrowth, dump, lambda step, _: [AttentionLogit("attend", logit_at(step), None)], 60) == expected
