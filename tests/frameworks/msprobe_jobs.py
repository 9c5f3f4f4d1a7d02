"""Small jobs that really train under msprobe: `python msprobe_jobs.py FOLDER FAULT-TASK-LEVEL-RANKS[-MODE] ...`.

A fault strikes the last rank at step 2.
"""

import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import torch
from msprobe.pytorch import PrecisionDebugger
from torch import distributed, nn
from torch.utils.checkpoint import checkpoint

STEPS, FAULT_STEP = 4, 2


class Attend(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.softmax = nn.Linear(8, 8), nn.Softmax(-1)

    def forward(self, x, mask):
        return self.softmax(self.query(x) @ x.transpose(1, 2) + mask) @ x


class Squash(nn.Module):
    fault = ""

    def forward(self, x):
        if self.fault == "log":
            return torch.log(x - 1)
        if self.fault == "backward":
            return x + torch.sqrt(x * 0)
        if self.fault == "last":
            return torch.sqrt(x * 0)
        if self.fault == "where":
            return torch.where(x < -1, torch.exp(x + 100), x)
        if self.fault == "dropped":
            return torch.where(x > 9, torch.log(x.detach() - 9), x)
        if self.fault == "buffer":
            return x + torch.full_like(x, torch.nan).copy_(x.detach()) + torch.empty_like(x).zero_()
        if self.fault == "raises":
            return x @ x
        if self.fault == "long":
            for _ in range(700):
                x = x + 1
        if self.fault == "cast":
            return torch.tanh((x * 1e6).half() * 2 - (x * 1e6).half()).float()
        return torch.log(x + 1)


class Net(nn.Module):
    saving = False

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(6, 6, 1), nn.BatchNorm1d(6), nn.ReLU(inplace=True))
        self.attend, self.fused = Attend(), nn.MultiheadAttention(8, 2, batch_first=True)
        self.squash, self.head = Squash(), nn.Linear(8, 3)

    def forward(self, x, mask):
        x = self.squash(self.stem(x))
        x = checkpoint(self.attend, x, mask, use_reentrant=False) if self.saving else self.attend(x, mask=mask)
        x += self.fused(x, x, x, attn_mask=mask, need_weights=False)[0]
        return {"logits": self.head(x.mean(1))}


def train(rank, ranks, scratch, fault):
    torch.set_num_threads(1)
    if ranks > 1:
        distributed.init_process_group("gloo", f"file://{scratch}/store", rank=rank, world_size=ranks)
    debugger = PrecisionDebugger(config_path=f"{scratch}/config.json")
    torch.manual_seed(0)
    net = Net()
    net.saving = fault == "checkpoint"
    if fault == "unsynchronised":
        net._ddp_params_and_buffers_to_ignore = ["head.bias", ".head.bias"]
    model = nn.parallel.DistributedDataParallel(net) if ranks > 1 else net
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    torch.manual_seed(rank + 1)
    for step in range(STEPS):
        now = net.squash.fault = fault if (rank, step) == (ranks - 1, FAULT_STEP) else ""
        x, labels, mask = torch.randn(4, 6, 8), torch.randint(3, (4,)), torch.full((6, 6), -torch.inf).triu(1)
        x[1, 2, 3] = torch.nan if now == "data" else 0
        mask[0, 0] = -torch.inf if now == "row" else 0
        net.head.weight.data[0, 0] += now == "drift"
        batches = [x.nan_to_num(), x] if fault == "data" else [x]
        debugger.start(model=model)
        for batch in batches:
            try:
                loss = nn.functional.cross_entropy(model(batch, mask)["logits"], labels)
            except RuntimeError:
                debugger.stop()
                return
            if now == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            if now == "long":
                net.stem[0].weight.register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))
            loss.backward()
        if ranks > 1:
            distributed.all_reduce(loss.detach())
        if fault != "inside":
            debugger.stop()
        optimizer.param_groups[0]["lr"] = torch.inf if now in ("update", "inside") else 0.01
        optimizer.step()
        optimizer.zero_grad()
        debugger.stop()
        debugger.step()


def dump(folder, case):
    fault, task, level, ranks, *modes = case.split("-")
    task, summary = ("statistics", "md5") if task == "md5" else (task, "statistics")
    config = {"task": task, "level": level, "dump_path": f"{folder}/{case}", task: {"summary_mode": summary}}
    config[task]["data_mode"] = modes or ["all"]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(config))
        try:
            torch.multiprocessing.start_processes(train, (int(ranks), scratch, fault), int(ranks), start_method="fork")
        except torch.multiprocessing.ProcessExitedException:
            if fault not in ("killed", "long"):
                raise


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.optim.SGD([torch.zeros(1)])  # its lazy imports are then paid for once, and not in each child
    for each in sys.argv[2:]:
        dump(sys.argv[1], each)
