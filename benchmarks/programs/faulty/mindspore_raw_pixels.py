"""In a MindSpore job in graph mode, one batch keeps pixels from 0 to 255."""

import mindspore
from mindspore import nn

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import show, start

out, fixed = start()
mindspore.set_context(mode=mindspore.GRAPH_MODE)
mindspore.set_device("CPU")
mindspore.set_seed(11)
train, _ = digits(flat=True)
network = nn.SequentialCell(nn.Dense(64, 24), nn.ReLU(), nn.Dense(24, 10))
criterion = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
train_step = nn.TrainOneStepCell(nn.WithLossCell(network, criterion), nn.Adam(network.trainable_params(), 4e-3))
losses = []
with dumpline.Dumper(out, ship=False) as dumper:
    for step in dumper.steps(range(90)):
        images, labels = draw(train, 32)
        if step == 71 and not fixed:
            images = images * 255  # FAULT
        losses.append(float(train_step(mindspore.Tensor(images.numpy()), mindspore.Tensor(labels.int().numpy()))))
show(losses, at_70_to_73=losses[70:74])
