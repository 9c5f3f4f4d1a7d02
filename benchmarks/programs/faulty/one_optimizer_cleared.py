"""An autoencoder has an optimizer for each half, and only the encoder's gradients are cleared."""

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import mlp

out, fixed = start()
train, _ = digits(flat=True)
model = nn.ModuleDict({"encoder": mlp(64, 48, 12), "decoder": mlp(12, 48, 64)})
encoding, decoding = (torch.optim.Adam(half.parameters(), lr=3e-3) for half in model.values())
losses = []
with dumpline.Recorder(model, [encoding, decoding], path=out):
    for images, _ in (draw(train, 32) for _ in range(80)):
        (model if fixed else encoding).zero_grad()  # FAULT
        loss = F.mse_loss(model.decoder(model.encoder(images)), images)
        loss.backward()
        encoding.step()
        decoding.step()
        losses.append(loss.item())
show(losses, gradient=model.decoder[0].weight.grad.norm())
