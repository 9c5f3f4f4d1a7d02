"""A revision that outlasts the index of a live run, for readers that take longer than a revision stands."""

from dumpline.blobs.contract import Blobs
from dumpline.results import documents
from dumpline.results.layout import Keys
from dumpline.results.records import Page
from dumpline.results.snapshot import Snapshot, consistently
from dumpline.results.volumes import Pages


class Held(Snapshot):
    """It keeps its pages as they are stored. Its segments and hits go only if a file or a watchpoint changes."""

    def __init__(self, snapshot: Snapshot, pages: dict[str, bytes]) -> None:
        vars(self).update(vars(snapshot), catalog=snapshot.catalog, ranks=snapshot.ranks)
        self._pages, self.pages = pages, Pages(self.blobs, [ref for _, ref in snapshot.pages.where()])

    def page(self, number: int) -> Page:
        if not self.pages:
            return Page()
        key = self.pages[number].key
        return documents.parse(self.blobs, key, Page, self._pages[key])


def hold(blobs: Blobs, keys: Keys, attempt: int | None = None) -> Held:
    pages: dict[str, bytes] = {}

    def fetch(snapshot: Snapshot) -> Held:
        snapshot = snapshot.of_attempt(attempt)
        held = Held(snapshot, pages)
        wanted = [each.key for each in reversed(held.pages.refs)]  # the last is the first to be replaced
        for key in pages.keys() - wanted:
            del pages[key]
        for key in wanted:
            pages[key] = pages.get(key) or blobs.get(key)
        return held

    return consistently(blobs, keys, fetch)
