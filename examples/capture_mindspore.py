"""Trains a small regression model with MindSpore 2.10 on the CPU, while Dumpline dumps and checks each step.

    python capture_mindspore.py /absolute/path/with/no/dots

The model takes the logarithm of each price, and one price in the second epoch is a refund, below zero. The steps go to
the workers if DUMPLINE_BROKER is set. Otherwise a background process measures them into the store.
"""

import sys

import mindspore as ms
import numpy as np
from mindspore import nn, ops

import dumpline


class LogPrices(nn.Cell):
    def __init__(self):
        super().__init__()
        self.log = ops.Log()
        self.head = nn.Dense(4, 1)

    def construct(self, prices):
        return self.head(self.log(prices))


class Baskets:
    """Three batches an epoch. The last is smaller, so MindSpore compiles a second graph for it."""

    def __init__(self, refund_at=None):
        self.random, self.refund_at, self.step = np.random.default_rng(7), refund_at, 0

    def __len__(self):
        return 3

    def __iter__(self):
        for size in (8, 8, 5):
            prices = self.random.uniform(1, 9, (size, 4)).astype(np.float32)
            spend = np.log(prices).sum(1, keepdims=True)
            if self.step == self.refund_at:
                prices[2, 1] = -3
            self.step += 1
            yield prices, spend


def dataset(baskets):
    return ms.dataset.GeneratorDataset(baskets, ["prices", "spend"], shuffle=False)


ms.set_context(mode=ms.GRAPH_MODE)
ms.set_device("CPU")
ms.set_seed(7)
network = LogPrices()
model = ms.Model(network, nn.MSELoss(), nn.Momentum(network.trainable_params(), 0.01, 0.9), metrics={"mae"})

with dumpline.Dumper(sys.argv[1], run="prices", save_graphs=True) as dumper:
    model.fit(2, dataset(Baskets(refund_at=4)), dataset(Baskets()), callbacks=[dumper.callback()])

for finding in dumpline.open_run("prices").verdict.findings:
    print(f"Step {finding.step}, {finding.node}: {finding.summary}")
