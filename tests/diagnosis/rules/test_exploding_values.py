import numpy as np
import pytest

from dumpline.diagnosis.rules.exploding_values import ExplodingValues
from tests.diagnosis import training
from tests.diagnosis.rules.alone import findings_of, write_steps

RAMP = np.arange(1, 5, dtype="f4")


def test_the_weight_that_led_is_named_from_the_step_at_which_it_began_to_grow(dump):
    def tensors(step, *_):
        growth = 4.0 ** max(0, step - 3)
        return {"a.weight": RAMP, "b.weight": RAMP * growth, "out": RAMP * growth**2}

    [found] = findings_of(ExplodingValues, write_steps(dump, tensors, 9))
    assert (found.kind, found.step, found.node, found.evidence["layer"]) == ("exploding", 4, "b.weight", "b")


@pytest.mark.parametrize(
    "tensors",
    [
        lambda step, *_: {"out": RAMP * (1e6 if step == 4 else 1)},
        lambda step, *_: {"a.weight": RAMP, "a.bias": RAMP * 1e-6 * 4.0**step},
        lambda step, *_: {"out": RAMP, "scores": np.float32([1, -1e4 * 8.0**step])},
    ],
    ids=["one large batch", "a bias from zero", "a mask"],
)
def test_what_is_large_without_training_having_diverged_is_not(dump, tensors):
    assert findings_of(ExplodingValues, write_steps(dump, tensors, 9)) == []


def fault_after(dump, sizes, weights=None):
    """Each step's activations and gradients have one of the sizes, and the next step's are NaN."""

    def tensors(step, *_):
        size = [*sizes, np.nan][step]
        return {
            "fc.weight": RAMP * (weights or [1] * 99)[step] + step / 100,
            "out": RAMP * size,
            "out.grad": RAMP * size,
        }

    return training.only_fault(training.verdict_of(write_steps(dump, tensors, len(sizes) + 1)))


@pytest.mark.parametrize("sizes", [[1, 4, 16], [2, 1, 5, 30], [1, 3, 1, 2, 6, 20, 70]])
def test_batches_that_happen_to_get_larger_are_not_told_as_the_cause_of_a_nan(dump, sizes):
    assert "growth" not in fault_after(dump, sizes).evidence


def test_growth_that_the_weights_share_is(dump):
    fault = fault_after(dump, [1, 1, 4, 16], weights=[1, 1, 2, 5, 5])
    assert (fault.evidence["growth"]["node"], fault.evidence["growth"]["step"]) == ("fc.weight", 2)


def test_one_wild_value_in_the_backward_pass_is_no_explosion(dump):
    def tensors(step, *_):
        return {f"layer{n}.grad": RAMP for n in range(8)} | {"decay.grad": RAMP * 1e4 ** min(step, 4)}

    assert findings_of(ExplodingValues, write_steps(dump, tensors, 6)) == []
