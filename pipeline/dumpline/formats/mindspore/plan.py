"""What the scanner tells the reader about one part of a step."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from dumpline.formats.ascend.names import format_of
from dumpline.formats.mindspore.entries import Entry
from dumpline.formats.mindspore.launches import Folder, Slot
from dumpline.formats.parts import cut
from dumpline.model.artifacts import Artifact, Files
from dumpline.model.codec import encode
from dumpline.model.verdict import Problem

FORMAT = "mindspore"

_NUMBERED = re.compile(r"(.*)-op(\d{1,18})")

Operator = tuple[str, str, str, int, int]
"""Its graph, type and name; its place among the graph's dumped operators of that scope and type; how many they are."""


@dataclass(frozen=True, slots=True)
class Plan:
    """The fields from `operator` to `line` are columns, with a row per tensor in execution order."""

    folder: str
    operators: list[Operator] = field(default_factory=list)
    absent: list[tuple[int, bool, int]] = field(default_factory=list)
    """The operator, side and slot of each tensor that other steps have and this one lacks."""
    operator: list[int] = field(default_factory=list)
    output: list[bool] = field(default_factory=list)
    slot: list[int] = field(default_factory=list)
    occurrence: list[int] = field(default_factory=list)
    file: list[int] = field(default_factory=list)
    line: list[int] = field(default_factory=list)
    formats: dict[int, str] = field(default_factory=dict)
    """The format of each `.npy` file whose name gives another than the default."""
    overflowed: list[int] | None = None
    """The operators that the device's overflow records name. None if it was not recording."""
    strays: list[Problem] = field(default_factory=list)
    """The step's overflow records that name no operator."""
    failed: bool = False
    """True if the operators were dumped because they failed."""
    sample: int = 0
    """How many values of each tensor were dumped, if not all."""


def numbered(name: str) -> tuple[str, int]:
    """The name before `-opN`, and N or -1."""
    match = _NUMBERED.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, -1)


def running_name(in_graph: str, in_files: str) -> str:
    """What a config's `kernels` are matched with: the graph's scope, and the number that the files have."""
    number = numbered(in_files)[1]
    return in_graph if number < 0 else f"{numbered(in_graph)[0]}-op{number}"


def places_of(slots: Iterable[Slot]) -> dict[str, tuple[int, int]]:
    """For each operator's name, the last two fields of its `Operator`."""
    groups: dict[str, list[tuple[int, str]]] = {}
    for name in {slot[1] for slot in slots}:
        base, number = numbered(name)
        groups.setdefault(base, []).append((number, name))
    return {name: (at, len(group)) for group in groups.values() for at, (_, name) in enumerate(sorted(group))}


def parts_of(
    pieces: list[tuple[Folder, list[Entry]]],
    hashes: dict[str, str],
    places: Mapping[str, Mapping[str, tuple[int, int]]],
    absent: list[tuple[str, Slot]],
) -> list[Artifact]:
    """`pieces` holds the entries of each of a launch's visits."""
    tensors = [(entry, folder) for folder, entries in pieces for entry in entries]
    occurrences = [0] * len(tensors)
    if len(pieces) > 1:
        tensors.sort(key=lambda each: each[0].timestamp)
        seen: Counter[tuple[object, ...]] = Counter()
        for position, (entry, folder) in enumerate(tensors):
            key = (folder.graph, *entry[2:6])
            occurrences[position] = seen[key]
            seen[key] += 1

    def may_cut(position: int) -> bool:
        return not tensors[position][0].line  # each part would parse the whole CSV again

    parts = []
    for span in cut([0 if entry.line else entry.file[1] for entry, _ in tensors], may_cut):
        entries, folders = zip(*tensors[span.start : span.stop], strict=True)
        _, lines, outputs, slots, op_types, op_names, listed, names = zip(*entries, strict=True)
        paths = [f"{folder.path}/{file[0]}" for folder, file in zip(folders, listed, strict=True)]
        distinct = dict(zip(paths, listed, strict=True))
        numbers = {path: number for number, path in enumerate(distinct)}
        operators: dict[tuple[str, str, str], int] = {}
        named = zip([folder.graph for folder in folders], op_types, op_names, strict=True)
        column = [operators.setdefault(each, len(operators)) for each in named]
        lacking = [(operators.setdefault((graph, *slot[:2]), len(operators)), *slot[2:]) for graph, slot in absent]
        plan = Plan(
            folders[0].path,
            [(*each, *places[each[0]].get(each[2], (0, 1))) for each in operators],
            lacking,
            column,
            list(outputs),
            list(slots),
            occurrences[span.start : span.stop],
            [numbers[path] for path in paths],
            list(lines),
            {numbers[path]: found for path, name in zip(paths, names, strict=True) if (found := format_of(name))},
        )
        files = Files(list(distinct), [file[1] for file in distinct.values()], [file[2] for file in distinct.values()])
        parts.append(Artifact(FORMAT, files, hashes, encode(plan).decode()))
        absent = []
    return parts
