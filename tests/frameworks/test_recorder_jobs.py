"""The recorder under PyTorch's wrappers, and in jobs for which things go wrong."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import dumpline
from dumpline.capture import shipping, step_record
from dumpline.capture.pytorch.tensor_tracker import TensorTracker
from tests.cluster import Cluster, wait_for
from tests.frameworks.recorded import LEVELS, Recording, faults, learn, place, seeded, train
from tests.servers import RedisServer

ROOT = Path(__file__).parents[2]
levels = pytest.mark.parametrize("level", LEVELS)


def start(*arguments, cwd=ROOT):
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def job(*arguments):
    return start("-m", "tests.frameworks.recorder_jobs", *arguments)


def ended(process, status=0):
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return output, errors


def analyze(path):
    return dumpline.analyze(path, store=path.with_name("store"))


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    processes = [job("ranks", folder, rank) for rank in range(2)]
    try:
        results = [ended(each) for each in processes]
    finally:
        processes[1].kill()
    assert not any("recorder" in errors for _, errors in results), results[0][1]
    return folder, [json.loads(output.splitlines()[-1]) for output, _ in results]


@pytest.mark.parametrize("way", ["ddp", "fsdp1", "fsdp1_flat", "fsdp2"])
@levels
def test_wrapped_training_is_bit_identical_healthy_and_has_the_plain_names(two_ranks, tmp_path, level, way):
    folder, losses = two_ranks
    assert [each[f"{way}-{level}"] for each in losses] == [each[f"{way}-plain"] for each in losses]
    verdict = analyze(folder / f"{way}-{level}").verdict
    assert (verdict.status, verdict.ranks, verdict.steps, verdict.findings) == ("healthy", [0, 1], [0, 1, 2], [])
    train(seeded(), tmp_path / "plain", level=level)
    plain, found = Recording(tmp_path / "plain"), Recording(folder / f"{way}-{level}", rank=1)
    forward = [{row["node"] for row in each.steps[2] if row["role"] == "activation"} for each in (plain, found)]
    weights = {
        row["node"]: row["details"]["sharded"]
        for row in found.steps[2]
        if row["op_type"] == "Parameter" and row["role"] == "weight"
    }
    assert set(weights.values()) == {way != "ddp"}
    if way != "fsdp1_flat":
        assert forward[0] == forward[1]
        assert weights.keys() == dict(seeded().named_parameters()).keys()
    finals = [row for row in found.steps[2] if row["op_type"] == "Gradient"]
    assert {row["details"]["synchronised"] for row in finals} == {True}
    assert all("Input/features" in found.ancestors(row["node"], 2) for row in finals)


@levels
def test_a_gradient_is_recorded_before_and_after_the_all_reduce(two_ranks, level):
    ranks = [Recording(two_ranks[0] / f"ddp-{level}", rank) for rank in range(2)]
    own, shared = (
        [each.row(1, f"Gradients/head.weight/{kind}-op0", occurrence=1) for each in ranks]
        for kind in ("AccumulateGrad", "AllReduce")
    )
    assert own[0]["fingerprint"] != own[1]["fingerprint"]
    assert shared[0]["fingerprint"] == shared[1]["fingerprint"]
    sums = [
        [each.row(1, f"Gradients/block.fc.bias/{kind}-op0", occurrence=1)["mean"] for each in ranks]
        for kind in ("AccumulateGrad", "AllReduce")
    ]
    assert sums[1][0] == pytest.approx(sum(sums[0]) / 2, rel=1e-4)
    assert not [row for row in ranks[0].steps[1] if row["op_type"] == "AllReduce" and not row["occurrence"]]


@pytest.mark.parametrize("way", ["ignored", "by_hand"])
@levels
def test_a_gradient_that_is_left_out_of_synchronisation_says_so(two_ranks, level, way):
    rows = Recording(two_ranks[0] / f"{way}-{level}").steps[2]
    flags = {row["details"]["weight"]: row["details"]["synchronised"] for row in rows if row["op_type"] == "Gradient"}
    assert flags == {name: name != "head.bias" for name, _ in seeded().named_parameters()}


@levels
def test_nan_from_one_rank_is_blamed_on_its_birth(two_ranks, level):
    [finding] = faults(analyze(two_ranks[0] / f"ddp_nan-{level}"))
    assert (finding.rank, finding.step, finding.node.split("/")[0]) == (1, 1, "block.gate")


@levels
def test_a_compiled_model_trains_as_it_would_and_keeps_its_names(tmp_path, level):
    def compiled():
        torch.compiler.reset()
        return torch.compile(seeded(), backend=os.environ.get("TEST_COMPILER", "aot_eager"), fullgraph=True)

    assert train(compiled(), tmp_path / "whole", level=level) == train(compiled())
    with torch.compiler.set_stance("force_eager"):
        train(torch.compile(seeded()), tmp_path / "inside", level=level)
    train(seeded(), tmp_path / "plain", level=level)
    whole, inside, plain = (Recording(tmp_path / name) for name in ("whole", "inside", "plain"))
    assert list(map(place, inside.steps[2])) == list(map(place, plain.steps[2]))
    assert {"Input/features", "Net/Net-op0", "block.fc.weight", "Gradients/head.bias/Gradient-op0"} <= whole.nodes(2)
    assert {"Input/features", "block.fc.weight"} <= whole.ancestors("Optimizer/head.bias/AdamW-op0", 2)
    verdict = analyze(tmp_path / "whole").verdict
    assert (verdict.status, ["compiled" in each for each in verdict.caveats]) == ("healthy", [True])


@levels
def test_a_compiled_training_step_is_not_harmed(tmp_path, level):
    def run(path):
        torch.compiler.reset()
        model = seeded()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        step = torch.compile(lambda: [optimizer.zero_grad(), learn(model), optimizer.step()][1], backend="aot_eager")
        recorder = dumpline.Recorder(model, optimizer, path=path, level=level).start() if path else None
        losses = [step() for _ in range(3)]
        if recorder:
            recorder.close()
        return losses

    assert run(tmp_path / "job") == run(None)
    found = Recording(tmp_path / "job")
    assert (list(found.steps), found.problems) == ([0, 1, 2], [])
    assert "Gradients/head.bias/Gradient-op0" in found.nodes(2)


def test_a_killed_job_leaves_its_finished_steps_and_is_incomplete(tmp_path):
    ended(job("killed", tmp_path / "job"), -signal.SIGKILL)
    run = analyze(tmp_path / "job")
    assert (run.verdict.status, run.verdict.steps) == ("incomplete", [0, 1, 2])
    assert [each.reason[:27] for each in run.verdict.problems] == ["was not closed after step 2"]
    assert run.value("head.weight", step=2).read().shape == (3, 8)


def test_training_goes_on_when_nothing_can_be_written(tmp_path):
    output, errors = ended(job("full", tmp_path / "job"))
    assert json.loads(output) == pytest.approx(train(seeded(), steps=6))
    assert errors.count("Training goes on") == 1
    verdict = analyze(tmp_path / "job").verdict
    assert (verdict.status, verdict.steps) == ("incomplete", [0, 1, 4, 5])
    assert [each.reason for each in verdict.problems] == ["lacks steps 2-3: it could not be written: File too large"]


@pytest.mark.parametrize("after", [1, 20, 45, 70])
@levels
def test_a_failure_of_the_recorder_is_a_gap_and_not_an_exception(tmp_path, monkeypatch, caplog, level, after):
    left, measure = [None], TensorTracker._measure

    def failing(*arguments):
        left[0] = left[0] and left[0] - 1
        if left[0] == 0:
            left[0] = None
            raise MemoryError
        measure(*arguments)

    monkeypatch.setattr(TensorTracker, "_measure", failing)
    losses = train(
        seeded(), tmp_path / "job", 3, lambda step: left.insert(0, after if step == 1 else None), level=level
    )
    assert losses == train(seeded())
    found = Recording(tmp_path / "job")
    assert found.problems == ["was recorded only in part: the recorder failed with MemoryError()"]
    assert (found.nodes(0), len(caplog.records)) == (found.nodes(2), 1)


def test_a_step_that_never_ends_stops_growing(tmp_path, monkeypatch):
    monkeypatch.setattr(step_record, "MAX_CALLS", 200)
    model = seeded()
    with dumpline.Recorder(model, path=tmp_path / "job"):
        for _ in range(50):
            learn(model)
    found = Recording(tmp_path / "job")
    assert found.problems == ["was recorded only in part: it has over 200 calls"]
    assert len(found.graphs[0].graph) < 800


def test_an_exception_keeps_the_step_that_it_cut_short(tmp_path):
    model = seeded()
    model.block.gate.fault = "forward"
    with pytest.raises(AssertionError), dumpline.Recorder(model, path=tmp_path / "job"):
        assert model(torch.randn(6, 4)).isfinite().all()
    run = analyze(tmp_path / "job")
    assert [each.node for each in faults(run)] == ["block.gate/log-op0"]
    assert "Rank 0 raised in step 0" in run.verdict.findings[0].summary
    assert [each.reason for each in run.verdict.problems] == ["is cut short: the job raised AssertionError"]


def test_given_a_broker_it_ships_while_the_job_runs_and_outlasts_a_frozen_one(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(shipping.Shipper.close, "__defaults__", (1.0,))
    store = str(tmp_path / "store")
    with RedisServer(tmp_path / "redis") as redis, Cluster(tmp_path, broker=redis.url, store=store) as cluster:
        cluster.start_worker()
        model, target = seeded(), {"store": tmp_path / "store", "broker": redis.url}

        def arrived():
            names = [each.run for each in dumpline.runs(store=target["store"])] if target["store"].exists() else []
            return "live" in names and dumpline.open_run("live", store=target["store"]).verdict.findings

        def meanwhile(step):
            model.block.gate.fault = "forward" * (step == 1)
            if step == 2:
                assert wait_for(arrived, "the fault")[0].step == 1

        train(model, tmp_path / "live", 3, meanwhile, **target)
        caplog.clear()
        with redis.frozen():
            began = time.monotonic()
            assert train(seeded(), tmp_path / "frozen", 20, **target) == train(seeded(), steps=20)
            assert time.monotonic() - began < shipping.CLOSE_SECONDS / 2
        assert ["Training goes on" in each.message for each in caplog.records] == [True]
        dumpline.push(tmp_path / "frozen", run="frozen", **target)
        cluster.wait_until_idle()
        verdict = dumpline.open_run("frozen", store=store).verdict
        assert (verdict.status, verdict.steps) == ("healthy", list(range(20)))


def test_the_example_finds_its_fault(tmp_path):
    output, _ = ended(start(ROOT / "examples/capture_pytorch.py", cwd=tmp_path))
    assert "step 3" in output
    assert "capture_pytorch.py:" in output
