"""Trains a small PyTorch model under the recorder, and asks what went wrong: `python examples/capture_pytorch.py`.

It writes to `dumps/pytorch-example` and to the store `.dumpline`, in the current folder.
"""

import torch
from torch import nn

import dumpline


class Standardize(nn.Module):
    def forward(self, x):
        return (x - x.mean(0)) / x.std(0)


torch.manual_seed(0)
model = nn.Sequential(Standardize(), nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
optimizer = torch.optim.AdamW(model.parameters())

with dumpline.Recorder(model, optimizer, path="dumps/pytorch-example", level="operator"):
    for step in range(6):
        readings, labels = torch.randn(32, 8), torch.randint(3, (32,))
        if step == 3:
            readings[:, 5] = 1.0  # a sensor is stuck
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(readings), labels).backward()
        optimizer.step()

run = dumpline.analyze("dumps/pytorch-example")
cause = run.verdict.findings[0]
print(f"At step {cause.step}, {cause.node} ({cause.source}): {cause.summary}")
print("It divided by", run.value(f"{cause.node}:input:1", step=cause.step).read())
