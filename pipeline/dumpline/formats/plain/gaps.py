"""What a plain folder lacks. It has no list of its contents, so only its own pattern can show that."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from dumpline.blobs.source import Listing
from dumpline.formats.failures import KILLED, is_litter
from dumpline.formats.places import place_of
from dumpline.model.verdict import Problem

_SHARD = re.compile(r"(.*)-\d{1,6}-of-(\d{1,6})\.safetensors")

Names = Mapping[int, Mapping[int, set[str]]]
"""The files' names, by rank and step."""


def folder_gaps(folder: str, listing: Listing) -> Iterator[Problem]:
    names = [name for name, _, _ in listing.files]
    empty = not listing.unusable and all(map(is_litter, [*names, *listing.folders]))
    if empty and place_of([folder.rpartition("/")[2]], bare_steps=False).step is not None:
        yield Problem(folder, "holds no tensors. Was the job killed as this step began?")
    shards = Counter((match[1], int(match[2])) for name in names if (match := _SHARD.fullmatch(name)))
    for (model, total), count in shards.items():
        if count < total:
            yield Problem(folder, f"holds only {count:,} of the {total:,} shards of {model}")


def usual_names(ranks: Names) -> dict[int, dict[str, int]]:
    """For each rank, the names that two thirds of the steps have, each with the first step at which any rank has it.

    Only the ranks that ever have a name count, since the stages of a pipeline hold different tensors. A name that is
    saved now and then, or only from some step on, is not missed.
    """
    held: Counter[str] = Counter()
    chances: Counter[str] = Counter()
    first: dict[str, int] = {}
    own = {rank: set[str]().union(*steps.values()) for rank, steps in ranks.items()}
    for rank, steps in ranks.items():
        chances.update(dict.fromkeys(own[rank], len(steps)))
        for step, names in steps.items():
            held.update(names)
            first.update((name, step) for name in names if first.get(name, step + 1) > step)
    return {rank: {name: first[name] for name in own[rank] if 3 * held[name] >= 2 * chances[name]} for rank in ranks}


def step_gap(folder: str, step: int, names: set[str], usual: Mapping[str, int]) -> Iterator[Problem]:
    if lacking := [name for name in usual.keys() - names if usual[name] <= step]:
        what = f"{len(lacking):,} of the files that other steps have, such as {min(lacking)}"
        yield Problem(folder, f"lacks, at step {step}, {what}. {KILLED}")
