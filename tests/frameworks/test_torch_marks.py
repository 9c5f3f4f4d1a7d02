"""`set_dump` on PyTorch modules."""

import warnings

import pytest
import torch

from dumpline import set_dump
from dumpline.capture.marks import mark_of


def test_a_mark_reaches_everything_inside_and_the_latest_wins():
    inner = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())
    outer = torch.nn.Sequential(inner, torch.nn.Tanh())
    set_dump(inner)
    assert [mark_of(each) for each in outer.modules()] == [None, True, True, True, None]
    set_dump(outer, False)
    assert [mark_of(each) for each in outer.modules()] == [False] * 5
    assert list(outer.state_dict()) == ["0.0.weight", "0.0.bias"]


def test_a_scripted_module_gives_a_warning():
    with warnings.catch_warnings(action="ignore"):
        scripted = torch.jit.script(torch.nn.ReLU())
    with pytest.warns(UserWarning, match="TorchScript"):
        set_dump(scripted)
