"""Ranks that have stopped, with no job."""

from dataclasses import replace

from dumpline.diagnosis.rules.crash import Crash
from dumpline.diagnosis.rules.dead_rank import DeadRank
from dumpline.diagnosis.rules.hang import Hang
from dumpline.model.halts import Entered, Halt


def entered(seq, ranks=3, **others):
    return Entered(
        **{
            "op": "all_reduce",
            "group": "0",
            "members": f"{ranks}x1",
            "seq": seq,
            "order": seq,
            "step": 4,
            "source": "/job/train.py:88",
        }
        | others
    )


def overdue(*calls, still=31.0, **others):
    return replace(Halt("overdue", 4, "waiting", False, list(calls), 100.0, 1.0, still, still, 0.1, 30.0), **others)


def lost(*calls, still=0.0, **others):
    return overdue(
        *calls,
        still=still,
        **{"state": "raised", "has_ended": True, "is_lost_contact": True, "error": "Closed"} | others,
    )


def judged(*halts):
    """The findings of all three rules, of which there is at most one."""
    return [one.finding for rule in (Crash, DeadRank, Hang) for one in rule.judge(dict(enumerate(halts)))]


def brief(*halts):
    return [(finding.kind, finding.rank, finding.step) for finding in judged(*halts)]
