"""Tiny models of the usual families."""

import itertools

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.programs.data import LETTERS


def mlp(*widths, activation=nn.ReLU):
    layers = [each for pair in itertools.pairwise(widths) for each in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def _convolution(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True))


def convnet(outputs=10, width=12):
    stages = _convolution(1, width), _convolution(width, 2 * width, 2), _convolution(2 * width, 2 * width, 2)
    return nn.Sequential(*stages, nn.Flatten(), nn.Dropout(0.1), nn.Linear(8 * width, outputs))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.down, self.bottom = _convolution(1, 6), _convolution(6, 12), _convolution(12, 12)
        self.up, self.merge, self.head = nn.ConvTranspose2d(12, 6, 2, 2), _convolution(12, 6), nn.Conv2d(6, 1, 1)

    def forward(self, images):
        skip = self.stem(images)
        deep = self.bottom(self.down(F.max_pool2d(skip, 2)))
        return self.head(self.merge(torch.cat([self.up(deep), skip], 1)))


class Attention(nn.Module):
    def __init__(self, width, causal=True, heads=2):
        super().__init__()
        self.causal, self.heads = causal, heads
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.query_norm, self.key_norm = nn.Identity(), nn.Identity()

    def split(self, x):
        query, key, value = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.query_norm(query), self.key_norm(key), value

    def forward(self, x):
        mixed = F.scaled_dot_product_attention(*self.split(x), is_causal=self.causal)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width, dropout=0.0, causal=True):
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(width), Attention(width, causal)
        self.norm2, self.mlp = nn.LayerNorm(width), mlp(width, 3 * width, width, activation=nn.GELU)
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        x = x + self.drop(self.attention(self.norm1(x)))
        return x + self.drop(self.mlp(self.norm2(x)))


class GPT(nn.Module):
    """`call(block, x)` runs each block, so that it can be checkpointed."""

    def __init__(self, width=32, depth=2, dropout=0.0, call=lambda block, x: block(x)):
        super().__init__()
        self.call = call
        self.letters, self.places = nn.Embedding(LETTERS, width), nn.Embedding(64, width)
        self.blocks = nn.ModuleList(Block(width, dropout) for _ in range(depth))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, LETTERS, bias=False)
        for table in (self.letters, self.places):
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, letters):
        x = self.letters(letters) + self.places(torch.arange(letters.shape[1]))
        for block in self.blocks:
            x = self.call(block, x)
        return self.head(self.norm(x))


class Experts(nn.Module):
    """Each token goes to two experts. A call leaves each one's share in `load`, and a loss in `imbalance`."""

    def __init__(self, width, count):
        super().__init__()
        self.router = nn.Linear(width, count, bias=False)
        self.experts = nn.ModuleList(mlp(width, width, width, activation=nn.SiLU) for _ in range(count))
        self.register_buffer("preference", torch.zeros(count))

    def forward(self, x):
        tokens, count = x.flatten(0, 1), len(self.experts)
        scores = self.router(tokens).softmax(-1)
        chosen = (scores + self.preference).topk(2).indices
        gates = F.normalize(scores.gather(1, chosen), p=1)
        self.load = chosen.flatten().bincount(minlength=count) / chosen.numel()
        self.imbalance = count * (self.load * scores.mean(0)).sum()
        mixed = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows, slots = torch.where(chosen == number)
            if len(rows):
                mixed.index_add_(0, rows, expert(tokens[rows]) * gates[rows, slots, None])
        return mixed.view_as(x)
