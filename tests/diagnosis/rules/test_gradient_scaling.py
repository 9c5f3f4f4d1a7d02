import pytest

from dumpline.diagnosis.rules.gradient_scaling import GradientScaling
from dumpline.model.observations import ScaledGradient, ShardFactor
from tests.diagnosis.rules.alone import findings_of, told, write_observed

SCALE = 2.0**16


@pytest.mark.parametrize(
    ("before_unscaling", "at_update", "mistakes"),
    [
        (1 / SCALE, 1 / SCALE, ["clipped"]),
        (3.0, 3 / SCALE, ["twice"]),
        (None, 3 * SCALE, ["never"]),
        (3.0, 1e-4, []),
        (0.1, 0.1, []),
    ],
)
def test_the_mistake_follows_from_where_the_norm_changed(dump, before_unscaling, at_update, mistakes):
    seen = ScaledGradient(SCALE, 3.0, before_unscaling, at_update, True, "fc.weight", "train.py:9")
    found = findings_of(GradientScaling, write_observed(dump, lambda *_: [seen], 2))
    assert [finding.evidence["mistake"] for finding in found] == mistakes


@pytest.mark.parametrize(("weights", "factor", "count"), [("aa", 0.4, 1), ("aa", 0.501, 0), ("ab", 0.4, 0)])
def test_only_shards_of_the_same_weights_must_have_one_factor(dump, weights, factor, count):
    found = told(
        GradientScaling, dump, lambda _, rank: [ShardFactor(weights[rank], (0.5, factor)[rank], None)], ranks=2
    )
    assert found == [("warning", 0, 0)] * count
