"""Small MindSpore jobs on the CPU: `python dumper_jobs.py JOB ARGUMENTS`. A job's last line of output is JSON."""

import contextlib
import json
import os
import shutil
import sys
import time
import warnings
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import amp, communication, nn, ops

import dumpline

ms.set_device("CPU")
ms.set_seed(3)


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.fc = nn.Dense(4, 4)
        self.act = nn.Tanh()
        self.square = ops.Square()
        self.add = ops.Add()

    def construct(self, x):
        return self.add(self.square(self.act(self.fc(x))), x)


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.fc = nn.Dense(4, 4)
        self.blocks = nn.CellList([Block(), Block(), Block()])
        self.exp = ops.Exp()
        self.neg = ops.Neg()

    def construct(self, x):
        x = self.fc(x)
        for block in self.blocks:
            x = block(x)
        return self.exp(self.neg(x))


def batch(step):
    return ms.Tensor(np.random.default_rng(step).random((8, 4), np.float32))


def trainer():
    ms.set_context(mode=ms.GRAPH_MODE)
    net = Net()
    return nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Momentum(net.trainable_params(), 0.01, 0.9))


def plain():
    """Knows nothing of Dumpline, and obeys MINDSPORE_DUMP_CONFIG."""
    train = trainer()
    for step in range(4):
        train(batch(step), batch(9)).asnumpy()


def parse(*files):
    """Whether MindSpore accepts each config. A process reads only one."""
    children = {}
    for file in files:
        if not (child := os.fork()):
            os.environ["MINDSPORE_DUMP_CONFIG"] = file
            try:
                ms._c_expression._set_init_iter(0)
            except RuntimeError:
                os._exit(3)
            os._exit(0)
        children[file] = child
    statuses = {file: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for file, child in children.items()}
    return {file: {0: True, 3: False}[status] for file, status in statuses.items()}


def warnings_of(target):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dumpline.set_dump(target)
    return [str(each.message) for each in caught]


def refusal_of(dumper):
    try:
        dumper.start()
    except ValueError as error:
        return str(error)


def flags(net):
    cells = {name: cell.get_flags().get("dump") for name, cell in net.cells_and_names()}
    return cells | {"add": net.add.attrs.get("dump"), "fc.matmul": net.fc.matmul.attrs.get("dump")}


def marked(path, store):
    """A step of two compiled functions, with an evaluation after each."""
    seen = {"pynative": warnings_of(nn.ReLU())}
    ms.set_context(mode=ms.GRAPH_MODE)
    seen["unmarked"] = refusal_of(dumpline.Dumper(path, config=dumpline.DumpConfig.preset(dump_mode=2)))
    seen["dotted"] = refusal_of(dumpline.Dumper(f"{path}.1"))
    seen["statistics"] = refusal_of(dumpline.Dumper(path, config=dumpline.DumpConfig.preset("statistics")))
    net = Net()
    seen["in time"] = warnings_of(net.blocks[0])
    seen["set"] = flags(net.blocks[0])
    dumpline.set_dump(net, False)
    seen["cleared"] = flags(net.blocks[0])

    dumpline.set_dump(net.blocks)
    dumpline.set_dump(net.blocks[0], False)
    dumpline.set_dump(net.blocks[2].fc, False)
    dumpline.set_dump(net.blocks[2].square, False)
    dumpline.set_dump(net.exp)
    optimizer = nn.Momentum(net.trainable_params(), 0.01, 0.9)

    def loss_of(x):
        return net(x).sum()

    both = ms.value_and_grad(loss_of, None, optimizer.parameters)

    @ms.jit
    def gradients_of(x):
        return both(x)[1]

    evaluate = ms.jit(loss_of)
    config = dumpline.DumpConfig.preset(dump_mode=2, iteration="0|2-3", input_output=2)
    with dumpline.Dumper(path, config=config, store=store) as dumper:
        seen["late"] = warnings_of(nn.ReLU())
        for step in dumper.steps(range(9)):
            optimizer(gradients_of(batch(step)))
            if step == 1:
                break
        evaluate(batch(7))
        for step in dumper.steps([2, 3]):
            optimizer(gradients_of(batch(step)))
        evaluate(batch(7))
    net(batch(0))
    seen["compiled"] = warnings_of(net)
    seen["second"] = refusal_of(dumpline.Dumper(f"{path}2"))
    seen["variable"] = os.environ.get("MINDSPORE_DUMP_CONFIG")
    return seen


def eager(path):
    net = Net()
    train = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Momentum(net.trainable_params(), 0.01, 0.9))
    with dumpline.Dumper(path, ship=False):
        train(batch(0), batch(9))


class Compiled(nn.Cell):
    def __init__(self):
        super().__init__()
        self.fc = nn.Dense(4, 4)

    @ms.jit
    def construct(self, x):
        return self.fc(x)


def pynative(path, store, way):
    """Five steps in the default mode. The batches hold NaN from step 3 on, in the ways that name a `nan`."""
    net = nn.SequentialCell(nn.Dense(4, 4), Compiled() if "piece" in way else nn.Dense(4, 4))
    optimizer, scaler = nn.Adam(net.trainable_params()), amp.DynamicLossScaler(2.0, 2, 10)

    def loss_of(x):
        return net(x).sum()

    both = ms.value_and_grad(ms.jit(loss_of) if "forward" in way else loss_of, None, optimizer.parameters)

    def eager_step(x):
        loss, gradients = both(x)
        if "skip" not in way or np.isfinite(loss.asnumpy()):
            optimizer(scaler.unscale(gradients) if "scaler" in way else gradients)

    @ms.jit
    def compiled_step(x):
        return optimizer(both(x)[1])

    kernels = ["MatMul", "weight"] if way == "dense" else None
    config = kernels and dumpline.DumpConfig.preset("kernels", kernels=kernels)
    with dumpline.Dumper(path, config=config, store=store) as dumper:
        for step in dumper.steps(range(5)):
            x = ms.Tensor(np.full((8, 4), np.nan, np.float32)) if "nan" in way and step >= 3 else batch(step)
            (compiled_step if "jit" in way else eager_step)(x)


def bytes_in(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):  # the shipper has just removed it
                total += os.path.getsize(f"{parent}/{name}")
    return total


def limited(path, store, options):
    """Steps of 1.3 MB. `disk` is the size of a pretended disk that holds only the dump. Returns the most in it."""
    options = json.loads(options)
    disk, fault, marked = options.pop("disk", None), options.pop("fault", None), options.pop("marked", True)
    rows, steps, real = (
        options.pop("rows", 2_000),
        range(options.pop("steps", 12)),
        shutil.disk_usage(Path(path).parent),
    )
    if disk:
        shutil.disk_usage = lambda _: type(real)(disk, used := bytes_in(path), max(0, disk - used))
    ms.set_context(mode=ms.GRAPH_MODE)
    net, most = Net(), 0
    with dumpline.Dumper(path, store=store, **options) as dumper:
        for step in dumper.steps(steps) if marked else steps:
            net(ms.Tensor(np.full((rows, 4), np.nan if step == fault else 0.5, np.float32))).asnumpy()
            most = max(most, bytes_in(path))
            time.sleep(0 if marked else 0.25)
    return most


def limited_ranks(path, store):
    """Rank 1 begins late, and has a fault at step 1."""
    ms.set_context(mode=ms.GRAPH_MODE)
    communication.init()
    net, rank = Net(), communication.get_rank()
    with dumpline.Dumper(path, store=store, max_bytes=8_000_000) as dumper:
        time.sleep(5 * rank)
        for step in dumper.steps(range(10)):
            net(ms.Tensor(np.full((2_000, 4), np.nan if (rank, step) == (1, 1) else 0.5, np.float32))).asnumpy()


def ranks(path, go_on):
    """One call and no close. It waits after step 1 until the file `go_on` exists."""
    dumper = dumpline.Dumper(path, run="ranks", save_graphs=True).start()
    ms.set_context(mode=ms.GRAPH_MODE)
    communication.init()
    train = trainer()
    for step in dumper.steps(range(2)):
        spoilt = step == 1 and communication.get_rank() == 1
        train(ms.Tensor(np.full((8, 4), np.nan, np.float32)) if spoilt else batch(step), batch(9))
    while not os.path.exists(go_on):
        time.sleep(0.05)
    for step in dumper.steps([2]):
        train(batch(step), batch(9))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
