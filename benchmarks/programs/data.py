"""Data that needs no download: scikit-learn's digits, and the prose of Python's own help, letter by letter."""

import functools
import re
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

LETTERS = 96
"""The printable ASCII characters, after 0 for padding."""


def digits(flat=False):
    """Images and labels to train on, and those held out."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(1))
    images, labels = torch.tensor(pixels / 16, dtype=torch.float32)[order], torch.tensor(labels)[order]
    images = images if flat else images.view(-1, 1, 8, 8)
    return (images[:1500], labels[:1500]), (images[1500:], labels[1500:])


def draw(tensors, size):
    chosen = torch.randint(len(tensors[0]), (size,))
    return [each[chosen] for each in tensors]


def augment(images):
    """Moves each image by up to a pixel, and changes its contrast and noise."""
    count = len(images)
    crops = F.pad(images, (1, 1, 1, 1)).unfold(2, 8, 1).unfold(3, 8, 1)
    moved = crops[torch.arange(count), :, torch.randint(3, (count,)), torch.randint(3, (count,))]
    return moved * torch.empty(count, 1, 1, 1).uniform_(0.8, 1.2) + 0.05 * torch.randn_like(moved)


def masks_of(count):
    """Noisy pictures of a disc, and the disc's mask."""
    axis = torch.arange(16.0)
    row, column = torch.empty(2, count, 1, 1, 1).uniform_(2, 14)
    radius = torch.empty(count, 1, 1, 1).uniform_(1.5, 5)
    masks = ((axis[:, None] - row) ** 2 + (axis - column) ** 2 < radius**2).float()
    return masks * torch.empty_like(radius).uniform_(0.4, 1.5) + 0.5 * torch.randn_like(masks), masks


@functools.cache
def _text():
    return " ".join(re.sub(r"[^ -~]", " ", " ".join(topics[name] for name in sorted(topics))).split())


def _encode(text):
    return torch.tensor(list(text.encode())) - 31


@functools.cache
def prose():
    return _encode(_text())


def windows(count, length=32):
    return prose()[torch.randint(len(prose()) - length, (count, 1)) + torch.arange(length)]


def passages(count, length=32):
    """Letters, and those that follow them."""
    letters = windows(count, length + 1)
    return letters[:, :-1], letters[:, 1:]


def sentences():
    """Distinct clauses, of uneven length."""
    return list(dict.fromkeys(each for each in re.split(r"[.,:;] ", _text()) if 12 <= len(each) <= 48))


def padded(texts):
    return pad_sequence([_encode(text) for text in texts], batch_first=True)
