"""Watchpoints to and from the form in which a run keeps them."""

import json
from collections.abc import Iterable

from dumpline.errors import StoreError
from dumpline.results.checks import Reach, Watched
from dumpline.results.ignoring import IgnoreEntry
from dumpline.submit.watchpoints import Recommended, Watchlist
from dumpline.watchpoints.conditions import CONDITIONS
from dumpline.watchpoints.ignore import Ignore
from dumpline.watchpoints.loading import Contents
from dumpline.watchpoints.recommended import is_recommended
from dumpline.watchpoints.watchpoint import Need, Watchpoint

_REACHES: dict[Need, Reach] = {"values": "values", "change": "values", "history": "history", "ranks": "ranks"}


def to_watchlist(contents: Contents) -> Watchlist:
    ignore = None if contents.ignore is None else tuple(map(_to_entry, contents.ignore))
    return Watchlist([to_stored(watchpoint) for watchpoint in contents.watchpoints], ignore)


def to_stored(watchpoint: Watchpoint) -> Watched:
    """It spells out every default, so that it means the same to a later release."""
    return (Recommended if is_recommended(watchpoint) else Watched)(
        watchpoint.name,
        stamp=0,
        reach=_REACHES.get(watchpoint.need, "statistics"),
        severity=watchpoint.severity,
        definition=json.dumps(watchpoint.model_dump(mode="json")),
        selects="" if watchpoint.optional else watchpoint.selection.describe(),
    )


def from_stored(stored: Iterable[Watched]) -> list[Watchpoint]:
    try:
        definitions = [json.loads(each.definition) for each in stored]
        return [CONDITIONS[each["condition"]].model_validate(each) for each in definitions]
    except (KeyError, ValueError) as error:
        raise StoreError(f"The run has a watchpoint from a later release. Upgrade Dumpline. {error}") from None


def _to_entry(ignore: Ignore) -> IgnoreEntry:
    """Its reason becomes one line, as part of a caveat."""
    return IgnoreEntry(ignore.kind, ignore.nodes or (), " ".join((ignore.reason or "").split()))
