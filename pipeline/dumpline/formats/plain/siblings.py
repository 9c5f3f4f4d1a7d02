"""Telling a folder of several plain dumps from one dump whose tensors lie in several folders."""

import re
from collections.abc import Iterator, Mapping

from dumpline.blobs.source import Listing
from dumpline.formats.places import Place, is_only_place, place_of
from dumpline.formats.plain.scan import SUFFIXES

_KIND_OF_TENSOR = re.compile(
    r"act(?:ivation)?s?|grad(?:ient)?s?|weights?|param(?:eter)?s?|optim(?:izer)?(?:[-_]states?)?|buffers?|"
    r"inputs?|outputs?|forward|backward|fwd|bwd|loss(?:es)?|checkpoints?|ckpts?",
    re.IGNORECASE,
)
"""One job may keep each kind of tensor in a folder of its own."""


def separate_dumps(root: str, listings: Mapping[str, Listing]) -> list[str]:
    """The outermost sibling folders that each have their own ranks or steps, if two repeat the same ones."""
    held: dict[tuple[str, ...], dict[str, set[Place]]] = {}
    for folders, stems in _holders(root, listings, SUFFIXES):
        for names in ([*folders, stem] for stem in stems):
            place = place_of(names)._replace(rest=())
            for depth, name in enumerate(folders):
                if not _names_place(names[depth + 1 :]):
                    break
                if not _KIND_OF_TENSOR.fullmatch(name):
                    held.setdefault(tuple(folders[:depth]), {}).setdefault(name, set()).add(place)
                if is_only_place(name):  # what lies in one rank or step is one job's
                    break
    for parent, siblings in sorted(held.items(), key=lambda pair: len(pair[0])):
        is_repeated = sum(map(len, siblings.values())) > len(set[Place]().union(*siblings.values()))
        if is_repeated and not is_only_place(root.rpartition("/")[2]):
            return ["/".join([root.rstrip("/"), *parent, name]) for name in siblings]
    return []


def placed_folders(root: str, listings: Mapping[str, Listing], suffixes: tuple[str, ...]) -> set[str]:
    """The names of the folders in `root` that have such files in ranks or steps of their own."""
    return {
        folders[0]
        for folders, stems in _holders(root, listings, suffixes)
        if folders and any(_names_place([*folders[1:], stem]) for stem in stems)
    }


def _holders(
    root: str, listings: Mapping[str, Listing], suffixes: tuple[str, ...]
) -> Iterator[tuple[list[str], set[str]]]:
    """The names down to each folder of tensors, and its files' stems. That of a `.npy` gives no rank or step."""
    for folder, listing in listings.items():
        files = (name for name, _, _ in listing.files if name.lower().endswith(suffixes) and name[0] != ".")
        stems = {"" if name.lower().endswith(".npy") else name.rpartition(".")[0] for name in files}
        if stems:
            yield [name for name in folder[len(root) :].split("/") if name], stems


def _names_place(names: list[str]) -> bool:
    return place_of(names, bare_steps=False)[:2] != (None, None)
