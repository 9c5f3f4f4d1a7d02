import pytest

from dumpline.diagnosis.rules.uneven_weighting import UnevenWeighting
from dumpline.model.observations import LabelCounts
from tests.diagnosis.rules.alone import told


def counts(*labels, shares=(0.5, 0.5)):
    return [LabelCounts(labels, shares, "loop/Loss-op0", "train.py:9")]


def test_it_is_told_at_the_first_uneven_step(dump):
    assert told(UnevenWeighting, dump, lambda step, _: counts(5, 95) if step else counts(50, 50)) == [("warning", 0, 1)]


@pytest.mark.parametrize(
    "seen_at",
    [
        lambda step, _: counts(5, 95, shares=(0.05, 0.95)),
        lambda step, _: counts(40, 60),
        lambda step, _: counts(2 if step == 3 else 50, 50),
    ],
    ids=["weighted", "nearly equal", "a short last batch"],
)
def test_what_misplaces_little_of_the_gradient_is_quiet(dump, seen_at):
    assert told(UnevenWeighting, dump, seen_at) == []
