"""What a tensor's name suggests, for the formats that state nothing else about it."""

import re

from dumpline.graph.facts import Facts, Kind

_OWN_PART = re.compile(r"[._/](?:weight|bias|gamma|beta)(?:_[a-z]{2}_l\d+)?$|\.[^./]+$")
_LOSS_SCALE = re.compile(r"(?:.*[._/])?(?:scale_sense|scaling_sens|loss_scale|scale_value)")
_LOSS = re.compile(r"(?:(?:train(?:ing)?|total)[._/ ])?loss")
_RUNNING_STATISTIC = re.compile(r"(?:moving|running)_(?:mean|var)")


def facts_by_name(kind: Kind, name: str) -> Facts:
    lower = name.lower()
    return Facts(
        kind,
        loss_scale=_LOSS_SCALE.fullmatch(name) is not None,
        running_statistic=_RUNNING_STATISTIC.search(name) is not None,
        named_mask="mask" in lower.replace("unmask", "") and "loss" not in lower.rpartition("/")[2],
        named_loss=kind == "file" and _LOSS.fullmatch(lower) is not None,
        layer=_OWN_PART.sub("", name, count=1),
    )
