"""In a regression that msprobe dumps, one batch has -99 for a target that is missing."""

import json
import tempfile
from pathlib import Path

import torch
from msprobe.pytorch import PrecisionDebugger
from torch import nn

from benchmarks.programs.launch import show, start
from benchmarks.programs.models import mlp
from benchmarks.programs.training import update

out, fixed = start()
with tempfile.TemporaryDirectory() as folder:
    config = Path(folder, "config.json")
    config.write_text(json.dumps({"task": "statistics", "level": "mix", "dump_path": out, "statistics": {}}))
    debugger = PrecisionDebugger(config_path=str(config))
model, criterion = mlp(6, 24, 1), nn.MSELoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
losses = []
for step in range(70):
    readings = torch.randn(32, 6)
    targets = readings[:, :1] + readings[:, 1:2].tanh() + 0.3 * torch.randn(32, 1)
    if step == 56 and not fixed:
        targets[9] = -99  # FAULT
    debugger.start(model=model)
    losses.append(update(optimizer, criterion(model(readings), targets)))
    debugger.stop()
    debugger.step()
show(losses, at_55_to_58=losses[55:59])
