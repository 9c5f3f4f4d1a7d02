"""The ports: `python -m tests.frameworks.ports.mindspore_jobs FOLDER CASE...`. The level `compiled` uses a Dumper."""

import os
import re
import sys
import traceback

import mindspore as ms
import numpy as np
from mindspore import nn, ops

import dumpline
from tests.frameworks.ports.cases import HEADS, LENGTH, RATE, WIDTH, WORDS, Case, batches, weight

ORIGINAL_NAMES = {"gamma$": "weight", "beta$": "bias", "embedding_table$": "weight", r"layer\.dense": "layer.linear"}
ORIGINAL_NAMES |= {"^features": "stem", "^classifier": "head"}


class Cnn(nn.Cell):
    def __init__(self, slip):
        super().__init__()
        first = nn.Conv2d(2, 4, 3, has_bias=True)  # with no stride, the default "same" is a padding of 1
        self.stem = nn.SequentialCell(first, nn.BatchNorm2d(4), nn.ReLU())
        padding = {} if slip == "padding" else {"pad_mode": "pad", "padding": 1}
        self.conv = nn.Conv2d(4, 4, 3, stride=2, has_bias=slip == "bias", **padding)
        self.bn = nn.BatchNorm2d(4, momentum=0.1 if slip == "momentum" else 0.9)
        self.act = nn.LeakyReLU(0.1) if slip == "activation" else nn.ReLU()
        self.pool, self.head = nn.MaxPool2d(2, 2), nn.Dense(16, 3)
        self.halves = slip == "gradient"

    def construct(self, x):
        x = self.stem(x)
        x = self.pool(self.act(self.bn(self.conv(ops.stop_gradient(x) * 0.5 + x * 0.5 if self.halves else x))))
        return self.head(ops.flatten(x))


class RenamedCnn(nn.Cell):
    def __init__(self, slip):
        super().__init__()
        cnn = Cnn(slip)
        self.features, self.conv, self.bn, self.classifier = cnn.stem, cnn.conv, cnn.bn, cnn.head
        self.flatten = nn.Flatten()

    def construct(self, images):
        x = ops.relu(self.bn(self.conv(self.features(images))))
        return self.classifier(self.flatten(ops.amax(x.reshape(-1, 4, 2, 2, 2, 2), (3, 5))))


class Attention(nn.Cell):
    def __init__(self, slip):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Dense(WIDTH, WIDTH) for _ in range(4))
        self.scale = (WIDTH if slip == "scale" else WIDTH // HEADS) ** -0.5

    def split(self, x):
        return x.reshape(-1, LENGTH, HEADS, WIDTH // HEADS).transpose(0, 2, 1, 3)

    def construct(self, x):
        return self.attend(self.split(self.query(x)), self.split(self.key(x)), self.split(self.value(x)))

    def attend(self, q, k, v):
        scores = ops.matmul(q, k.transpose(0, 1, 3, 2)) * self.scale
        mixed = ops.matmul(ops.softmax(scores, -1), v)
        return self.out(mixed.transpose(0, 2, 1, 3).reshape(-1, LENGTH, WIDTH))


class Reordered(Attention):
    """Two of its layers have other names, run in another order, and were not loaded. Only a map can pair them."""

    def __init__(self, slip):
        super().__init__(slip)
        del self.query, self.key
        self.k, self.q = nn.Dense(WIDTH, WIDTH), nn.Dense(WIDTH, WIDTH)

    def construct(self, x):
        k, q = self.split(self.k(x)), self.split(self.q(x))
        return self.attend(q, k, self.split(self.value(x)))


class Block(nn.Cell):
    def __init__(self, slip=""):
        super().__init__()
        self.norm1 = nn.LayerNorm((WIDTH,), epsilon=1e-5)
        self.attention = Reordered(slip) if slip == "reordered" else Attention(slip)
        self.norm2 = nn.LayerNorm((WIDTH,)) if slip == "epsilon" else nn.LayerNorm((WIDTH,), epsilon=1e-5)
        self.up, self.down = nn.Dense(WIDTH, 2 * WIDTH), nn.Dense(2 * WIDTH, WIDTH)
        self.act = nn.GELU() if slip == "gelu" else nn.GELU(approximate=False)

    def construct(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.down(self.act(self.up(self.norm2(x))))


class Transformer(nn.Cell):
    def __init__(self, slip):
        super().__init__()
        self.embed, self.positions = nn.Embedding(WORDS, WIDTH), ms.Parameter(np.zeros((LENGTH, WIDTH), "f"))
        self.blocks, self.head = nn.CellList([Block(), Block(slip)]), nn.Dense(WIDTH, 3)

    def construct(self, tokens):
        x = self.embed(tokens) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean(1))


class Stock(nn.Cell):
    def __init__(self, slip):
        super().__init__()
        self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Dense(WIDTH, 3)
        dropout = 0.1 if slip == "dropout" else 0.0
        self.layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, dropout, "gelu", batch_first=True)

    def construct(self, tokens):
        return self.head(self.layer(self.embed(tokens)).mean(1))


def load(network, slip):
    for path, cell in network.cells_and_names():
        for key, parameter in cell._params.items():
            name = f"{path}.{key}".lstrip(".")
            for pattern, original in ORIGINAL_NAMES.items():
                name = re.sub(pattern, original, name)
            if parameter is None or not parameter.requires_grad:
                continue
            values = weight(name, parameter.shape)
            if (slip, name) == ("transposed", "blocks.1.attention.out.weight"):
                values = values.T.copy()
            if (slip, name) != ("unloaded", "bn.weight"):
                parameter.set_data(ms.Tensor(values))


def train(path, case):
    ms.set_context(mode=ms.GRAPH_MODE if case.level == "compiled" else ms.PYNATIVE_MODE)
    ms.set_seed(1)
    models = {"cnn": Cnn, "renamed": RenamedCnn, "transformer": Transformer, "stock": Stock}
    network = models[case.model](case.slip).set_train(case.slip != "mode")
    load(network, case.slip)
    if case.model == "transformer":
        optimizer = nn.Adam(network.trainable_params(), RATE / 10)
    elif case.slip == "nesterov":
        optimizer = nn.SGD(network.trainable_params(), RATE, 0.9, nesterov=True)
    else:
        optimizer = nn.Momentum(network.trainable_params(), 2 * RATE if case.slip == "rate" else RATE, 0.9)
    data = [(ms.Tensor(x), ms.Tensor(y.astype("i"))) for x, y in batches(case)]
    if case.level == "compiled":
        step = nn.TrainOneStepCell(nn.WithLossCell(network, nn.CrossEntropyLoss()), optimizer)
        with dumpline.Dumper(path, ship=False) as dumper:
            for batch in dumper.steps(data):
                step(*batch)
        return
    with dumpline.Recorder(network, optimizer, path=path, **case.options()):
        gradients = ms.value_and_grad(lambda x, y: ops.cross_entropy(network(x), y), None, optimizer.parameters)
        for batch in data:
            optimizer(gradients(*batch)[1])


def train_in_a_fork(path, case):
    """A process reads only one dump config."""
    if not (child := os.fork()):
        try:
            train(path, case)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        sys.exit(f"{path} failed")


if __name__ == "__main__":
    for each in sorted(sys.argv[2:], key=lambda name: "compiled" not in name):
        (train_in_a_fork if "compiled" in each else train)(f"{sys.argv[1]}/{each}", Case(*each.split("-")))
