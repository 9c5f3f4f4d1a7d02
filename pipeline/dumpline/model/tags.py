"""Tags: the keys and values that describe a run. Both are text, and nothing ever reads a value as a number."""

import json
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dumpline.errors import BadArgument

MAX_GIVEN, MAX_KEY, MAX_VALUE = 64, 64, 500
MAX_BYTES = 8_000
"""Of all that are given at once, as JSON. They must fit in the room that a recording keeps for its status."""
MAX_KEPT = 128

_UNFIT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

GivenTags = Mapping[str, object]


@dataclass(frozen=True, slots=True, order=True)
class Tag:
    """Of two for one key the greater stands, so the order in which they arrive doesn't matter."""

    by_command: bool
    """True if it was given to `analyze`, `push` or `watch`, which overrules what a recording says."""
    stamp: int
    value: str


def checked_tags(given: GivenTags | None) -> dict[str, str]:
    """Return them as text. Raises BadArgument."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise BadArgument(f"The tags must be a dict, such as {{'lr': 0.001}}, not a {type(given).__name__}.")
    if len(given) > MAX_GIVEN:
        raise BadArgument(f"There are {len(given):,} tags; the limit is {MAX_GIVEN}.")
    tags = {_key(key): _text(key, value) for key, value in given.items()}
    if (size := len(json.dumps(tags, ensure_ascii=False).encode())) > MAX_BYTES:
        raise BadArgument(f"The tags have {size:,} bytes in all; the limit is {MAX_BYTES:,}.")
    return tags


def parse_tags(words: Iterable[str]) -> dict[str, str]:
    """Each is `KEY=VALUE`, and its value may have further equals signs. Raises BadArgument."""
    tags = {}
    for word in words:
        key, equals, tags[key] = word.partition("=")
        if not equals:
            raise BadArgument(f"The tag {word!r:.80} has no value. Write KEY=VALUE.")
    return checked_tags(tags)


def fitting_tags(found: GivenTags) -> dict[str, str]:
    """Return those that are within the limits. It serves where a tag that nobody typed must not cause an error."""
    tags: dict[str, str] = {}
    for key, value in found.items():
        try:
            tags |= checked_tags({key: value})
        except BadArgument:
            continue
    return dict(list(tags.items())[:MAX_KEPT])


def merged_tags(*sets: Mapping[str, Tag]) -> dict[str, Tag]:
    """By key. Beyond the limit, the least give way."""
    tags: dict[str, Tag] = {}
    for key, tag in (pair for one in sets for pair in one.items()):
        tags[key] = max(tag, tags.get(key, tag))
    return dict(sorted(sorted(tags.items(), key=lambda pair: (pair[1], pair[0]))[-MAX_KEPT:]))


def values_of(tags: Mapping[str, Tag]) -> dict[str, str]:
    return {key: tag.value for key, tag in tags.items()}


def _key(key: object) -> str:
    if (
        isinstance(key, str)
        and 0 < len(key) <= MAX_KEY
        and key == key.strip()
        and not ("=" in key or _UNFIT.search(key))
    ):
        return key
    raise BadArgument(
        f"{key!r:.80} cannot be a tag's key. Use 1 to {MAX_KEY} characters, with no equals sign, no control "
        "character and no space at either end."
    )


def _text(key: str, value: object) -> str:
    if not (value is None or isinstance(value, str | numbers.Real | os.PathLike)):
        raise BadArgument(f"The tag {key!r} must be text or a number, not a {type(value).__name__}.")
    if len(text := str(value)) > MAX_VALUE:
        raise BadArgument(f"The tag {key!r} has {len(text):,} characters; the limit is {MAX_VALUE}.")
    if _UNFIT.search(text):
        raise BadArgument(f"The tag {key!r} has a control character, or bytes that are not UTF-8.")
    return text
