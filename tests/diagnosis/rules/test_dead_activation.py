import numpy as np
import pytest

from dumpline.diagnosis.rules.dead_activation import DeadActivation
from tests.diagnosis import training
from tests.diagnosis.rules.alone import findings_of, verdict_of, write_steps
from tests.diagnosis.tape import SCRIPT
from tests.diagnosis.training import FORWARD, LINE, train


def relu(t, h, k):
    y = t("ReLU", t("Add", h, k), line=LINE, kernel=lambda x: np.maximum(x, 0))
    return y, lambda dy: t("ReluGrad", dy, y, kernel=lambda dy, y: dy * (y > 0))


def shifted(steps):
    def plant(step, rank, batch, state):
        batch["k"][:] = -100 if step in steps else 1

    return plant


def test_a_relu_that_gives_only_zeros_is_named_with_its_line_and_the_weights_that_it_starves(dump):
    [found] = findings_of(DeadActivation, train(dump, relu, plant=shifted(range(2, 6)), steps=6))
    assert (found.kind, found.severity, found.step, found.node) == ("dead", "warning", 2, f"{FORWARD}/ReLU-op0")
    assert found.source == f"{SCRIPT}:{LINE}"
    assert found.evidence["before"]["max"] < -90
    assert found.summary.endswith("fc1.weight and 1 other weight no longer learn")
    assert "certain" not in found.evidence


@pytest.mark.parametrize("steps", [(4, 5), (1, 2, 3)], ids=["for two steps", "and recovers"])
def test_one_that_is_dead_only_briefly_is_not(dump, steps):
    assert findings_of(DeadActivation, train(dump, relu, plant=shifted(steps), steps=6)) == []


def test_a_hinge_that_is_satisfied_starves_no_weight(dump):
    def with_hinge(t, h, k):
        relu(t, h, t.constant(-100))
        return training.scale(t, h, k)

    assert findings_of(DeadActivation, train(dump, with_hinge, steps=6)) == []


def test_a_file_that_only_its_name_shows_to_be_a_relu_gives_an_uncertain_finding(dump):
    [found] = findings_of(DeadActivation, write_steps(dump, lambda *_: {"relu1": np.zeros(4), "pad": np.zeros(4)}, 4))
    assert (found.node, found.evidence["certain"]) == ("relu1", False)


def test_a_dump_with_no_activations_says_that_the_rule_could_not_run(dump):
    verdict = verdict_of(DeadActivation, write_steps(dump, lambda *_: {"fc.weight": np.ones(4)}, 2))
    assert (verdict.status, verdict.to_dict()["unchecked"]) == (
        "healthy",
        [{"rule": "dead_activation", "needs": ["activations"]}],
    )
