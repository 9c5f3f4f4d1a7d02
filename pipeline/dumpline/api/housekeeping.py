"""Deleting runs, and checking that one is whole."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta

from dumpline.api.stores import Location, open_store
from dumpline.errors import BadArgument, StoreError
from dumpline.housekeeping.deleting import delete_run, is_older, seconds_of
from dumpline.model.jobs import Job
from dumpline.model.verdict import Problem
from dumpline.results.layout import Keys
from dumpline.results.records import RunEntry


@dataclass(frozen=True, slots=True)
class Verification:
    """`problems` has each object that is damaged or missing, with its key as the `path`."""

    run: str
    objects: int
    problems: list[Problem]
    repaired: list[str]


def delete(
    runs: str | Collection[str] | None = None,
    *,
    older_than: str | timedelta | None = None,
    dry_run: bool = False,
    store: Location | None = None,
) -> list[str]:
    """Removes runs from their store, and returns their names. The dumps themselves are not touched.

    With `older_than`, such as `"30d"`, only runs that have not changed for that long go: of those named, or of all.
    """
    if runs is None and older_than is None:
        raise BadArgument("Name the runs to delete, or give an age such as --older-than 30d.")
    seconds, opened = None if older_than is None else seconds_of(older_than), open_store(store)
    names = opened.names() if runs is None else [runs] if isinstance(runs, str) else list(dict.fromkeys(runs))

    def entries(name: str) -> list[RunEntry]:
        try:
            return [opened.find(name)] if runs is not None else list(filter(None, [opened.lookup(name)]))
        except StoreError:
            return []

    deleted = []
    for name, found in [(name, entries(name)) for name in names]:  # a mistyped name stops it before any is deleted
        if seconds is not None and not is_older(opened, name, seconds):
            continue
        deleted.append(name)
        if not dry_run:
            delete_run(opened, found[0]) if found else opened.delete_nameless(name)
    return deleted


def verify(run: str, *, repair: bool = False, store: Location | None = None, broker: str | None = None) -> Verification:
    """Reads every object of a run, and names those that are damaged or missing.

    `repair` makes again those that derive from others: with the workers if a broker is set, else locally.
    """
    from dumpline.api.engines import open_engine  # these are slow to import, and `delete` doesn't need them
    from dumpline.housekeeping.verifying import drop, find_damage, repairable

    opened = open_store(store)
    count, damage = find_damage(opened, run)
    if repaired := repairable(damage) if repair else set():
        entry = opened.find(run)
        with open_engine(opened, store, broker) as engine:
            drop(opened.blobs, Keys(entry.id), repaired)
            engine.enqueue([Job(entry.id, "commit")])
            engine.drain(entry.id, lambda progress: None)
        count, damage = find_damage(opened, run)
    mendable = repairable(damage)
    problems = [
        Problem(key, f"is {'missing' if missing else 'damaged'}{', and can be repaired' * (key in mendable)}")
        for key, _, missing in damage
    ]
    return Verification(run, count, problems, sorted(repaired))
