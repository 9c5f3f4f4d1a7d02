import math

import numpy as np
import pytest

from dumpline.diagnosis.rules.spike.rule import Spike
from dumpline.model.observations import Mover, MovingTarget, Surprise, Trainable
from tests.diagnosis.rules.alone import findings_of, write_steps
from tests.light import LightRank

STEPS = 400


def falling(step, random):
    return 2 + 3 * math.exp(-step / 40) + 0.05 * random.normal()


def run(dump, extra=lambda step, rank: 0, loss_at=falling, totals_at=lambda step: {}, ranks=1, steps=STEPS):
    for number in range(ranks):
        rank, random = LightRank(dump, number, ranks), np.random.default_rng(number)
        for step in range(steps):
            rank.train([step], **{"loss": loss_at(step, random) + extra(step, number)} | totals_at(step))
        rank.close()
    return findings_of(Spike, dump)


def brief(found):
    return [(one.severity, one.rank, one.step, one.evidence["cause"], one.evidence["back_at"]) for one in found]


def test_one_rank_s_bad_batches_are_one_finding(dump):
    [found] = run(dump, lambda step, rank: 3 * (step in (200, 300)) * (rank == 2), ranks=4)
    assert (brief([found]), found.evidence["again_at"]) == ([("warning", 2, 200, "batch", 201)], [300])


def test_a_bad_stretch_of_data_is_a_batch_that_comes_back_at_its_end(dump):
    assert brief(run(dump, lambda step, _: 3 * (200 <= step < 208))) == [("warning", 0, 200, "batch", 208)]


def test_a_weight_is_blamed_from_its_own_step_though_the_loss_peaks_later(dump):
    seen = Surprise(Mover("block.2.weight", 180, 4.0, 31.0, True), 0, (), "train.py:9")
    [found] = run(
        dump,
        lambda step, _: 8 * math.exp(-abs(step - 185) / (1.5 if step < 185 else 40)),
        totals_at=lambda step: {"observations": (seen,) * (step == 181)},
    )
    assert (found.node, found.step, found.evidence["peak_step"], found.evidence["to"]) == (
        "block.2.weight",
        180,
        185,
        31,
    )
    assert 280 < found.evidence["back_at"] < 310


def test_a_loss_that_stays_up_is_said_not_to_have_come_back(dump):
    [found] = run(dump, lambda step, _: 3 * (step >= 200))
    assert (brief([found]), "It has not come back" in found.summary) == ([("warning", 0, 200, "unknown", None)], True)


def test_the_gradient_norm_alone_can_spike(dump):
    [found] = run(dump, totals_at=lambda step: {"grad_norm": 90.0 if step == 250 else 1.0 + step % 3})
    assert (found.step, found.evidence["of"], found.evidence["peak"]) == (250, "gradient norm", 90)


def test_a_spike_in_a_later_page_has_the_band_of_the_one_before(dump):
    assert [found.step for found in run(dump, lambda step, _: 3 * (step == 1_026), steps=1_100)] == [1_026]


def test_an_array_that_is_named_loss_is_followed_with_the_weights_beside_it(dump):
    def tensors_at(step, _, random):
        weights = {"a.weight": np.ones(4) * (9 if step >= 30 else 1), "b.weight": np.ones(4)}
        return weights | {"loss": np.float32(falling(step + 200, random) + 5 * (step > 30))}

    assert [(found.node, found.step) for found in findings_of(Spike, write_steps(dump, tensors_at, 40))] == [
        ("a.weight", 30)
    ]


NOISY = {
    "diffusion": lambda step, random: (0.1 + math.exp(-step / 30)) * random.exponential(),
    "rare hard samples": lambda step, random: falling(step, random) - 2 + 0.3 * (step % 97 == 96) + 0.1,
    "a wild start": lambda step, random: falling(step, random) + 40 * (step == 5),
    "overflowing gradients": falling,
}


@pytest.mark.parametrize("name", NOISY)
def test_noise_is_no_spike(dump, name):
    overflows = name == "overflowing gradients"
    assert (
        run(
            dump,
            loss_at=NOISY[name],
            totals_at=lambda step: {"grad_norm": "Infinity"} if overflows and step == 99 else {},
        )
        == []
    )


def test_the_long_tail_of_a_loss_is_a_note(dump):
    [found] = run(
        dump, lambda step, _: 1.0 * (step == 200), lambda step, random: falling(step, random) + 0.1 * random.normal()
    )
    assert (found.severity, found.step, "which noise can explain" in found.summary) == ("note", 200, True)


EXCUSED = {
    "warm-up": lambda step: {"lr": min(step + 1, 300) / 300},
    "warm restart": lambda step: {"lr": 1 - step % 200 / 200},
    "unfreezing": lambda step: {"observations": (Trainable((), False, False, None),) * (step == 199)},
    "rollouts": lambda step: {"observations": (MovingTarget("rollouts"),) * (step == 0)},
    "adversary": lambda step: {"observations": (MovingTarget("adversary"),) * (step == 0)},
}


@pytest.mark.parametrize("name", EXCUSED)
def test_a_jump_that_healthy_jobs_have_too_is_a_note(dump, name):
    found = run(dump, lambda step, _: 3 * 0.8 ** (step - 200) * (step >= 200), totals_at=EXCUSED[name])
    assert [(finding.severity, finding.step) for finding in found] == [("note", 200)]


def test_a_warm_up_does_not_excuse_a_bad_batch(dump):
    assert brief(run(dump, lambda step, _: 3 * (step == 200), totals_at=EXCUSED["warm-up"])) == [
        ("warning", 0, 200, "batch", 201)
    ]
