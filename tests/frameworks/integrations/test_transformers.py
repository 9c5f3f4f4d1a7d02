"""The callback under Hugging Face's Trainer, with PEFT and TRL."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dumpline
from tests.frameworks.integrations.jobs import Jobs

STEPS, STRUCK = 6, 4
NAMES = ("accumulating", "bfloat16", "lora", "resumed", "compiled", "dpo")
WAYS = ("plain", "light", "light+fault")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    more = ["accumulating:module", "accumulating:light+stop", "logged:light+fault"]
    return Jobs(tmp_path_factory.mktemp("trainer"), "trainer_jobs", [f"{a}:{b}" for a in NAMES for b in WAYS] + more)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    asked = [f"{name}:{way}" for name in ("ddp", "fsdp") for way in WAYS]
    return Jobs(tmp_path_factory.mktemp("trainers"), "trainer_jobs", ["ddp:light+stop", *asked], 2)


def assert_curves_are_the_logs(jobs, name, way):
    curves, logs = jobs.run(name, way).curves(points=100).to_pydict(), jobs.truth(name, way)["logs"]
    assert curves["step"] == [log["step"] for log in logs] == list(range(1, STEPS + 1))
    for ours, theirs in (("loss", "loss"), ("grad_norm", "grad_norm"), ("lr", "learning_rate")):
        np.testing.assert_allclose(curves[ours], [log[theirs] for log in logs], rtol=1e-4)


@pytest.mark.parametrize(("name", "way"), [*((name, "light") for name in NAMES), ("accumulating", "module")])
def test_a_healthy_job_is_unchanged_and_has_the_curves_of_its_logs(jobs, name, way):
    jobs.assert_is_healthy_and_unchanged(name, way)
    assert_curves_are_the_logs(jobs, name, way)


@pytest.mark.parametrize("name", NAMES)
def test_a_fault_gets_the_step_of_the_logs_and_its_line(jobs, name):
    assert jobs.fault(name, "light+fault") == ("non_finite", 0, STRUCK, "the logarithm")


def test_micro_batches_are_the_trainer_s_and_evaluation_is_none(jobs):
    rows = jobs.run("accumulating", "module").tensors(match="lm_head/Linear-op").to_pylist()
    assert {(row["step"], row["occurrence"]) for row in rows} == {(a, b) for a in range(1, 7) for b in range(3)}


def test_a_resumed_job_is_a_second_attempt_from_its_checkpoint(jobs):
    attempts = jobs.run("resumed", "light").verdict.attempts
    assert [(attempt.first_step, attempt.last_step) for attempt in attempts] == [(1, 6), (5, 6)]


def test_dpo_s_reference_model_is_recorded(jobs):
    assert jobs.run("dpo", "light").tensors(step=1, match="reference.model.norm/").num_rows


def test_findings_reach_tensorboard(jobs):
    (folder,) = {file.parent for file in jobs.output("logged", "light+fault").rglob("events.*")}
    events = EventAccumulator(str(folder)).Reload()
    (tag,) = [tag for tag in events.Tags()["scalars"] if tag.endswith("dumpline/first_step")]
    assert events.Scalars(tag)[-1].value == STRUCK
    (tag,) = [tag for tag in events.Tags()["tensors"] if "dumpline/findings" in tag]
    assert b"Log produced" in events.Tensors(tag)[-1].tensor_proto.string_val[0]


def assert_it_stopped(jobs, name, ranks):
    for rank in range(ranks):
        truth = jobs.truth(name, "light+stop", rank)
        assert (truth["error"], truth["step"]) == ("StoppedOnFault", STRUCK)
    (saved,) = jobs.output(name, "light+stop").rglob("model.safetensors")
    assert saved.parent.name == "checkpoint-2" and all(np.isfinite(one).all() for one in load_file(saved).values())
    assert jobs.fault(name, "light+stop") == ("non_finite", ranks - 1, STRUCK, "the logarithm")


def test_stop_on_fault_leaves_only_sound_checkpoints(jobs):
    assert_it_stopped(jobs, "accumulating", 1)


def test_stop_on_fault_stops_every_rank(ranks):
    assert_it_stopped(ranks, "ddp", 2)


@pytest.mark.parametrize("name", ["ddp", "fsdp"])
def test_ranks_are_unchanged_and_the_one_at_fault_is_named(ranks, name):
    ranks.assert_is_healthy_and_unchanged(name, "light", 2)
    assert_curves_are_the_logs(ranks, name, "light")
    assert ranks.fault(name, "light+fault")[:3] == ("non_finite", 1, STRUCK)


def test_a_keyword_that_the_recorder_lacks_is_refused_at_once():
    from dumpline.integrations.transformers import DumplineCallback

    with pytest.raises(dumpline.BadArgument, match="levle"):
        DumplineCallback(path="dumps", levle="light")
