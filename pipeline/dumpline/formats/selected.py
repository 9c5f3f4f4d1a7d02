"""A dump as it would be had its job used a narrower config."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from dumpline.config.choice import Choice
from dumpline.config.dump import DumpConfig
from dumpline.formats.contract import Dump, FoundRank, FoundStep, FoundWindow
from dumpline.formats.places import place_of
from dumpline.formats.plain import scan as plain
from dumpline.formats.selection import wants
from dumpline.model.artifacts import Artifact, Files, Selection
from dumpline.model.codec import decode, digest, encode
from dumpline.model.spans import to_numbers, to_spans

SIDES = ("input", "output")


def select_dump(dump: Dump, config: DumpConfig) -> Dump:
    """Applies the config's steps, devices, sides and kernels. What they leave out is not a problem."""
    choice = Choice(config)
    if choice.marked_only or config.common_dump_settings.op_debug_mode:
        key = "dump_mode 2" if choice.marked_only else "op_debug_mode"
        logging.getLogger("dumpline").warning("The config's %s works only in a job, so every operator is read", key)
    return _SelectedDump(dump, choice)


class _SelectedDump:
    def __init__(self, dump: Dump, choice: Choice) -> None:
        self._dump, self._choice = dump, choice
        self._selection = Selection(tuple(choice.listed_kernels), tuple(filter(choice.selects_side, SIDES)))

    def expected_ranks(self) -> list[int]:
        return list(filter(self._choice.selects_rank, self._dump.expected_ranks()))

    def scan(self) -> Iterator[FoundRank]:
        return (self._rank(found) for found in self._dump.scan() if self._choice.selects_rank(found.rank))

    def _rank(self, found: FoundRank) -> FoundRank:
        steps = [self._step(each) for each in found.steps if self._choice.selects_step(each.step)]
        wanted = dict.fromkeys((each.location for each in found.steps), False)
        wanted |= dict.fromkeys((each.location for each in steps), True)

        def matters(path: str) -> bool:
            """Whether a path is in a selected step, or in no step."""
            for location in (path, path.rpartition("/")[0]):
                if location in wanted and location != found.location:
                    return wanted[location]
            names = path.removeprefix(found.location).split("/")
            # A MindSpore iteration with no tensors is no step, and is named /network/graph/iteration.
            step = int(names[3]) if names[3:] and names[3].isdecimal() else place_of(names, bare_steps=False).step
            return step is None or self._choice.selects_step(step)

        absences = {problem: list(filter(matters, paths)) for problem, paths in found.absences.items()}
        problems = [each for each in found.problems if absences.get(each, matters(each.path))]
        found = replace(found, steps=steps, windows=list(map(self._window, found.windows)))
        return replace(found, problems=problems, absences={k: v for k, v in absences.items() if v})

    def _window(self, found: FoundWindow) -> FoundWindow:
        return replace(found, steps=to_spans(filter(self._choice.selects_step, to_numbers(found.steps))))

    def _step(self, found: FoundStep) -> FoundStep:
        if self._selection == Selection((), SIDES):
            return found
        content, listing = digest(found.digest, encode(self._selection)), found.listing or found.digest
        return replace(found, digest=content, listing=listing, parts=partial(self._parts, found))

    def _parts(self, found: FoundStep) -> list[Artifact]:
        parts = [replace(each, selection=self._selection) for each in found.parts()]
        return [self._wanted_files(each) if each.format == plain.FORMAT else each for each in parts]

    def _wanted_files(self, part: Artifact) -> Artifact:
        """A plain `.npy` is known by its name. What a container holds shows only when it is read."""
        plan, files, names, occurrences = decode(plain.Plan, part.plan), Files(), [], {}
        for position, (name, path) in enumerate(zip(plan.names, part.files.paths, strict=True)):
            if not path.lower().endswith(".npy") or wants(self._selection, name, "", "output"):
                kept = files.add(path, part.files.sizes[position], part.files.times[position])
                names.append(name)
                if position in plan.occurrences:
                    occurrences[kept] = plan.occurrences[position]
        return replace(part, files=files, plan=encode(replace(plan, names=names, occurrences=occurrences)).decode())
