import numpy as np

from dumpline.diagnosis.rules.stale_gradient import StaleGradient
from dumpline.model.observations import ReusedGradient
from tests.diagnosis.rules.alone import findings_of, told, verdict_of, write_observed, write_steps
from tests.light import LightRank

SEEN = ReusedGradient(("fc.weight", "fc.bias"), 40, 0, 2.5, "train.py:9")


def test_it_is_told_once_for_all_ranks_with_what_to_do(dump):
    [found] = findings_of(StaleGradient, write_observed(dump, lambda step, _: [SEEN] * (step > 0), 4, ranks=2))
    assert (found.step, found.node, found.source) == (1, "fc.weight", "train.py:9")
    assert found.evidence["spread"] == {"ranks": [0, 1], "last_step": 3, "weights": 40}
    assert found.summary == (
        "Gradients are not cleared: at step 1, backward added to the gradient that step 0's update had used, for "
        "fc.weight and 39 other weights. Call optimizer.zero_grad() in each step"
    )


def test_one_step_is_not_enough(dump):
    assert told(StaleGradient, dump, lambda step, _: [SEEN] * (step == 1)) == []


def test_it_is_found_in_light_steps_of_one_rank(dump):
    LightRank(dump, 0, 2).train(range(50)).close()
    LightRank(dump, 1, 2).train(range(40)).train(range(40, 50), observations=(SEEN,)).close()
    assert [(found.rank, found.step) for found in findings_of(StaleGradient, dump)] == [(1, 40)]


def test_a_dump_that_the_recorder_did_not_make_says_that_it_was_not_checked(dump):
    verdict = verdict_of(StaleGradient, write_steps(dump, lambda *_: {"fc.grad": np.ones(2)}, 2))
    assert verdict.unchecked_text == "Not checked, since the dump has no record of the training loop: stale_gradient"
