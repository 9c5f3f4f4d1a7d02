from dataclasses import replace

from dumpline.model.halts import Halt
from tests.diagnosis.rules.halts import brief, entered, judged, lost

RAISED = lost(entered(56), phase="forward", is_lost_contact=False, error="KeyError: 'x'", source="/job/model.py:7")


def test_the_rank_that_raised_earliest_in_its_steps_is_named_before_any_other_stall():
    [found] = judged(replace(RAISED, step=5), RAISED, lost(entered(57)), Halt("running", 4, has_ended=True))
    assert (found.kind, found.rank, found.source) == ("crash", 1, "/job/model.py:7")
    assert found.summary == (
        "Rank 1 raised in step 4, in the forward pass, at model.py:7: KeyError: 'x'. "
        "So did rank 0. Rank 2 then lost contact"
    )


def test_a_lost_connection_with_no_cause_on_record_is_still_a_crash():
    assert brief(lost(entered(57))) == [("crash", 0, 4)]


def test_ranks_that_have_closed_are_quiet():
    assert judged(*[Halt("closed", 9, "closed", True, [entered(57)])] * 3) == []
