"""Which operators the `kernels` of a dump config select, by MindSpore's rules."""

import re
from collections.abc import Iterable
from functools import lru_cache

from dumpline.model.names import flatten

_REGEX = re.compile(r"name-regex\((.*)\)", re.DOTALL)
_NUMBERED = re.compile(r"-op\d+$")


def cleaned(entry: str) -> str:
    return entry.replace(" ", "").replace('"', "")


def regex_in(entry: str) -> str | None:
    match = _REGEX.fullmatch(cleaned(entry))
    return match[1] if match else None


def is_full_name(entry: str) -> bool:
    return regex_in(entry) is None and ("/" in entry or "-op" in entry)


class Kernels:
    """An entry is a regular expression for the full name, a full name, or any part of a type or a parameter's name."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._names: set[str] = set()
        self._parts: list[str] = []
        self._patterns: list[re.Pattern[str]] = []
        self._flat_patterns: list[re.Pattern[str]] = []
        for entry in filter(None, map(cleaned, entries)):
            if (regex := regex_in(entry)) is not None:
                self._patterns.append(re.compile(regex))
                self._flat_patterns.append(re.compile(re.sub(r"(\[[^]]*\])|\\?/", lambda m: m[1] or "_", regex)))
            elif is_full_name(entry):
                self._names |= {entry, flatten(entry)}
            else:
                self._parts.append(entry.lower())

    def match(self, name: str, op_type: str = "") -> bool:
        """With no graph, an operator's name is the one in its files, which has `_` for `/`."""
        numbered = _NUMBERED.search(name)
        flat = numbered is not None and "/" not in name
        patterns = self._flat_patterns if flat else self._patterns
        if name in self._names or any(pattern.fullmatch(name) for pattern in patterns):
            return True
        if numbered:
            texts = [op_type if flat and op_type else name[: numbered.start()].rpartition("/")[2]]
        else:
            texts = [name.rpartition("/")[2], "" if op_type == "Parameter" else op_type]
        return any(part in text.lower() for text in texts for part in self._parts)


@lru_cache(maxsize=32)
def kernels_of(entries: tuple[str, ...]) -> Kernels:
    return Kernels(entries)
