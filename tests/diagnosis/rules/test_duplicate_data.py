import numpy as np

from dumpline.diagnosis.rules.duplicate_data import DuplicateData
from dumpline.model.observations import RepeatedBatches
from tests.diagnosis.rules.alone import findings_of, told, write_steps


def test_workers_that_repeat_each_other_are_told_from_the_step_of_the_first_repeat(dump):
    seen = RepeatedBatches(4, "batch.0", True, 1, "train.py:9")
    assert told(DuplicateData, dump, lambda step, _: [seen] * (step == 5), 6, ranks=2) == [("warning", 0, 1)]


def test_equal_arrays_on_ranks_that_are_not_known_to_average_are_quiet(dump):
    write_steps(dump, lambda step, *_: {"input": np.float32([step, 1]), "fc.grad": np.ones(2)}, 5, ranks=2)
    assert findings_of(DuplicateData, dump) == []
