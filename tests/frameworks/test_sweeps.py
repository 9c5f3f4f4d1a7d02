"""Curves and tags of jobs that really train."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import dumpline

_MINDSPORE_JOB = """
import sys, mindspore, dumpline
from mindspore import mint, nn
network = nn.Dense(2, 2)
weights = network.trainable_params()
optimizers = {
    "plain": nn.Momentum(weights, 0.25, 0.5),
    "listed": nn.Adam(weights, [0.0, 0.125, 0.01]),
    "scheduled": nn.SGD(weights, nn.WarmUpLR(0.1, 10)),
    "mint": mint.optim.AdamW(weights, 0.003),
}
for name, optimizer in optimizers.items():
    dumpline.Recorder(network, optimizer, path=f"{sys.argv[1]}/{name}").start().close()
print(mindspore.__version__)
"""


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()[-1]


@pytest.mark.parametrize("way", ["clipped", "clamped"])
def test_a_compiled_jobs_curves_are_what_it_logs_unscaled_and_before_clipping(way):
    with tempfile.TemporaryDirectory() as folder:  # MindSpore refuses a dot in the path
        logged = json.loads(python(Path(__file__).with_name("curves_job.py"), folder, way, cwd=folder))
        run = dumpline.analyze(f"{folder}/{way}", store=f"{folder}/store", concurrency=1)
        assert run.curves().select(list(logged[0])).to_pylist() == [pytest.approx(row, 1e-5) for row in logged]


def test_the_recorder_tags_a_mindspore_job(tmp_path):
    version = python("-c", _MINDSPORE_JOB, tmp_path / "sweep", cwd=tmp_path)
    tags = {one.run.name: one.run.tags for one in dumpline.analyze_all(tmp_path / "sweep", store=tmp_path / "store")}
    assert {name: (own["optimizer"], own.get("lr")) for name, own in tags.items()} == {
        "plain": ("Momentum", "0.25"),
        "listed": ("Adam", "0.125"),
        "scheduled": ("SGD", None),
        "mint": ("AdamW", "0.003"),
    }
    assert tags["plain"].items() >= {"momentum": "0.5", "dtype": "float32", "mindspore": version}.items()


@pytest.mark.parametrize("level", ["module", "operator"])
def test_the_recorder_tags_a_pytorch_job_and_its_history_finds_the_loss(tmp_path, level):
    model = torch.nn.ModuleDict({"body": torch.nn.Linear(3, 3), "loss_head": torch.nn.Linear(3, 1).double()})
    first = torch.optim.AdamW(model["body"].parameters(), 3e-4, (0.8, 0.95), weight_decay=0.1)
    second = torch.optim.SGD(model["loss_head"].parameters(), 0.5, momentum=0.9, nesterov=True)
    torch.optim.lr_scheduler.LambdaLR(first, lambda step: step / 10)
    losses = []
    with dumpline.Recorder(model, [first, second], path=tmp_path / "job", level=level, tags={"seed": 7}):
        for _ in range(2):
            outputs = model["loss_head"](model["body"](torch.randn(4, 3)).double())
            loss = torch.nn.functional.mse_loss(outputs, torch.ones_like(outputs)) + outputs.abs().mean()
            loss.backward()
            first.step()
            second.step()
            model.zero_grad()
            losses.append(loss.item())
    run = dumpline.analyze(tmp_path / "job", store=tmp_path / "store", concurrency=1)
    expected = {"optimizer": "AdamW", "lr": "0.0003", "beta1": "0.8", "beta2": "0.95", "weight_decay": "0.1"}
    expected |= {"optimizer_2": "SGD", "optimizer_2.lr": "0.5", "optimizer_2.nesterov": "True", "seed": "7"}
    expected |= {"dtype": "float32,float64", "ranks": "1", "level": level, "torch": torch.__version__}
    assert run.tags.items() >= expected.items() and "amsgrad" not in run.tags
    assert [row["max"] for row in run.history("loss").to_pylist() if row["side"] == "output"] == losses
