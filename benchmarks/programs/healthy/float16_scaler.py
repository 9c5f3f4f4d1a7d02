"""Float16 autocast with a GradScaler that grows until it overflows, and clipping after unscaling."""

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.models import mlp
from benchmarks.programs.training import accuracy

out, _ = start()
train, held_out = digits(flat=True)
model = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU(), nn.Dropout(0.1), mlp(64, 32, 10))
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
scaler = torch.amp.GradScaler("cpu", growth_interval=40)
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for images, labels in (draw(train, 32) for _ in range(420)):
        with torch.autocast("cpu", torch.float16):
            loss = F.cross_entropy(model(images), labels)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad(set_to_none=False)
        losses.append(loss.item())
assert_learnt(losses, 0.2)
assert accuracy(model, *held_out) > 0.9
