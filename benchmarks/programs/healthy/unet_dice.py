"""A U-Net with a dice and cross-entropy loss, whose learning rate falls when validation stalls."""

import torch
import torch.nn.functional as F
from torch.optim import lr_scheduler

import dumpline
from benchmarks.programs.data import masks_of
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.models import UNet
from benchmarks.programs.training import update


def dice_loss(logits, masks):
    found = logits.sigmoid()
    return 1 - ((2 * (found * masks).sum((2, 3)) + 1) / ((found + masks).sum((2, 3)) + 1)).mean()


out, _ = start()
model, (held_images, held_masks) = UNet(), masks_of(32)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
schedule = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.05)
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for _ in range(9):
        model.train()
        for _ in range(40):
            images, masks = masks_of(8)
            logits = model(images)
            losses.append(
                update(optimizer, dice_loss(logits, masks) + F.binary_cross_entropy_with_logits(logits, masks))
            )
        model.eval()
        with torch.inference_mode():
            schedule.step(dice_loss(model(held_images), held_masks).item())
assert_learnt(losses, 0.4)
