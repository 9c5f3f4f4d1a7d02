"""A small network with a place for a mistake, and the loop that trains it."""

import contextlib
from dataclasses import dataclass

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

TOKENS, CLASSES = 5, 3


class Site(nn.Module):
    """It calls `function(x, struck)`."""

    def __init__(self, function):
        super().__init__()
        self.function, self.struck = function, False

    def forward(self, x):
        return self.function(x, self.struck)


class Block(nn.Module):
    def __init__(self, width, function):
        super().__init__()
        self.norm, self.fc, self.act = nn.LayerNorm(width), nn.Linear(width, width), nn.GELU()
        self.site = Site(function) if function else nn.Identity()

    def forward(self, x):
        return x + self.site(self.act(self.fc(self.norm(x))))


class Network(nn.Module):
    def __init__(self, width, functions, checkpointed=False):
        super().__init__()
        self.stem, self.checkpointed = nn.Linear(4, width), checkpointed
        self.blocks = nn.ModuleList(Block(width, each) for each in functions)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, features):
        x = self.stem(features)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.checkpointed else block(x)
        return self.head(x.mean(1))


def classify(logits, labels):
    return nn.functional.cross_entropy(logits.float(), labels)


@dataclass(frozen=True)
class Training:
    """A program. Each of `functions` is a block's site, and the sites are struck on `rank` at the steps `struck`."""

    functions: tuple
    struck: tuple | range = (2,)
    rank: int = 0
    steps: int = 4
    dumped: tuple | None = None
    width: int = 8
    optimizer: object = torch.optim.AdamW
    loss: object = classify
    by_hand: bool = False
    """Whether it averages the gradients itself, and not with DDP."""
    clip: bool = False
    checkpointed: bool = False
    micro_batches: int = 1
    spoil: object = None
    """Given the micro-batch's number and its features at a struck step, it may change them."""
    scale: float = 0
    """The first loss scale, for training in float16."""
    growth_interval: int = 2000

    def __call__(self, job):
        network = Network(self.width, self.functions, self.checkpointed)
        model = DistributedDataParallel(network) if job.ranks > 1 and not self.by_hand else network
        optimizer, scaled = self.optimizer(model.parameters()), bool(self.scale)
        scaler = torch.amp.GradScaler("cpu", self.scale or 1, growth_interval=self.growth_interval, enabled=scaled)
        torch.manual_seed(1 + job.rank)
        batches = [self._batches(step in self.struck and job.rank == self.rank) for step in range(self.steps)]
        for step in job.steps(model, optimizer, self.steps, self.dumped):
            for block in network.blocks:
                block.site.struck = step in self.struck and job.rank == self.rank
            optimizer.zero_grad()
            for number, (features, labels) in enumerate(batches[step], 1):
                waits = model is not network and number < self.micro_batches
                with model.no_sync() if waits else contextlib.nullcontext():
                    with torch.autocast("cpu", torch.float16, enabled=scaled):
                        loss = self.loss(model(features), labels)
                    scaler.scale(loss).backward()
            for parameter in model.parameters() if self.by_hand else ():
                distributed.all_reduce(parameter.grad)
                parameter.grad /= job.ranks
            if self.clip:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()

    def _batches(self, struck):
        batches = [(torch.randn(6, TOKENS, 4), torch.randint(CLASSES, (6,))) for _ in range(self.micro_batches)]
        for number, (features, _) in enumerate(batches if struck and self.spoil else ()):
            self.spoil(number, features)
        return batches
