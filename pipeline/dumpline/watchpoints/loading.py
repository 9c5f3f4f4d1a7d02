"""Watchpoint files, in YAML or JSON."""

import difflib
import os
from dataclasses import dataclass
from typing import Any

from pydantic import Field, ValidationError

from dumpline.errors import BadArgument
from dumpline.submit.watchpoints import MAX_WATCHPOINTS
from dumpline.watchpoints.conditions import CONDITIONS
from dumpline.watchpoints.document import MAX_BYTES, BadDocument, Document, Path, parse
from dumpline.watchpoints.fields import Model, any_case
from dumpline.watchpoints.ignore import MAX_ENTRIES, Ignore
from dumpline.watchpoints.mistakes import mistakes, not_one_of, shown
from dumpline.watchpoints.recommended import recommended
from dumpline.watchpoints.watchpoint import Watchpoint

_MAX_LISTED = 10
_EMPTY = "is empty. Give it a value, or leave the key out."


class WatchpointFile(Model):
    """What counts as wrong in a training job, and on which tensors."""

    json_schema: str | None = Field(None, alias="$schema", description="For editors; Dumpline passes over it.")
    recommended: bool = Field(
        False, description="Add MindInsight's recommended set. A watchpoint with the name of one of them replaces it."
    )
    watchpoints: list[Any] = Field(default_factory=list, max_length=MAX_WATCHPOINTS)
    ignore: Any = Field(None, description="Kinds of finding to turn off. It replaces the run's list; [] empties that.")


@dataclass(frozen=True, slots=True)
class Contents:
    watchpoints: tuple[Watchpoint, ...] = ()
    ignore: tuple[Ignore, ...] | None = None
    """None if the file lacks the key."""


def load_file(source: str | os.PathLike[str]) -> Contents:
    """From a file, or the word `recommended`. Raises BadArgument."""
    if any_case(source) == "recommended":
        return Contents(recommended())
    try:
        with open(os.path.expanduser(source), "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadArgument(
            f"Cannot read watchpoints from {source}: {error.strerror}. Give a YAML or JSON file, or `recommended`."
        ) from None
    return parse_file(data, os.fspath(source))


def parse_file(data: bytes, source: str) -> Contents:
    """Raises BadArgument, which gives each mistake's line in `source`."""
    try:
        document = parse(data)
    except BadDocument as error:
        raise BadArgument(f"{source}{f':{error.line}' if error.line else ''}: the file {error}.") from None
    contents, wrong = _validated(document)
    if wrong:
        wrong.sort(key=lambda each: document.line(each[0]))
        lines = [f"{source}:{document.line(path)}: {_place(path, document)} {cause}" for path, cause in wrong]
        more = [f"There are {len(lines) - _MAX_LISTED:,} more."] * (len(lines) > _MAX_LISTED)
        raise BadArgument("\n".join(lines[:_MAX_LISTED] + more))
    return contents


def _validated(document: Document) -> tuple[Contents, list[tuple[Path, str]]]:
    if isinstance(document.value, list):
        return Contents(), [((), "is a list. Put it under the key watchpoints.")]
    try:
        file = WatchpointFile.model_validate({} if document.value is None else document.value)
    except ValidationError as error:
        return Contents(), list(mistakes(error, WatchpointFile))
    has_ignore = "ignore" in file.model_fields_set
    if not file.watchpoints and not file.recommended and not has_ignore:
        return Contents(), [
            ((), "has no watchpoints. List them under the key watchpoints, or write `recommended: true`.")
        ]
    own: dict[str, Watchpoint] = {}
    ignore, wrong = _ignore_list(file.ignore)
    for number, entry in enumerate(file.watchpoints):
        watchpoint, found = _watchpoint(entry)
        if watchpoint and own.setdefault(watchpoint.name, watchpoint) is not watchpoint:
            found = [(("name",), f"is {watchpoint.name!r} for a second time. Give each watchpoint a name of its own.")]
        wrong += [(("watchpoints", number, *path), cause) for path, cause in found]
    watchpoints = {each.name: each for each in (recommended() if file.recommended else ())} | own
    return Contents(tuple(watchpoints.values()), ignore if has_ignore else None), wrong


def _ignore_list(value: Any) -> tuple[tuple[Ignore, ...], list[tuple[Path, str]]]:
    """A key whose entries are all commented out is an empty list."""
    written: dict[Path, Any] = {} if value is None else {("ignore",): value}
    if isinstance(value, list):
        written = {("ignore", number): entry for number, entry in enumerate(value)}
    if len(written) > MAX_ENTRIES:
        return (), [(("ignore",), f"has {len(written):,} entries; the limit is {MAX_ENTRIES}.")]
    entries, wrong = [], list[tuple[Path, str]]()
    for place, entry in written.items():
        if not isinstance(entry, dict):
            wrong.append((place, f"should have keys, as in `kind: frozen`, but is {shown(entry)}."))
        elif entry.get("nodes", "") is None:  # with its value forgotten, it would turn off every node
            wrong.append(((*place, "nodes"), _EMPTY))
        else:
            try:
                entries.append(Ignore.model_validate(entry))
            except ValidationError as error:
                wrong += [((*place, *path), cause) for path, cause in mistakes(error, Ignore)]
    return tuple(entries), wrong


def _watchpoint(entry: Any) -> tuple[Watchpoint | None, list[tuple[Path, str]]]:
    if not isinstance(entry, dict):
        return None, [((), f"should have keys such as name and condition, but is {shown(entry)}.")]
    if "condition" not in entry:
        near = difflib.get_close_matches("condition", entry, 1)
        return None, [
            ((near[0],), "is not a key here. Did you mean condition?") if near else (("condition",), "is missing.")
        ]
    select = entry.get("select")
    # A key with its value forgotten would otherwise select everything.
    if isinstance(select, dict) and (empty := [key for key, value in select.items() if value is None]):
        return None, [(("select", key), _EMPTY) for key in empty]
    condition = any_case(entry["condition"])
    if not isinstance(condition, str) or condition not in CONDITIONS:
        return None, [(("condition",), not_one_of(entry["condition"], CONDITIONS))]
    try:
        return CONDITIONS[condition].model_validate(entry | {"condition": condition}), []
    except ValidationError as error:
        return None, list(mistakes(error, CONDITIONS[condition]))


def _place(path: Path, document: Document) -> str:
    """Such as `watchpoints[2].select.role`. An item that was written without its list has no index."""
    words, value = "", document.value
    for part in path:
        if isinstance(part, str):
            words, value = f"{words}.{part[:80]}", value.get(part) if isinstance(value, dict) else None
        elif isinstance(value, list):
            words, value = f"{words}[{part}]", value[part]
    return words.removeprefix(".") or "the file"
