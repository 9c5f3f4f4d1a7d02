"""Models that mix their samples or read the future, by mistake or on purpose."""

import torch
import torch.nn.functional as F
from torch import nn

BATCH, LENGTH, WIDTH, VOCABULARY = 6, 12, 16, 50


def floats(*shape):
    return torch.randn(*(shape or (BATCH, LENGTH, WIDTH)))


def ids(*shape):
    return torch.randint(1, VOCABULARY, shape or (BATCH, LENGTH))


def future(length=LENGTH, diagonal=1):
    return torch.ones(length, length, dtype=torch.bool).triu(diagonal)


class Middle(nn.Module):
    def __init__(self, function, layer):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x):
        return self.function(x) if self.layer is None else self.function(x, self.layer)


class Around(nn.Module):
    """It has a function between two layers, and dropout. With `pool`, that dimension is averaged away."""

    def __init__(self, function, layer=None, *, tokens=False, pool=None):
        super().__init__()
        self.first = nn.Embedding(VOCABULARY, WIDTH) if tokens else nn.Linear(WIDTH, WIDTH)
        self.drop, self.middle, self.pool = nn.Dropout(0.1), Middle(function, layer), pool
        self.head = nn.LazyLinear(VOCABULARY)

    def forward(self, x):
        hidden = self.drop(self.middle(self.drop(self.first(x))))
        return self.head(hidden if self.pool is None else hidden.mean(self.pool))


def attention(batch_first):
    return nn.MultiheadAttention(WIDTH, 2, 0.1, batch_first=batch_first)


def attend(x, layer, mask=None):
    return x + layer(x, x, x, attn_mask=mask, need_weights=False)[0]


def attend_by_hand(x, mask=None):
    heads = x.unflatten(-1, (2, -1)).transpose(1, 2)
    scores = heads @ heads.mT / 4
    scores = scores if mask is None else scores.masked_fill(mask, -torch.inf)
    return x + (scores.softmax(-1) @ heads).transpose(1, 2).flatten(2)


def recur(x, layer):
    return layer(x)[0]


def view_for_transpose(x, layer):
    steps = x.view(LENGTH, BATCH, WIDTH)
    return layer(steps)[0][-1]


def flatten_directions(x, layer):
    return layer(x)[1].view(len(x), -1)


def minibatch_deviation(x):
    return torch.cat([x, x.std(0).mean().expand(len(x), 1)], 1)


def contrast(x):
    left, right = F.normalize(x, dim=1).chunk(2, 1)
    logits = left @ right.T
    return x * F.cross_entropy(logits, torch.arange(len(x)))


def mix_up(x):
    return 0.7 * x + 0.3 * x[torch.randperm(len(x))]


def route_with_capacity(x, experts):
    tokens = x.flatten(0, 1)
    result, choices = torch.zeros_like(tokens), tokens[:, : len(experts)].softmax(-1).topk(2).indices
    for rank in range(2):
        for number, expert in enumerate(experts):
            chosen = (choices[:, rank] == number).nonzero()[: len(tokens) // 6, 0]
            result = result.index_add(0, chosen, expert(tokens[chosen]))
    return F.layer_norm(x + result.view_as(x), [WIDTH])


def attend_packed(x):
    owners = torch.arange(BATCH).repeat_interleave(LENGTH)
    return attend_by_hand(x.view(1, -1, WIDTH), owners[:, None] != owners).view_as(x)


class GraphNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.message, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 3)

    def forward(self, nodes, edges):
        gathered = nodes.index_add(0, edges[1], self.message(nodes)[edges[0]])
        return self.head(gathered * gathered.softmax(0))


class Unpadded(nn.Module):
    """Its shapes depend on the lengths of all samples."""

    def __init__(self):
        super().__init__()
        self.embed, self.gru = nn.Embedding(VOCABULARY, WIDTH), nn.GRU(WIDTH, WIDTH, batch_first=True)

    def forward(self, tokens):
        lengths = (tokens != 0).sum(1)
        packed = nn.utils.rnn.pack_padded_sequence(self.embed(tokens), lengths, True, enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(self.gru(packed)[0], True)[0]


class Attention(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.project, self.out, self.options = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH), options

    def forward(self, x):
        heads = self.project(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, dropout_p=0.1, **self.options)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


def decoder(*layers, tokens=True):
    first = nn.Embedding(VOCABULARY, WIDTH) if tokens else nn.Linear(WIDTH, WIDTH)
    return nn.Sequential(first, *(Attention(**options) for options in layers), nn.Linear(WIDTH, VOCABULARY))


class EncoderDecoder(nn.Module):
    def __init__(self, tokens=True):
        super().__init__()
        self.first = nn.Embedding(VOCABULARY, WIDTH) if tokens else nn.Linear(WIDTH, WIDTH)
        self.both, self.head = nn.Transformer(WIDTH, 2, 1, 1, 32, batch_first=True), nn.Linear(WIDTH, VOCABULARY)

    def forward(self, source, target):
        return self.head(self.both(self.first(source), self.first(target), tgt_mask=future(target.shape[1])))


class WithLoss(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, tokens, labels):
        return F.cross_entropy(self.body(tokens)[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
