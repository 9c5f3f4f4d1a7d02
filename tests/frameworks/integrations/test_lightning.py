"""The callback under Lightning."""

import csv

import numpy as np
import pytest
import torch

from tests.frameworks.integrations.jobs import Jobs

STEPS, STRUCK = 8, 4
NAMES = ("accumulating", "bfloat16", "resumed", "compiled")
WAYS = ("plain", "light", "light+fault")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    asked = [f"{name}:{way}" for name in NAMES for way in WAYS] + ["accumulating:module", "accumulating:light+stop"]
    return Jobs(tmp_path_factory.mktemp("lightning"), "lightning_jobs", asked)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    asked = [f"{name}:{way}" for name in ("ddp", "fsdp") for way in WAYS]
    return Jobs(tmp_path_factory.mktemp("lightnings"), "lightning_jobs", [*asked, "ddp:light+stop"], 2)


def logged(jobs, name, way):
    with (jobs.output(name, way) / "lightning_logs/version_0/metrics.csv").open() as file:
        return list(csv.DictReader(file))


def assert_curves_are_the_job_s(jobs, name, way):
    truth = jobs.truth(name, way)["steps"]
    rows = [row for row in jobs.run(name, way).curves(rank=0).to_pylist() if str(row["step"]) in truth]
    assert len(rows) == len(truth) and rows[-1]["step"] == STEPS - 1
    for row in rows:
        own = truth[str(row["step"])]
        share = sum(own["losses"]) / {"accumulating": 3, "ddp": 2}.get(name, 1)
        np.testing.assert_allclose(
            [row["loss"], row["grad_norm"], row["lr"]], [share, own["grad_norm"], own["lr"]], 1e-4
        )


@pytest.mark.parametrize(("name", "way"), [*((name, "light") for name in NAMES), ("accumulating", "module")])
def test_a_healthy_job_is_unchanged_and_has_its_curves(jobs, name, way):
    jobs.assert_is_healthy_and_unchanged(name, way)
    assert_curves_are_the_job_s(jobs, name, way)


@pytest.mark.parametrize("name", NAMES)
def test_a_fault_gets_its_step_and_line(jobs, name):
    """Lightning compiles `training_step` itself, so the recorder sees no call of the model, and has only the loss."""
    line = "" if name == "compiled" else "the logarithm"
    assert jobs.fault(name, "light+fault") == ("non_finite", 0, STRUCK, line)


def test_steps_are_the_logger_s_which_is_told_of_the_fault(jobs):
    rows = logged(jobs, "accumulating", "light+fault")
    steps = [int(row["step"]) for row in rows if row["global_step"]]
    assert steps == jobs.run("accumulating", "light+fault").verdict.steps == list(range(STEPS))
    assert [float(row["dumpline/first_step"]) for row in rows if row["dumpline/first_step"]] == [STRUCK]


def assert_it_stopped(jobs, name, ranks):
    for rank in range(ranks):
        truth = jobs.truth(name, "light+stop", rank)
        assert (truth["error"], truth["step"]) == ("StoppedOnFault", STRUCK + 1)
    saved = [torch.load(file) for file in jobs.output(name, "light+stop").glob("*.ckpt")]
    assert max(one["global_step"] for one in saved) == STRUCK
    assert all(weight.isfinite().all() for one in saved for weight in one["state_dict"].values())
    assert jobs.fault(name, "light+stop") == ("non_finite", ranks - 1, STRUCK, "the logarithm")


def test_stop_on_fault_leaves_only_sound_checkpoints(jobs):
    assert_it_stopped(jobs, "accumulating", 1)


def test_stop_on_fault_stops_every_rank(ranks):
    assert_it_stopped(ranks, "ddp", 2)


@pytest.mark.parametrize("name", ["ddp", "fsdp"])
def test_ranks_are_unchanged_and_the_one_at_fault_is_named(ranks, name):
    ranks.assert_is_healthy_and_unchanged(name, "light", 2)
    assert_curves_are_the_job_s(ranks, name, "light")
    assert ranks.fault(name, "light+fault")[:3] == ("non_finite", 1, STRUCK)
