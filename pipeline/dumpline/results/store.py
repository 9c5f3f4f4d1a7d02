"""A store's format version and its list of runs."""

import contextlib
import difflib
import os
import re
import time
from dataclasses import dataclass

from dumpline.blobs.contract import Blobs
from dumpline.errors import BadArgument, MissingObject, RunNotFound, StoreError
from dumpline.model.codec import encode
from dumpline.model.origins import Origin
from dumpline.results import documents
from dumpline.results.layout import DATA, FORMAT_KEY, FORMAT_VERSION, RUNS, Keys, run_key
from dumpline.results.manifest import Manifest
from dumpline.results.records import RunEntry
from dumpline.results.retrying import Tries
from dumpline.results.snapshot import parse_manifest

MAX_NAME_BYTES = 200
_UNFIT = re.compile(r"^[.\s]|\s$|[/\\\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class _Format:
    format: int


class Store:
    """Opening one writes nothing."""

    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs
        self.exists = False
        """Whether it had ever held a run when it was opened."""
        self._format: bytes | None = None
        with contextlib.suppress(MissingObject):
            self._format = blobs.get(FORMAT_KEY)
            version = documents.parse(blobs, FORMAT_KEY, _Format, self._format).format
            self.exists = True
            if version > FORMAT_VERSION:
                raise StoreError(
                    f"The store {blobs.url} has format version {version}, and this release of Dumpline reads up to "
                    f"{FORMAT_VERSION}. Upgrade Dumpline."
                )

    def names(self) -> list[str]:
        return sorted(key[len(RUNS) : -len(".json")] for key in self.blobs.keys(RUNS) if key.endswith(".json"))

    def lookup(self, name: str) -> RunEntry | None:
        if _fits(name):
            with contextlib.suppress(MissingObject):
                return documents.read(self.blobs, run_key(name), RunEntry)
        return None

    def find(self, name: str) -> RunEntry:
        if entry := self.lookup(name):
            return entry
        names = self.names()
        if near := difflib.get_close_matches(name, names, 5):
            hint = f"Did you mean {' or '.join(near)}?"
        else:
            hint = "dumpline runs lists those it has." if names else "It is empty: is --store or DUMPLINE_STORE right?"
        raise RunNotFound(f"The store {self.blobs.url} has no run {name!r}. {hint}")

    def join(self, name: str, source: str, *, shared: bool = False, origin: Origin | None = None) -> RunEntry:
        """The run of this name, made if there is none. Of many producers that ask at once, all get the same."""
        check_name(name)
        tries = Tries(self.blobs, "make a run")
        while (entry := self.lookup(name)) is None:
            slug = re.sub(r"[^A-Za-z0-9]+", "-", name)[:32].strip("-")
            entry = RunEntry(name, f"{slug}-{os.urandom(6).hex()}".lstrip("-"), source, time.time(), shared, origin)
            manifest = Manifest(name, source, updated=entry.created, format=FORMAT_VERSION)
            documents.write(self.blobs, Keys(entry.id).manifest, manifest)
            if not self.enter(entry):
                # A swap that was sent twice reports failure after it has succeeded.
                self.blobs.delete([] if self.lookup(name) == entry else [Keys(entry.id).manifest])
                tries.failed()
        self.mark()
        return entry

    def enter(self, entry: RunEntry) -> bool:
        """Lists a run whose manifest is written, unless its name is taken."""
        self.mark()
        return self.blobs.swap(run_key(entry.name), None, encode(entry))

    def mark(self) -> None:
        """Says that the store has this format, before anything is added that an earlier release would misread."""
        if self._format != (current := encode(_Format(FORMAT_VERSION))):
            self.blobs.swap(FORMAT_KEY, self._format, current)
            self._format = current

    def delete(self, entry: RunEntry, *, busy: bool) -> None:
        """`busy` leaves a mark, by which jobs still queued know that the run was deleted and not mislaid."""
        self._remove(Keys(entry.id), busy=busy)
        if self.lookup(entry.name) == entry:  # last, so that a delete that was interrupted can be asked for again
            self.blobs.delete([run_key(entry.name)])

    def delete_nameless(self, name: str) -> None:
        """A run whose entry is too damaged to give its id. Its manifest has its name too."""
        for key in [key for key in self.blobs.keys(DATA) if key == Keys(key.split("/")[1]).manifest]:
            with contextlib.suppress(StoreError):
                if parse_manifest(self.blobs, key, self.blobs.get(key)).name == name:
                    self._remove(Keys(key.split("/")[1]), busy=True)
        self.blobs.delete([run_key(name)])

    def was_deleted(self, keys: Keys) -> bool:
        try:
            self.blobs.get(keys.deleted)
        except MissingObject:
            return False
        return True

    def sweep(self, keys: Keys) -> None:
        self.blobs.delete(list(self.blobs.keys(keys.root)))

    def _remove(self, keys: Keys, *, busy: bool) -> None:
        if busy:
            self.blobs.put(keys.deleted, b"")
        self.blobs.delete([keys.manifest])
        self.sweep(keys)


def fit_name(text: str) -> str:
    """As near to it as a run's name can be, with room for a suffix."""
    return _UNFIT.sub("_", text).encode()[: MAX_NAME_BYTES - 20].decode(errors="ignore").strip() or "dump"


def check_name(name: str) -> None:
    if not _fits(name):
        raise BadArgument(
            f"{name!r} cannot name a run. Use 1 to {MAX_NAME_BYTES} bytes with no slash or control character, "
            "no dot at the start and no space at either end."
        )


def _fits(name: str) -> bool:
    return not _UNFIT.search(name) and 0 < len(name.encode()) <= MAX_NAME_BYTES
