import numpy as np
import pytest

from dumpline.diagnosis.rules.frozen_weight import FrozenWeight
from tests.diagnosis import training
from tests.diagnosis.rules.alone import findings_of, write_steps
from tests.diagnosis.training import train

RAMP = np.arange(1, 5, dtype="f4")


def test_weights_that_stop_together_are_one_finding(dump):
    def tensors(step, *_):
        return {"a.weight": RAMP + step, "b.weight": RAMP + min(step, 3), "c.weight": RAMP - min(step, 3)}

    [found] = findings_of(FrozenWeight, write_steps(dump, tensors, 9))
    assert (found.kind, found.step, found.evidence["weights"]) == ("frozen", 4, ["b.weight", "c.weight"])


@pytest.mark.parametrize(
    "course",
    [lambda step: 0, lambda step: 1 - 0.01**step, lambda step: min(step, 6)],
    ids=["always", "dwindling", "briefly"],
)
def test_a_weight_that_never_moved_or_came_to_rest_is_not_frozen(dump, course):
    def tensors(step, *_):
        return {"a.weight": RAMP + step, "b.weight": (RAMP + course(step)).astype("f8").round(9)}

    assert findings_of(FrozenWeight, write_steps(dump, tensors, 9)) == []


def test_updates_that_round_to_nothing_are_a_precision_finding(dump):
    def update(t, name, gradient):
        t.state[name] = t.state[name].astype("f2" if name == "fc1.weight" else "f4")
        t.update(
            "SGD",
            name,
            gradient,
            lambda old, grad: (old - (1e-9 if old.dtype == "f2" else 1e-3) * grad).astype(old.dtype),
        )

    [found] = findings_of(FrozenWeight, train(dump, update=update, steps=14))
    assert (found.kind, found.node, found.evidence["lost_share"]) == ("precision", "fc1.weight", 1)


@pytest.mark.parametrize("name", ["scale_value", "manager.level"])
def test_a_loss_scale_that_settles_is_not_frozen_whatever_its_name(dump, name):
    def middle(t, h, k):
        t.state.setdefault(name, np.float32([1024]))
        t.weight(name)
        return training.scale(t, h, k)

    def update(t, weight, gradient):
        training.sgd(t, weight, gradient)
        if weight == "fc2.weight":
            t.scope, lower = "Default/manager-Scaler", t("Exp", t.constant([0]))
            t.update("Assign", name, lower, lambda old, _: np.maximum(old / 2, 256))

    assert findings_of(FrozenWeight, train(dump, middle, update=update, steps=9)) == []
