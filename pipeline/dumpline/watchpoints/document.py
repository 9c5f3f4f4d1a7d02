"""YAML or JSON as plain values, within limits, with the line of each.

Every scalar but null stays text, and the field that takes it gives it a type. So `1e-9` is a number where one is
wanted, `010` is ten, and a scope named `no` is not false.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_VALUES = 50_000
"""An alias counts as all the values that it stands for."""

Path = tuple[str | int, ...]

# Only libyaml, which PyYAML's wheels have, takes the tabs that JSON may be indented with.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# JSON writes a character beyond U+FFFF as two escapes, and YAML as one.
_PAIR = re.compile(rb"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")
_NULLS = ("", "~", "null", "Null", "NULL")
_HINT = (
    "Use plain spaces and no tabs, put a space after a key's colon, begin comments with #, leave out ``` lines, "
    "and quote text that starts with * or has a colon"
)


class BadDocument(Exception):
    def __init__(self, line: int | None, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(slots=True)
class Document:
    value: Any = None
    lines: dict[Path, int] = field(default_factory=dict)

    def line(self, path: Path) -> int:
        """That of the nearest enclosing value which is written out."""
        return next((self.lines[path[:end]] for end in range(len(path), -1, -1) if path[:end] in self.lines), 1)


def parse(data: bytes) -> Document:
    """Keys are put in lower case. Raises BadDocument."""
    if len(data) > MAX_BYTES:
        raise BadDocument(None, f"is larger than the limit of {MAX_BYTES:,} bytes")
    builder = _Builder(yaml.parse(_PAIR.sub(_joined, data), _LOADER))
    try:
        return builder.document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        begun = f", {error.context} on line {error.context_mark.line + 1}" if error.context_mark else ""
        # A mistyped key or comment is read as text, which runs on until the next colon shows the mistake.
        if (text := builder.last_text) and _line(text) < text.end_mark.line + 1 == line:
            line, begun = _line(text), f", as {text.value[:40]!r} runs on to line {line}"
        raise BadDocument(line, f"is not YAML or JSON: {error.problem}{begun}. {_HINT}") from None
    except yaml.reader.ReaderError as error:
        raise BadDocument(None, f"is not UTF-8 text: {error.reason} at byte {error.position}") from None


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._document = Document()
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self.last_text: Any = None

    def document(self) -> Document:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, ())) is not None:
                if self._document.value is not None:
                    raise BadDocument(_line(event), "has a second document. Put all watchpoints in one list")
                self._document.value = value
        return self._document

    def _value(self, event: Any, path: Path) -> Any:
        if len(path) > MAX_DEPTH:
            raise BadDocument(_line(event), f"is nested deeper than the limit of {MAX_DEPTH}")
        self._document.lines.setdefault(path, _line(event))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise BadDocument(_line(event), f"has the alias *{event.anchor} with no anchor. Quote a glob")
            value, size = self._anchors[event.anchor]
            self._count(size, event)
            return value
        before = self._values
        self._count(1, event)
        if isinstance(event, yaml.ScalarEvent):
            self.last_text = event
            value = None if not event.style and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*path, at)) for at, item in enumerate(self._items())]
        else:
            value = self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _mapping(self, path: Path) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for event in self._items():
            if not isinstance(event, yaml.ScalarEvent):
                raise BadDocument(_line(event), "has a key that is not text")
            key = event.value.strip().lower()
            if key in own:
                raise BadDocument(_line(event), f"has the key {key[:80]!r} twice")
            self._document.lines[(*path, key)] = _line(event)
            own[key] = self._value(next(self._events), (*path, key))
        bases = own.pop("<<", [])
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise BadDocument(self._document.line((*path, "<<")), "merges with << something that has no keys")
            own = base | own
        return own

    def _items(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, values: int, event: Any) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise BadDocument(_line(event), f"has more than the limit of {MAX_VALUES:,} values, with aliases expanded")


def _joined(pair: re.Match[bytes]) -> bytes:
    return b"\\U%08x" % ord(json.loads(b'"%s"' % pair[0]))


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
