"""An LSTM language model with truncated backpropagation, which reads its text in order."""

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.data import LETTERS, prose
from benchmarks.programs.launch import assert_learnt, start


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters, self.lstm = nn.Embedding(LETTERS, 24), nn.LSTM(24, 48, 2, dropout=0.1)
        self.head = nn.Linear(48, LETTERS)

    def forward(self, letters, state):
        hidden, state = self.lstm(self.letters(letters), state)
        return self.head(hidden).log_softmax(-1), state


out, _ = start()
model, streams = Reader(), prose()[: 12 * 4801].view(12, -1).T
optimizer = torch.optim.RMSprop(model.parameters(), lr=4e-3, alpha=0.95)
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for _ in range(2):
        state = None
        for at in range(0, 4800, 24):
            model.zero_grad()
            guesses, state = model(streams[at : at + 24], state)
            state = tuple(each.detach() for each in state)
            loss = F.nll_loss(guesses.flatten(0, 1), streams[at + 1 : at + 25].flatten())
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            optimizer.step()
            losses.append(loss.item())
assert_learnt(losses, 0.7)
