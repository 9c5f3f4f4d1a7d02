from dataclasses import replace

from dumpline.diagnosis.rules.recompute_mismatch import RecomputeMismatch
from dumpline.model.observations import Recomputed
from tests.diagnosis.rules.alone import findings_of, told, write_observed

SEEN = Recomputed("block.fc", "output", "float32", 0.03, False, "model.py:4")


def test_one_step_on_one_rank_points_at_its_device(dump):
    write_observed(dump, lambda step, rank: [SEEN] * ((step, rank) == (2, 1)), 4, ranks=2)
    [found] = findings_of(RecomputeMismatch, dump)
    assert (found.rank, found.step, found.summary.endswith("test this rank's device")) == (1, 2, True)


def test_a_module_with_state_may_drift(dump):
    assert told(RecomputeMismatch, dump, lambda *_: [replace(SEEN, has_state=True)]) == []
