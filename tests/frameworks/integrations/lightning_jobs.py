"""Small models under Lightning. `python -m ...lightning_jobs FOLDER NAME:WAY...` runs them, as for the trainers."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

STEPS, STRUCK = 8, 4
VARIANTS = {
    "accumulating": {"accumulate_grad_batches": 3, "gradient_clip_val": 0.1, "val_check_interval": 4},
    "bfloat16": {"precision": "bf16-mixed"},
    "ddp": {"devices": 2, "strategy": "ddp", "accumulate_grad_batches": 2},
    "fsdp": {"devices": 2},
}


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = torch.ones(())

    def forward(self, x):
        return x * torch.log(x * x + self.shift)  # the logarithm


class Classifier(lightning.LightningModule):
    def __init__(self, name, strikes):
        super().__init__()
        self.variant, self.strikes, self.truth = name, strikes, {}
        self.body, self.head = nn.Sequential(nn.Linear(6, 12), Gate(), nn.Dropout(0.1)), nn.Linear(12, 4)

    def configure_model(self):
        if self.variant == "fsdp" and not isinstance(self.head.weight, DTensor):
            for part in (self.body, self.head):
                fully_shard(part, mesh=self.device_mesh["data_parallel"])

    def forward(self, features):
        recomputes = self.variant == "bfloat16" and self.training
        return self.head(checkpoint(self.body, features, use_reentrant=False) if recomputes else self.body(features))

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self(batch[0]), batch[1])
        self.last_loss = loss.detach()
        return loss

    def on_train_batch_start(self, batch, number):
        if self.strikes and self.global_step == STRUCK and self.global_rank == self.trainer.world_size - 1:
            self.body[1].shift.fill_(-100)

    def on_after_backward(self):
        self.truth.setdefault(self.global_step, {"losses": []})["losses"].append(self.last_loss.item())
        self.log("global_step", float(self.global_step))

    def validation_step(self, batch):
        self(batch[0] * torch.inf)

    def on_before_optimizer_step(self, optimizer):
        norm = nn.utils.get_total_norm([weight.grad for weight in self.parameters()])
        norm = norm.full_tensor() if isinstance(norm, DTensor) else norm
        self.truth[self.global_step] |= {"grad_norm": norm.item(), "lr": optimizer.param_groups[0]["lr"]}

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.01)
        schedule = {"scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9), "interval": "step"}
        return {"optimizer": optimizer, "lr_scheduler": schedule}


def train(folder, name, way, resume=None):
    level, _, extra = way.partition("+")
    place, _ = Path(folder, f"{name}-{way}"), lightning.seed_everything(0, verbose=False)
    features, model = torch.randn(160, 6), Classifier(name, bool(extra))
    data = TensorDataset(features, features[:, :4].argmax(1))
    callbacks = [ModelCheckpoint(f"{place}.output", "{step}", every_n_train_steps=1, save_top_k=-1, save_last=True)]
    if level != "plain":
        from dumpline.integrations.lightning import DumplineCallback

        callbacks.append(DumplineCallback(path=place, level=level, stop_on_fault=extra == "stop"))
    settings = VARIANTS.get(name, {}) | ({"strategy": ModelParallelStrategy(2, 1)} if name == "fsdp" else {})
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_steps=STEPS,
        callbacks=callbacks,
        logger=CSVLogger(f"{place}.output", version=0),
        log_every_n_steps=1,
        enable_progress_bar=False,
        enable_model_summary=False,
        **settings,
    )
    error, compiled = None, torch.compile(model, backend="aot_eager") if name == "compiled" else model
    try:
        trainer.fit(compiled, DataLoader(data, 8), DataLoader(data, 80), ckpt_path=resume)
    except Exception as raised:
        if extra != "stop":
            raise
        error = type(raised).__name__
    if name == "resumed" and not resume:
        return train(folder, name, way, f"{place}.output/step=5.ckpt")
    weights = [(one.to_local() if isinstance(one, DTensor) else one).flatten().tolist() for one in model.parameters()]
    truth = {"weights": weights, "steps": model.truth, "error": error, "step": trainer.global_step}
    return Path(f"{place}.{os.environ.get('RANK', 0)}.json").write_text(json.dumps(truth))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for asked in sys.argv[2:]:
        train(sys.argv[1], *asked.split(":"))
