"""A variational autoencoder with a summed loss and an annealed KL term. It samples in evaluation too."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

import dumpline
from benchmarks.programs.data import digits
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.models import mlp
from benchmarks.programs.training import update


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = mlp(64, 96, 16), mlp(8, 96, 64)

    def forward(self, images):
        mean, log_variance = self.encoder(images).chunk(2, 1)
        code = mean + torch.randn_like(mean) * (0.5 * log_variance).exp()
        return self.decoder(code).sigmoid(), 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum()


out, _ = start()
(train, _), (held_out, _) = digits(flat=True)
model = VAE()
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for epoch in range(16):
        model.train()
        for images in DataLoader(train, batch_size=64, shuffle=True):
            rebuilt, divergence = model(images)
            loss = F.binary_cross_entropy(rebuilt, images, reduction="sum") + min(1, (epoch + 1) / 8) * divergence
            losses.append(update(optimizer, loss) / len(images))
        model.eval()
        with torch.no_grad():
            error = F.mse_loss(model(held_out)[0], held_out).item()
assert_learnt(losses, 0.8)
assert error < 0.08
