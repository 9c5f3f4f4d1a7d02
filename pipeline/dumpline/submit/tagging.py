"""Which tags a producer has to send: those that it was given, and those that it finds in a recording."""

from collections.abc import Mapping

from dumpline.formats.contract import FoundRank
from dumpline.model.tags import Tag, merged_tags, values_of
from dumpline.results.notes import Announcement
from dumpline.submit.holdings import Holdings


class Tagging:
    def __init__(self, holdings: Holdings, given: Mapping[str, str]) -> None:
        self._holdings, self._given = holdings, dict(given)
        self._rank: int | None = None
        self._found: dict[str, Tag] = {}

    def see(self, found: FoundRank) -> None:
        """The first rank that has tags speaks for the dump, and its later starts overrule its earlier ones."""
        if found.tags and self._rank in (None, found.rank):
            self._rank, began = found.rank, found.origin.began if found.origin else 0
            self._found = merged_tags(self._found, {key: Tag(False, began, text) for key, text in found.tags.items()})

    def notes(self) -> list[Announcement]:
        """Empty if the run has them all already, so that reading a dump again changes nothing."""
        held = self._holdings.tags
        stamp = max([self._holdings.next_stamp(), *(tag.stamp + 1 for tag in held.values())])
        commanded = {key: tag.value for key, tag in held.items() if tag.by_command}
        given = {key: Tag(True, stamp, text) for key, text in self._given.items() if commanded.get(key) != text}
        self._given = {}  # a watcher must not undo what a later command says
        tags = merged_tags(held, self._found, given)
        if not given and values_of(tags) == values_of(held):
            return []
        self._holdings.tags = tags
        return [Announcement(self._holdings.next_stamp(), tags=merged_tags(self._found, given))]
