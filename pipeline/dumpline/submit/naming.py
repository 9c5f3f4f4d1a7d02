"""Which run a dump goes into. A run holds one job, however often that was started and wherever its ranks write."""

import itertools
import os
import posixpath
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dumpline.errors import AnotherJob, RunNotFound, StoreError
from dumpline.model.codec import digest
from dumpline.model.origins import Origin
from dumpline.results.latest import announced
from dumpline.results.layout import Keys
from dumpline.results.records import Rank, RunEntry
from dumpline.results.revision import Revision
from dumpline.results.store import Store, fit_name
from dumpline.submit.rewriting import is_below

PEER_SECONDS = 15 * 60
"""Ranks that have no token, and write to different folders, are one job only if they began this close together."""
PATIENCE_SECONDS = 3.0
"""How long a rank on a new host waits for another to show that their job is a restart."""
MAX_NAMESAKES = 1_000
_ADVICE = "Choose another name, or delete that run first."

Fits = Callable[[RunEntry], bool]


@dataclass(frozen=True, slots=True)
class Claim:
    """A dump that is to be read."""

    path: str
    origins: Sequence[Origin] = ()
    """Those of its ranks' starts, oldest first, if it has a record of them."""
    long_name: str = ""
    """What tells it from the other dumps of its sweep, if one of them has a folder of the same name."""


def distinct_names(paths: Sequence[str]) -> list[str]:
    """For each path whose folder has a namesake, the names of the folders that differ. For the others, nothing."""
    namesakes: dict[str, list[str]] = {}
    for path in paths:
        namesakes.setdefault(posixpath.basename(path), []).append(path)
    names: dict[str, str] = {}
    for group in (group for group in namesakes.values() if len(group) > 1):
        split = [[name for name in path.split("/") if name] for path in group]
        shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, zip(*split, strict=False))))
        names |= {path: "-".join(own[shared:]) for path, own in zip(group, split, strict=True)}
    return [names.get(path, "") for path in paths]


def analyzed_run(store: Store, claim: Claim, name: str | None) -> RunEntry:
    """The run of the dump at that path, named after its folder unless `name` is given. Raises AnotherJob."""

    def holds_dump(entry: RunEntry) -> bool:
        if entry.source != claim.path and not (entry.shared and _is_near(store, entry, claim.path)):
            return False
        return name is not None or not claim.origins or _is_same_job(store, entry, claim, chosen=False)

    if name is None:
        base = fit_name(claim.path.rstrip("/").rpartition("/")[2])
        if claim.long_name and not _found(store, base, holds_dump):
            base = fit_name(claim.long_name)
        return _found(store, base, holds_dump) or _founded(store, base, claim, claim.path, holds_dump, shared=False)
    if not holds_dump(entry := _join(store, name, claim, shared=False)):
        advice = "Choose another name, or give --replace."
        raise AnotherJob(f"The run {name!r} holds the dump at {entry.source}, not {claim.path}. {advice}")
    return entry


def pushed_run(store: Store, claim: Claim, name: str) -> RunEntry:
    """Raises AnotherJob. For a dump with no record of its starts, its producer does, on meeting another's steps."""
    entry = _join(store, name, claim, shared=True)
    if claim.origins and not _is_same_job(store, entry, claim, chosen=True):
        raise AnotherJob(f"The run {name!r} holds another job, from {entry.source}, than {claim.path} does. {_ADVICE}")
    return entry


def shipped_run(store: Store, claim: Claim, name: str, *, chosen: bool) -> RunEntry:
    """For a job that is running, which nothing may refuse: if another job has the name, it gets a suffix."""

    def holds_job(entry: RunEntry) -> bool:
        return _is_same_job(store, entry, claim, chosen=chosen)

    name, origin = name if chosen else fit_name(name), claim.origins[-1]
    deadline = time.monotonic() + (PATIENCE_SECONDS if origin.ranks > 1 else 0)
    while not (entry := _found(store, name, holds_job)) and store.lookup(name) and time.monotonic() < deadline:
        time.sleep(0.25)
    # All ranks must try the same names, though their folders may differ.
    key = (origin.token or repr(origin.setting)) if origin.ranks > 1 else origin.folder
    return entry or _founded(store, name, claim, key, holds_job, shared=True)


def recorded_run(store: Store, path: str, name: str | None) -> RunEntry | None:
    """The run that a job which wrote to that path has shipped to, under `name` or its folder's, or with a suffix."""
    return _found(store, name or fit_name(posixpath.basename(path)), lambda entry: _is_near(store, entry, path))


def _join(store: Store, name: str, claim: Claim, *, shared: bool) -> RunEntry:
    return store.join(name, claim.path, shared=shared, origin=claim.origins[-1] if claim.origins else None)


def _found(store: Store, base: str, fits: Fits) -> RunEntry | None:
    store.mark()
    if (entry := store.lookup(base)) and fits(entry):
        return entry
    suffixed = re.compile(rf"{re.escape(fit_name(base))}-[0-9a-f]{{6}}(?:-\d+)?")
    entries = (store.lookup(name) for name in store.names() if suffixed.fullmatch(name))
    return next((entry for entry in entries if entry and fits(entry)), None)


def _founded(store: Store, base: str, claim: Claim, key: str, fits: Fits, *, shared: bool) -> RunEntry:
    """Each name is made if it is free, and may have been made by another rank of this job meanwhile."""
    own = f"{fit_name(base)}-{digest(key)[:6]}"
    for name in (base, own, *(f"{own}-{number}" for number in range(2, MAX_NAMESAKES))):
        if fits(entry := _join(store, name, claim, shared=shared)):
            return entry
    raise AnotherJob(f"{MAX_NAMESAKES:,} other jobs have runs named {base!r} or {own!r} with a number. Choose a name.")


def _attempts(store: Store, entry: RunEntry) -> list[list[Rank]]:
    """The ranks of each."""

    def read(revision: Revision) -> list[list[Rank]]:
        return [list(revision.roster(attempt.name).ranks.values()) for attempt in revision.attempts]

    try:
        return announced(store.blobs, Keys(entry.id), read)
    except (RunNotFound, StoreError):
        return []  # whoever is given this run reports the damage


def _is_near(store: Store, entry: RunEntry, path: str) -> bool:
    """Whether the run has files from below `path`, or from a folder above it."""
    locations = {entry.source, *(rank.location for ranks in _attempts(store, entry) for rank in ranks)}
    return any(is_below(location, path) or is_below(path, location) for location in locations)


def _is_same_job(store: Store, entry: RunEntry, claim: Claim, *, chosen: bool) -> bool:
    attempts = _attempts(store, entry)
    known = [origins for ranks in attempts if (origins := [rank.origin for rank in ranks if rank.origin])]
    if entry.origin and not any(entry.origin.id == origin.id for origins in known for origin in origins):
        known.append([entry.origin])
    if not known:
        is_empty = chosen and entry.shared and not any(attempts)
        return is_empty or any(_is_near(store, entry, each) for each in {claim.path, claim.origins[-1].folder})
    seen = {origin.id for origins in known for origin in origins}
    has_past = any(origin.id in seen for origin in claim.origins)
    if claim.origins[-1].id in seen:
        return True
    for ours in (origin for origin in claim.origins if origin.id not in seen):
        for origins in known:
            if _is_peer(ours, origins) or any(_is_restart(ours, each, has_past, chosen) for each in origins):
                return True
    return False


def _is_restart(ours: Origin, theirs: Origin, has_past: bool, chosen: bool) -> bool:
    """The same path on another host is another folder, unless something shows that the job has moved there."""
    if ours.folder != theirs.folder:
        return False
    carries_on = not ours.afresh and (chosen or (bool(ours.job) and ours.job == theirs.job))
    return ours.host == theirs.host or has_past or carries_on


def _is_peer(ours: Origin, attempt: list[Origin]) -> bool:
    """Whether it is a rank that the attempt lacks."""
    first = attempt[0]
    if ours.token and first.token:
        return ours.token == first.token
    if ours.setting != first.setting or abs(ours.began - first.began) > PEER_SECONDS * 1e9:
        return False
    # A folder that has those ranks itself is another job's.
    return not any(each.rank == ours.rank or _has_own(ours.folder, each) for each in attempt)


def _has_own(folder: str, other: Origin) -> bool:
    return folder != other.folder and os.path.isdir(posixpath.join(folder, f"rank_{other.rank}"))
