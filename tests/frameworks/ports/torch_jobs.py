"""The originals: `python -m tests.frameworks.ports.torch_jobs FOLDER CASE...`."""

import sys

import torch
from torch import nn

import dumpline
from tests.frameworks.ports.cases import HEADS, LENGTH, RATE, WIDTH, WORDS, Case, batches, weight


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())
        self.conv, self.bn = nn.Conv2d(4, 4, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(4)
        self.act, self.pool, self.head = nn.ReLU(), nn.MaxPool2d(2), nn.Linear(16, 3)

    def forward(self, x):
        x = self.pool(self.act(self.bn(self.conv(self.stem(x)))))
        return self.head(x.flatten(1))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x):
        parts = self.query(x), self.key(x), self.value(x)
        q, k, v = (part.view(-1, LENGTH, HEADS, WIDTH // HEADS).transpose(1, 2) for part in parts)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v)
        return self.out(mixed.transpose(1, 2).reshape(-1, LENGTH, WIDTH))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.attention, self.norm2 = nn.LayerNorm(WIDTH), Attention(), nn.LayerNorm(WIDTH)
        self.up, self.act, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.down(self.act(self.up(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.positions = nn.Embedding(WORDS, WIDTH), nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.blocks, self.head = nn.ModuleList([Block(), Block()]), nn.Linear(WIDTH, 3)

    def forward(self, tokens):
        x = self.embed(tokens) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean(1))


class Stock(nn.Module):
    """It is made of the framework's own encoder layer."""

    def __init__(self, dropout):
        super().__init__()
        self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, 3)
        self.layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, dropout, "gelu", batch_first=True)

    def forward(self, tokens):
        return self.head(self.layer(self.embed(tokens)).mean(1))


def train(path, case):
    models = {"cnn": Cnn, "transformer": Transformer, "stock": lambda: Stock(0.1 * (case.slip == "dropout"))}
    model = models[case.model]()
    for name, parameter in model.named_parameters():
        parameter.data = torch.tensor(weight(name, parameter.shape))
    if case.model == "transformer":
        optimizer = torch.optim.Adam(model.parameters(), RATE / 10)
    else:
        optimizer = torch.optim.SGD(model.parameters(), RATE, momentum=0.9)
    with dumpline.Recorder(model, optimizer, path=path, **case.options()):
        for x, y in batches(case):
            optimizer.zero_grad()
            with torch.autocast("cpu", enabled=case.slip == "bfloat16"):
                loss = nn.functional.cross_entropy(model(torch.tensor(x)), torch.tensor(y))
            loss.backward()
            optimizer.step()


if __name__ == "__main__":
    for each in sys.argv[2:]:
        train(f"{sys.argv[1]}/torch-{each}", Case(*each.split("-")))
