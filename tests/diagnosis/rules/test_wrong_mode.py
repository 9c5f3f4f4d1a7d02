import pytest

from dumpline.diagnosis.rules.wrong_mode import WrongMode
from dumpline.model.observations import EvalDropout, EvalMode
from tests.diagnosis.rules.alone import findings_of, told, write_observed

SEEN = EvalMode("Net", ("drop",), "train.py:9")


@pytest.mark.parametrize(("steps", "expected"), [({4, 5, 6}, [("warning", 0, 4)]), ({4, 5}, []), ({1, 3, 5, 7}, [])])
def test_it_takes_three_steps_in_a_row(dump, steps, expected):
    assert told(WrongMode, dump, lambda step, _: [SEEN] * (step in steps), 9) == expected


def test_dropout_in_one_evaluation_is_enough(dump):
    seen = EvalDropout("attend", "scaled_dot_product_attention", 0.1, False, "model.py:4")
    [found] = findings_of(WrongMode, write_observed(dump, lambda step, _: [seen] * (step == 2), 4))
    assert (found.step, found.node, found.summary.endswith("Pass dropout_p=0 unless self.training")) == (
        2,
        "attend",
        True,
    )
