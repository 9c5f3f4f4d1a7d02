"""What a record's name says of its call."""

import re
from functools import lru_cache
from typing import NamedTuple

FORWARD, BACKWARD = "forward", "backward"

_MODULE = re.compile(r"(Module|Cell)\.(?:(.*)\.)?([^.]+)\.(forward|backward|parameters_grad)(?:\.(\d{1,9}))?")
_API = re.compile(r"(.+)\.(\d{1,9})\.(forward|backward)")


class Name(NamedTuple):
    op_type: str
    """Such as `Torch.sqrt`, `Torch.sqrt.backward` or `Module.Linear.parameters_grad`."""
    direction: str
    number: int
    path: str | None
    """A module's place in its model. None for an API call."""
    forward: str
    """The name of the forward call that it belongs to."""


@lru_cache(maxsize=1 << 16)
def parse_name(name: str) -> Name:
    """A name of no known form is taken for a forward API call's."""
    if module := _MODULE.fullmatch(name):
        family, path, kind, direction, number = module.groups()
        forward = f"{name[: module.end(3)]}.{FORWARD}.{number or 0}"
        return Name(_op_type(f"{family}.{kind}", direction), direction, int(number or 0), path or "", forward)
    if api := _API.fullmatch(name):
        return Name(_op_type(api[1], api[3]), api[3], int(api[2]), None, f"{name[: api.end(2)]}.{FORWARD}")
    return Name(name, FORWARD, 0, None, name)


def unwrapped(name: str) -> str:
    """A module's call or a parameter as it would be named without DistributedDataParallel."""
    return name.removeprefix("module.").replace("Module.module.", "Module.", 1)


def _op_type(stem: str, direction: str) -> str:
    return stem if direction == FORWARD else f"{stem}.{direction}"
