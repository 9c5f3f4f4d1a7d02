"""Jobs that their framework dumps: `python dumped_jobs.py FOLDER mindspore|msprobe NAME ...`. Each gets a fork."""

import json
import os
import sys
import traceback
from pathlib import Path

import numpy as np

BAD_STEP = 30
LONG = ("healthy", "bad_batch", "bad_weight", "logits")


def batches(name):
    random = np.random.default_rng(0)
    for step in range(BAD_STEP + 6 if name in LONG else 3):
        features = random.normal(size=(64, 2, 4)).astype(np.float32)
        labels = features[:, 0].argmax(1) + (name == "bad_batch" and step == BAD_STEP)
        yield step, features, labels % 4


def factors(name, step):
    """What the job multiplies its weights by before a step."""
    if name == "logits":
        return {"query": 1.27 if step >= BAD_STEP - 12 else 1}
    return {"body": -4} if (name, step) == ("bad_weight", BAD_STEP) else {}


def mindspore_job(path, name):
    import mindspore as ms
    from mindspore import nn, ops

    import dumpline

    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.query, self.body = nn.Dense(4, 4), nn.Dense(8, 4)
            self.loss, self.name = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean"), name
            self.loss = nn.CrossEntropyLoss() if name == "bad_batch" else self.loss

        def construct(self, x, labels):
            x = x + 0.1 * ops.bmm(ops.softmax(ops.bmm(self.query(x), x.swapaxes(1, 2)), -1), x)
            out = self.body(x.reshape(-1, 8))
            if self.name == "broadcast":
                return ops.square(out.sum(1, keepdims=True) - labels.astype(ms.float32)).mean()
            return self.loss(ops.softmax(out, -1) if self.name == "softmax" else out, labels)

    class Scaled(nn.TrainOneStepCell):
        def construct(self, x, labels):
            loss = self.network(x, labels)
            gradients = self.grad(self.network, self.weights)(x, labels, ops.ones_like(loss) * 1024)
            if self.network.name == "clipped":
                gradients = ops.clip_by_global_norm(gradients, 1.0)
            elif self.network.name == "twice":
                gradients = ops.HyperMap()(lambda gradient: gradient / 1024, gradients)
            return ops.depend(loss, self.optimizer(gradients))

    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_device("CPU")
    ms.set_seed(0)
    with dumpline.Dumper(str(path), ship=False) as dumper:
        net = Net()
        train = Scaled(net, nn.Momentum(net.trainable_params(), 0.3, 0.8, loss_scale=1024.0)).set_train()
        for step, features, labels in dumper.steps(list(batches(name))):
            for layer, factor in factors(name, step).items():
                getattr(net, layer).weight.set_data(
                    ms.Tensor(getattr(net, layer).weight.asnumpy() * np.float32(factor))
                )
            train(ms.Tensor(features), ms.Tensor(labels.astype(np.int32)))


def msprobe_job(path, name):
    import torch
    from msprobe.pytorch import PrecisionDebugger
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.body = nn.Linear(4, 4), nn.Linear(8, 4)

        def forward(self, x):
            return self.body((x + 0.1 * (self.query(x) @ x.transpose(1, 2)).softmax(-1) @ x).flatten(1))

    config = path.with_suffix(".json")
    config.write_text(json.dumps({"task": "statistics", "level": "mix", "dump_path": str(path), "statistics": {}}))
    torch.set_num_threads(1)
    torch.manual_seed(0)
    debugger, net = PrecisionDebugger(config_path=str(config)), Net()
    optimizer = torch.optim.SGD(net.parameters(), 0.3, 0.8)
    for step, *arrays in batches(name):
        (features, labels), targets = map(torch.from_numpy, arrays), torch.from_numpy(arrays[1]).float()
        for layer, factor in factors(name, step).items():
            getattr(net, layer).weight.data *= factor
        debugger.start(model=net)
        out = net(features)
        if name == "broadcast":
            (out.sum(1, keepdim=True) - targets).square().mean().backward()
        else:
            nn.functional.cross_entropy(out.softmax(-1) if name == "softmax" else out, labels).backward()
        debugger.stop()
        debugger.step()
        optimizer.step()
        optimizer.zero_grad()


def main(folder, framework, *names):
    __import__({"mindspore": "mindspore", "msprobe": "msprobe.pytorch"}[framework])
    for name in names:
        if child := os.fork():
            if os.waitpid(child, 0)[1]:
                sys.exit(f"{name} failed")
            continue
        try:
            {"mindspore": mindspore_job, "msprobe": msprobe_job}[framework](Path(folder, name), name)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
