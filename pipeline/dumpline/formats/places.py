"""The rank and step that folder names give."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from dumpline.errors import DumpNotFound, SeveralDumps
from dumpline.model.names import listed

MAX_RANK = 65_535

_RANK = r"(?<!lora[-_])(?:(?:global_?)?rank|device)[-_= ]?(\d{1,9})"
_STEP = r"(?:(?:global_?)?step|iter(?:ation)?|checkpoint|ckpt)[-_= ]?(\d{1,15})"
_EPOCH = r"epoch[-_= ]?(\d{1,9})"
_TAG = re.compile(rf"(?<![a-z])(?:{_RANK}|{_STEP}|{_EPOCH})(?!\d)[-_. ]?", re.IGNORECASE)
_NUMBER = re.compile(r"\d{1,15}", re.ASCII)


class Place(NamedTuple):
    rank: int | None
    step: int | None
    rest: tuple[str, ...]
    """What the names say besides."""
    epoch: int | None


def place_of(names: Iterable[str], *, bare_steps: bool = True) -> Place:
    """Inner names win. With `bare_steps`, where no name says `step`, the outermost plain number is the step."""
    rank = step = epoch = None
    rest = []
    for name in names:
        for tag in _TAG.finditer(name):
            if tag[1]:
                rank = int(tag[1])
            elif tag[2]:
                step = int(tag[2])
            else:
                epoch = int(tag[3])
        if left := _TAG.sub("", name).rstrip("-_. ") if _TAG.search(name) else name:
            rest.append(left)
    if step is None and bare_steps and (number := next(filter(_NUMBER.fullmatch, rest), None)):
        step = int(number)
        rest.remove(number)
    return Place(rank, epoch if step is None else step, tuple(rest), epoch)


def is_only_place(name: str) -> bool:
    """True for a name such as `rank_3` or `step_20`, which says nothing else."""
    return bool(name) and not place_of([name], bare_steps=False).rest


def check_rank(path: str, rank: int) -> None:
    if rank > MAX_RANK:
        raise DumpNotFound(f"{path} has rank {rank:,}; the limit is {MAX_RANK:,}")


def several(path: str, folders: Collection[str], what: str = "dumps") -> SeveralDumps:
    return SeveralDumps(listed(f"{path} holds {len(folders)} {what}. Name one of them:", sorted(folders)))
