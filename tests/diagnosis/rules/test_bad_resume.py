from dataclasses import replace

import pytest

from dumpline.diagnosis.rules.bad_resume import BadResume
from dumpline.model.observations import Block, OptimizerState, Trainable
from tests.diagnosis.rules.alone import findings_of, told
from tests.light import LightRank

STATE = OptimizerState("Adam", "role", "a.weight", 0, 0.1, None, False, "train.py:9")


def norms_at(step):
    return 2 + step / 100, 3 + step / 100


def start(dump, attempt, steps, norms_at, state=STATE, loss=1.0, ranks=1):
    first = steps[0]
    blocks = (*(Block(name, f"{name}.weight", 2, norm) for name, norm in zip("ab", norms_at(first), strict=True)),)
    for rank in (LightRank(dump, rank, ranks, attempt, first) for rank in range(ranks)):
        for step in steps:
            seen = (Trainable(blocks, True, False, None), state) * (step == first)
            rank.train([step], weight_norms=norms_at(step + 1), observations=seen, loss=loss if step else 3.0)
        rank.close()


@pytest.mark.parametrize(
    ("later", "count", "loss", "ranks", "lost"),
    [
        (norms_at, 20, 1.0, 1, []),
        (lambda step: norms_at(step - 1), 19, 1.0, 1, []),
        (lambda step: (norms_at(step)[0], 3.0), 20, 1.0, 1, ["weights"]),
        (lambda step: (norms_at(step)[0], 3.0), 20, 1.0, 2, []),
        (lambda step: norms_at(step - 20), 20, 3.0, 1, ["weights"]),
        (lambda step: norms_at(step - 10), 20, 1.1, 1, []),
        (lambda step: norms_at(step - 18), 2, 3.0, 1, []),
        (norms_at, 0, 1.0, 1, ["optimizer"]),
    ],
    ids=["all", "one step back", "a block", "other ranks", "no weight", "an average", "a rollback", "no state"],
)
def test_a_restart_is_held_against_the_step_that_it_resumes(dump, later, count, loss, ranks, lost):
    start(dump, 0, range(30), norms_at)
    start(dump, 1, range(20, 25), later, replace(STATE, steps=count), loss, ranks)
    assert [(found.step, found.evidence["lost"]) for found in findings_of(BadResume, dump)] == [(20, lost)] * bool(lost)


@pytest.mark.parametrize(
    ("change", "count"), [({}, 1), ({"was_reloaded": True}, 0), ({"lr": 0.01}, 0), ({"role": "head"}, 0)]
)
def test_state_that_is_lost_in_mid_run_is_told_unless_something_else_begins_anew(dump, change, count):
    seen = {0: [STATE], 2: [replace(STATE, last_lr=0.1, **change)]}
    assert told(BadResume, dump, lambda step, _: seen.get(step, [])) == [("warning", 0, 2)] * count
