import numpy as np
import pytest

from dumpline.diagnosis.rules.gradient_underflow import GradientUnderflow
from tests.diagnosis.rules.alone import findings_of, write_steps


def gradients(size, dtype, since=0):
    values = np.array([1, -1, 0, 0])
    return lambda step, *_: {f"layer{n}.grad": (values * (size if step >= since else 1)).astype(dtype) for n in (1, 2)}


def test_faint_float16_gradients_are_named_from_their_first_step(dump):
    [found] = findings_of(GradientUnderflow, write_steps(dump, gradients(1e-6, "f2", since=2), 5))
    assert (found.kind, found.step, found.node, found.evidence["lost_share"]) == ("precision", 2, "layer2.grad", 0.5)


@pytest.mark.parametrize(("size", "dtype", "since"), [(1e-6, "f4", 0), (1e-3, "f2", 0), (0, "f2", 0), (1e-6, "f2", 3)])
def test_wider_types_larger_values_zeros_and_two_steps_are_not(dump, size, dtype, since):
    assert findings_of(GradientUnderflow, write_steps(dump, gradients(size, dtype, since), 5)) == []
