"""What a weight's name says."""

import re

_OWN_PART = re.compile(r"[._/](?:weight|bias|gamma|beta)(?:_[a-z]{2}_l\d+)?$|\.[^./]+$")


def layer_of(weight: str) -> str:
    """`fc1` for `fc1.weight`, and for `fc1_bias`, as a dump with no graph spells it."""
    return _OWN_PART.sub("", weight, count=1)


def is_running_statistic(weight: str) -> bool:
    """Each rank gathers its own, though MindSpore keeps them among the weights."""
    return re.search(r"(?:moving|running)_(?:mean|var)", weight) is not None
