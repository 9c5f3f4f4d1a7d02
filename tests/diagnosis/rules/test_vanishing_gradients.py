import pytest

from dumpline.diagnosis.rules.vanishing_gradients import VanishingGradients
from tests.diagnosis.rules.alone import findings_of, write_steps


def gradients(sizes, dtype="f4"):
    """`sizes` go from the last layer to the first."""
    return lambda step, rank, random: {
        f"layer{len(sizes) - at}.grad": (size * random.normal(size=64)).astype(dtype) for at, size in enumerate(sizes)
    }


def test_a_steep_fall_is_named_where_it_ends(dump):
    [found] = findings_of(VanishingGradients, write_steps(dump, gradients([8.0**-n for n in range(12)]), 2))
    assert (found.kind, found.step, found.node) == ("vanishing", 0, "layer1.grad")
    assert (found.evidence["start"]["node"], found.evidence["lost_share"]) == ("layer11.grad", 1)


@pytest.mark.parametrize(("first", "found"), [(2.0**-17, 1), (1.0, 0)])
def test_a_shallow_fall_counts_only_if_float16_would_lose_the_values(dump, first, found):
    sizes = [first * 2 ** (-1.6 * n) for n in range(8)]
    assert len(findings_of(VanishingGradients, write_steps(dump, gradients(sizes), 2))) == found


def test_one_small_factor_is_no_fall(dump):
    assert findings_of(VanishingGradients, write_steps(dump, gradients([1] * 4 + [1e-6] * 4), 2)) == []
