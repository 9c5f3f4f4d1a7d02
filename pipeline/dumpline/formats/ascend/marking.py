"""Marking a rank's steps with what the device adds to their tensors: overflow records, and the kind of dump."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dumpline.formats.ascend.names import task_of
from dumpline.formats.ascend.overflows import Overflow
from dumpline.formats.mindspore.entries import Entry
from dumpline.formats.mindspore.launches import Folder, Launch
from dumpline.formats.mindspore.metadata import Settings
from dumpline.formats.mindspore.plan import Plan
from dumpline.model.artifacts import Artifact
from dumpline.model.codec import decode, encode
from dumpline.model.verdict import Problem

_NO_FILE = "records an overflow in task {0.task} of stream {0.stream}, but the step has no tensors with those ids"


def by_step(
    launches: Sequence[Launch], beside: Mapping[Folder, list[Overflow]], apart: Mapping[int, list[Overflow]]
) -> tuple[dict[int, list[Overflow]], list[Problem]]:
    """Records lie `beside` the tensors, or `apart` by iteration. A folder can hold several launches."""
    homes: dict[Folder | int, list[Launch]] = {}
    for launch in launches if beside or apart else ():
        for home in {each for visit in launch.visits for each in (visit.folder, visit.folder.number)}:
            homes.setdefault(home, []).append(launch)
    steps: dict[int, list[Overflow]] = {}
    problems = []
    found: list[tuple[Folder | int, list[Overflow]]] = [*beside.items(), *apart.items()]
    for home, records in found:
        for record in records:
            if sharing := homes.get(home):
                begun = [each for each in sharing if each.visits[0].start <= record.timestamp] or sharing[:1]
                steps.setdefault(begun[-1].step, []).append(record)
            else:
                problems.append(Problem(record.path, _NO_FILE.format(record)))
    return steps, problems


def marked(parts: list[Artifact], pieces: list[tuple[Folder, list[Entry]]], records: list[Overflow]) -> list[Artifact]:
    """The parts of a step during which the device was recording overflows, with the operators that had any."""
    tasks = {(record.stream, record.task) for record in records}
    culprits: dict[tuple[str, str, str], tuple[int, int]] = {}
    for folder, entries in pieces if tasks else ():
        for entry in entries:
            if (task := task_of(entry.name)) in tasks and task:
                culprits[folder.graph, entry.op_type, entry.op_name] = task
    found = set(culprits.values())
    strays = [Problem(each.path, _NO_FILE.format(each)) for each in records if (each.stream, each.task) not in found]
    results = []
    for part in parts:
        plan = decode(Plan, part.plan)
        overflowed = [number for number, each in enumerate(plan.operators) if each[:3] in culprits]
        results.append(replace(part, plan=encode(replace(plan, overflowed=overflowed, strays=strays)).decode()))
        strays = []
    return results


def with_settings(parts: list[Artifact], settings: Settings) -> list[Artifact]:
    """Only the settings show that a dump holds failed operators, or only a sample of each tensor."""
    if not (settings.of_failures or settings.sample):
        return parts
    plans = (decode(Plan, part.plan) for part in parts)
    plans = (replace(plan, failed=settings.of_failures, sample=settings.sample) for plan in plans)
    return [replace(part, plan=encode(plan).decode()) for part, plan in zip(parts, plans, strict=True)]
