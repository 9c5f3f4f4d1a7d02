"""A user's map from one run's modules and weights to the other's."""

import difflib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import yaml

from dumpline.errors import BadArgument

MAX_BYTES = 1 << 20
_EXAMPLE = "Write a line such as `encoder.fc: backbone.dense` for each module or weight that has another name"
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass(frozen=True, slots=True)
class Entry:
    ours: str
    theirs: str
    place: str
    """The file and line, for errors."""

    def apply(self, name: str) -> str | None:
        """The other run's name for a name that is, or lies within, this entry's."""
        if not (match := _pattern(self.ours).match(name)):
            return None
        stars = iter(match.groups())
        return re.sub(r"\*", lambda _: next(stars), self.theirs) + name[match.end() :]


@dataclass(frozen=True, slots=True)
class NameMap:
    entries: tuple[Entry, ...] = ()

    def translate(self, name: str) -> str | None:
        """By the entry that covers most of the name, and of those by the one with the fewest stars."""
        ranked = sorted(self.entries, key=lambda entry: (-entry.ours.count("."), entry.ours.count("*")))
        return next(filter(None, (entry.apply(name) for entry in ranked)), None)

    def check(self, runs: tuple[str, str], ours: Collection[str], theirs: Collection[str]) -> None:
        """Raises BadArgument for an entry that names nothing, since it is most likely mistyped."""
        for entry in self.entries:
            for run, own, names, others in zip(runs, (entry.ours, entry.theirs), (ours, theirs), (theirs, ours)):  # noqa: B905
                if any(map(_pattern(own).match, names)):
                    continue
                paths = {name.rsplit(".", cut)[0] for name in names for cut in range(name.count(".") + 1)}
                hint = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(own, paths, 1))
                if any(map(_pattern(own).match, others)):
                    hint = f" The names of {runs[0]} go on the left, and those of {runs[1]} on the right."
                raise BadArgument(f"{entry.place}: {run} has no module or weight named {own}.{hint}")


def load_map(source: str | os.PathLike[str] | Mapping[str, str]) -> NameMap:
    """From a YAML or JSON file, or a dict. Raises BadArgument."""
    if isinstance(source, Mapping):
        listed = [_entry(ours, theirs, "The map") for ours, theirs in source.items()]
    elif isinstance(source, str | os.PathLike):
        listed = list(_read(os.fspath(source)))
    else:
        raise BadArgument(f"The map must be a file's path or a dict, not a {type(source).__name__}.")
    seen = set[str]()
    for entry in listed:
        if entry.ours in seen:
            raise BadArgument(f"{entry.place}: {entry.ours} is mapped twice.")
        seen.add(entry.ours)
    return NameMap(tuple(listed))


def _read(path: str) -> Iterator[Entry]:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadArgument(f"Cannot read the map {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise BadArgument(f"{path}: the map is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        # Events keep each name as it was written, so that `0.10` is not read as a number.
        events = list(yaml.parse(data, _LOADER))
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = f"{_EXAMPLE}, with plain spaces and no ``` lines. Quote a name that begins with *"
        raise BadArgument(f"{path}{line}: the map is not YAML or JSON: {error.problem}. {hint}.") from None
    except yaml.reader.ReaderError as error:
        raise BadArgument(f"{path}: the map is not UTF-8 text: {error.reason} at byte {error.position}.") from None
    nodes = [event for event in events if isinstance(event, yaml.NodeEvent)]
    if len(nodes) < 2 or not isinstance(nodes[0], yaml.MappingStartEvent):
        raise BadArgument(f"{path}: the map has no pairs of names. {_EXAMPLE}.")
    names = []
    for node in nodes[1:]:
        place = f"{path}:{node.start_mark.line + 1 if node.start_mark else 1}"
        if not isinstance(node, yaml.ScalarEvent):
            raise BadArgument(f"{place}: the map has something other than a name. {_EXAMPLE}.")
        names.append((node.value, place))
    for (ours, place), (theirs, _) in zip(names[::2], names[1::2], strict=False):
        yield _entry(ours, theirs, place)


def _entry(ours: object, theirs: object, place: str) -> Entry:
    if not (isinstance(ours, str) and isinstance(theirs, str) and ours.strip() and theirs.strip()):
        raise BadArgument(f"{place}: {ours!r} and {theirs!r} are not two names.")
    if theirs.count("*") > len(re.findall(r"\*+", ours)):
        raise BadArgument(f"{place}: {theirs} has more stars than {ours}, so one of them stands for nothing.")
    return Entry(ours.strip(), theirs.strip(), place)


def _pattern(name: str) -> re.Pattern[str]:
    return re.compile("([^.]+)".join(map(re.escape, re.split(r"\*+", name))) + r"(?=\.|$)")
