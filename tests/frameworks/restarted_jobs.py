"""Jobs that are started again into one folder: `python -m tests.frameworks.restarted_jobs KIND ARGUMENT...`."""

import os
import sys
from pathlib import Path

import dumpline


def elastic(folder):
    """Under torchrun. Rank 1 meets a NaN at step 3 and fails, once. Each rank has a folder of its own."""
    import torch

    class Log(torch.nn.Module):
        shift = 1.0

        def forward(self, x):
            return torch.log(x.abs() + self.shift)

    restart = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    # One store serves every start, as torchrun's own does. Gloo would find its old addresses there.
    store = torch.distributed.FileStore(f"{folder}/meeting", -1)
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    own = torch.distributed.PrefixStore(str(restart), store)
    torch.distributed.init_process_group("gloo", store=own, rank=rank, world_size=ranks)
    torch.manual_seed(0)
    inner = torch.nn.Sequential(torch.nn.Linear(8, 8), Log(), torch.nn.Linear(8, 1))
    model = torch.nn.parallel.DistributedDataParallel(inner)
    optimizer, saved = torch.optim.AdamW(model.parameters()), Path(folder, "checkpoint.pt")
    torch.distributed.distributed_c10d._get_default_store = lambda: store
    if first := 2 * saved.exists():
        weights, state = torch.load(saved)
        inner.load_state_dict(weights)
        optimizer.load_state_dict(state)
    torch.manual_seed(rank + 10 * first)
    options = {"path": f"{folder}/host_{(rank + restart) % 3}/dumps", "store": f"{folder}/store", "first_step": first}
    with dumpline.Recorder(model, optimizer, **options):
        for step in range(first, 6):
            if (rank, step, first) == (0, 2, 0):
                torch.save((inner.state_dict(), optimizer.state_dict()), saved)
            inner[1].shift = -9.0 if (rank, step, restart) == (1, 3, 0) else 1.0
            loss = model(torch.randn(4, 8)).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if not inner[0].weight.isfinite().all():
                break
    torch.distributed.barrier()
    sys.exit(int(step < 5))


def mindspore(path, store, steps, bad, marked):
    import mindspore as ms
    import numpy as np

    class Net(ms.nn.Cell):
        def construct(self, x):
            return ms.ops.log(x) * 2

    ms.set_context(mode=ms.GRAPH_MODE)
    with dumpline.Dumper(path, config=dumpline.DumpConfig.preset("sync", iteration="all"), store=store) as dumper:
        net, numbers = Net(), range(int(steps))
        for step in dumper.steps(numbers) if marked == "marked" else numbers:
            net(ms.Tensor(np.float32([2 + step, -1 if step == int(bad) else 3]))).asnumpy()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
