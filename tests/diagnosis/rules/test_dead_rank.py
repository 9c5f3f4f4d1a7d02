from dataclasses import replace

import pytest

from dumpline.model.halts import Halt
from tests.diagnosis.rules.halts import brief, entered, judged, lost, overdue

DEAD = Halt("running", 4, "backward", True, [entered(56)], 70.0)
WAITER = overdue(entered(57))


@pytest.mark.parametrize(
    ("other", "dead"),
    [
        (lost(entered(57)), DEAD),
        (lost(entered(56)), DEAD),
        (WAITER, DEAD),
        (WAITER, None),
        (replace(WAITER, still=90), overdue(entered(56), still=0.1, seconds=4)),
        (Halt("closed", 9, "closed", True), replace(DEAD, calls=[])),
    ],
    ids=["lost contact", "it had entered", "waited for", "its host has gone", "its last word is old", "outlived"],
)
def test_the_rank_whose_heartbeat_stopped_is_named(other, dead):
    assert brief(other, dead, other) == [("dead_rank", 1, 4)]


def test_ranks_that_a_launcher_ended_afterwards_are_not_blamed():
    ended = replace(DEAD, phase="waiting", calls=[entered(57, 5)])
    [found] = judged(lost(entered(57, 5)), ended, ended, replace(DEAD, calls=[entered(56, 5)]), ended)
    assert found.evidence["dead"] == [3]


def test_ranks_that_ended_at_once_are_no_death():
    ahead = replace(DEAD, step=5, calls=[entered(57)], uptime=70.3)
    assert judged(DEAD, ahead, DEAD) == judged(DEAD, lost(entered(57)), DEAD) == []


def test_a_rank_whose_word_may_still_come_is_not_dead_yet():
    assert brief(lost(entered(57)), None, replace(WAITER, still=3)) == []
