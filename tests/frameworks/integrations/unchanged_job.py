"""Programs that know nothing of Dumpline: `python unchanged_job.py NAME`."""

import os
import signal
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS, STRUCK = 8, 5


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last, self.shift = nn.Linear(4, 8), nn.Linear(8, 1), 1.0

    def forward(self, x):
        x = self.first(x)
        return self.last(torch.log(x * x + self.shift))  # the logarithm


def train(model, optimizer, steps=range(STEPS), struck=None, workers=0):
    loader = iter(DataLoader(TensorDataset(torch.randn(16 * STEPS, 4)), 16, num_workers=workers))
    for step in steps:
        getattr(model, "module", model).shift = -100.0 if step == struck else 1.0
        (features,) = next(loader)
        optimizer.zero_grad()
        (model(features) - features.sum(1, True)).square().mean().backward()
        optimizer.step()


def faulty():
    train(model := Net(), torch.optim.Adam(model.parameters()), struck=STRUCK, workers=2)
    print("done", getattr(sys, "customized", False), os.environ.get("OPENBLAS_NUM_THREADS"), sys.argv[2:])
    sys.exit(7)


def folds():
    for struck in (None, STRUCK):
        train(model := Net(), torch.optim.SGD(model.parameters(), 0.01), struck=struck)


def adversaries():
    critic, generator = Net(), nn.Linear(2, 4)
    optimizers = [torch.optim.Adam(model.parameters()) for model in (generator, critic)]
    for _ in range(STEPS):
        optimizers[1].zero_grad()
        (critic(generator(torch.randn(8, 2)).detach()).mean() - critic(torch.randn(8, 4)).mean()).backward()
        optimizers[1].step()
        optimizers[0].zero_grad()
        (-critic(generator(torch.randn(8, 2))).mean()).backward()
        optimizers[0].step()


def restarting():
    torch.distributed.init_process_group(
        "gloo",
        f"file://{os.getcwd()}/meet{os.environ['TORCHELASTIC_RESTART_COUNT']}",
        rank=int(os.environ["RANK"]),
        world_size=2,
    )
    rank, model = torch.distributed.get_rank(), nn.parallel.DistributedDataParallel(Net())
    optimizer, is_restart = torch.optim.Adam(model.parameters()), os.path.exists(f"saved{rank}")
    torch.manual_seed(rank)
    if not is_restart:
        train(model, optimizer, range(3))
        torch.save([model.state_dict(), optimizer.state_dict()], f"saved{rank}")
        torch.distributed.barrier()
        os._exit(1)
    for part, state in zip((model, optimizer), torch.load(f"saved{rank}"), strict=True):
        part.load_state_dict(state)
    train(model, optimizer, range(3, STEPS), STRUCK if rank else None)


def raise_on_one(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(Net())
    optimizer = torch.optim.Adam(model.parameters())
    torch.manual_seed(rank)
    train(model, optimizer, range(3))
    if rank:
        raise KeyError("label")
    train(model, optimizer)


def spawning():
    torch.multiprocessing.spawn(raise_on_one, [os.getcwd()], 2)


def uncounted():
    optimizer = torch.optim.SGD((model := Net()).parameters(), 0.01, momentum=0.9)
    optimizer.state[model.last.bias]["momentum_buffer"] = torch.ones(1)
    train(model, optimizer)


def signalled():
    signal.signal(signal.SIGUSR1, lambda *_: print("checkpoint", flush=True))
    train(model := Net(), torch.optim.Adam(model.parameters()))
    print("ready", flush=True)
    time.sleep(120)


def accelerated():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    train(*accelerator.prepare(model := Net(), torch.optim.Adam(model.parameters())), struck=STRUCK)


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]]()
