from dataclasses import replace

from dumpline.diagnosis.rules.loss_mismatch import LossMismatch
from dumpline.model.observations import LossBroadcast, LossInput
from tests.diagnosis.rules.alone import findings_of, told, write_observed

SEEN = LossInput("cross_entropy", "probabilities", "logits", "loop/Loss-op0", "train.py:9")


def test_one_softmax_before_two_losses_is_one_finding_and_a_broadcast_is_another(dump):
    seen = [SEEN, replace(SEEN, source="train.py:10"), LossBroadcast("sub", ((8, 1), (8,)), (8, 8), "head", None)]
    found = findings_of(LossMismatch, write_observed(dump, lambda *_: seen, 2))
    assert sorted(finding.summary.partition(",")[0] for finding in found) == [
        "cross_entropy takes logits",
        "sub broadcasts [8",
    ]
    assert {finding.source for finding in found} == {"train.py:9", None}


def test_values_that_sum_to_one_at_a_single_step_are_chance(dump):
    assert told(LossMismatch, dump, lambda step, _: [SEEN] * (step == 0)) == []
