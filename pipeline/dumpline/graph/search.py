"""Selecting a graph's nodes by name, type, category and source line."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from dumpline.errors import BadArgument
from dumpline.graph.categories import in_category
from dumpline.graph.columns import Indices, coded
from dumpline.graph.model import Graph
from dumpline.graph.stacks import unpack_stack
from dumpline.graph.text_index import TextIndex

MAX_PATTERN = 1_000
MAX_REGEX_SECONDS = 2.0
"""Of processor time. Linear time is still minutes for a pattern with hundreds of optional parts."""
_MAX_BATCH = 4_096

_FILE_AND_LINE = re.compile(r"(.*):(\d{1,9})")


@dataclass(frozen=True, slots=True)
class Criteria:
    """A node must meet all that are given."""

    text: str = ""
    regex: str | None = None
    op_type: str | None = None
    category: str | None = None
    source: str | None = None


class Searcher:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._categories: dict[str, Indices] = {}

    def select(self, criteria: Criteria, within: Indices | None = None) -> Indices:
        """In the file's order."""
        found = [] if within is None else [within]
        if criteria.text:
            found.append(self._text.find(criteria.text))
        if criteria.regex is not None:
            found.append(self._matching(criteria.regex))
        if criteria.op_type is not None:
            wanted = criteria.op_type.casefold()
            found.append(_where(self._types, lambda op_type: op_type.casefold() == wanted))
        if criteria.category is not None:
            found.append(self._category(criteria.category))
        if criteria.source is not None:
            found.append(_where(self._stacks, _passes_through(criteria.source)))
        if not found:
            return np.arange(len(self._graph))
        return reduce(lambda some, more: np.intersect1d(some, more, assume_unique=True), found)

    @cached_property
    def _text(self) -> TextIndex:
        return TextIndex(self._graph.names)

    @cached_property
    def _types(self) -> tuple[list[str], Indices]:
        return coded(self._graph.op_types)

    @cached_property
    def _stacks(self) -> tuple[list[str], Indices]:
        return coded(self._graph.stacks)

    @cached_property
    def _names(self) -> Any:
        import pyarrow as pa

        return pa.array(self._graph.names, pa.large_string())

    def _category(self, category: str) -> Indices:
        if category not in self._categories:
            self._categories[category] = np.array(in_category(self._graph, category), np.int64)
        return self._categories[category]

    def _matching(self, regex: str) -> Indices:
        """Arrow's engine is RE2, which takes linear time for any pattern. Python's can take for ever."""
        import pyarrow as pa
        import pyarrow.compute as pc

        if len(regex) > MAX_PATTERN:
            raise BadArgument(f"The regular expression has {len(regex):,} characters. The limit is {MAX_PATTERN:,}.")
        batches, done, began = [np.zeros(0, bool)], 0, time.thread_time()
        try:
            while done < len(self._names):
                if time.thread_time() - began > MAX_REGEX_SECONDS:
                    raise BadArgument(
                        f"The regular expression takes over {MAX_REGEX_SECONDS:g} seconds. Give a simpler one."
                    )
                names = self._names.slice(done, min(done + 16, _MAX_BATCH))
                batches.append(pc.match_substring_regex(names, regex).to_numpy(zero_copy_only=False))
                done += len(names)
        except (pa.ArrowInvalid, UnicodeError) as error:
            raise BadArgument(
                f"{regex!r} cannot be used. {error}. The syntax is RE2's, without look-around or back-references."
            ) from None
        return np.flatnonzero(np.concatenate(batches))


def _where(column: tuple[list[str], Indices], test: Callable[[str], bool]) -> Indices:
    values, codes = column
    return np.flatnonzero(np.fromiter(map(test, values), bool, len(values))[codes])


def _passes_through(source: str) -> Callable[[str], bool]:
    """`source` is a file, or the end of its path, with or without `:LINE`."""
    match = _FILE_AND_LINE.fullmatch(source)
    file, line = (match[1], int(match[2])) if match else (source, None)
    file = file.removeprefix("./")
    if not file:
        raise BadArgument(f"{source!r} names no file. Give a source line as FILE or FILE:LINE, such as net.py:45.")
    tail = "/" + file.lstrip("/")

    def test(stack: str) -> bool:
        frames = unpack_stack(stack) if file in stack else ()
        return any(f"/{frame.file}".endswith(tail) and line in (None, frame.line) for frame in frames)

    return test
