"""Pieces of an ordinary training loop."""

import math

import torch
import torch.nn.functional as F


def update(optimizer, loss, clip=None):
    optimizer.zero_grad()
    loss.backward()
    if clip:
        torch.nn.utils.clip_grad_norm_([each for group in optimizer.param_groups for each in group["params"]], clip)
    optimizer.step()
    return loss.item()


def letter_loss(logits, targets, **options):
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), **options)


def warm_cosine(optimizer, warm, steps):
    def factor(step):
        return step / warm if step < warm else 0.55 + 0.45 * math.cos(math.pi * (step - warm) / (steps - warm))

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


@torch.no_grad()
def accuracy(model, inputs, labels):
    training = model.training
    right = model.eval()(inputs).argmax(-1) == labels
    model.train(training)
    return round(right.float().mean().item(), 3)


@torch.no_grad()
def follow(average, model, rate):
    for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
        slow.lerp_(fast, rate)
