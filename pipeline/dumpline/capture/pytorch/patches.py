"""Wrap PyTorch's functions such that its compiler sees only the originals."""

import torch

from dumpline.capture import patches


class Patch(patches.Patch):
    is_compiling = staticmethod(torch.compiler.is_compiling)
