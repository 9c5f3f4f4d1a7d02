"""Volumes: immutable indexes of older pages, which keep the manifest small however long a run grows."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from dumpline.blobs.contract import Blobs
from dumpline.results import documents
from dumpline.results.manifest import CheckpointRef, Manifest, PageRef


@dataclass(frozen=True, slots=True)
class Volume:
    pages: list[PageRef]
    """Consecutive pages or lower volumes of one attempt, none of which waits for a job."""
    checkpoints: dict[str, CheckpointRef]
    """Theirs, as in the manifest."""

    @property
    def index_keys(self) -> set[str]:
        of_pages = (key for ref in self.pages for key in (ref.key, ref.checkpoint, ref.sheet))
        return {*of_pages, *(ref.key for ref in self.checkpoints.values())} - {""}


class Pages:
    """Consecutive pages by number. A volume is read only when one of its pages is asked for."""

    def __init__(self, blobs: Blobs, refs: Sequence[PageRef]) -> None:
        self._blobs, self.refs = blobs, refs
        self._starts = list(itertools.accumulate((ref.count for ref in refs), initial=0))
        self._firsts = [ref.first for ref in refs]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, number: int) -> PageRef:
        ref = self.refs[at := bisect.bisect_right(self._starts, number) - 1]
        return self._inside(ref)[number - self._starts[at]] if ref.height else ref

    def number_of(self, step: int) -> int:
        """That of the page which has the step, or would have it."""
        if not self.refs:
            return 0
        ref = self.refs[at := max(0, bisect.bisect_right(self._firsts, step) - 1)]
        return self._starts[at] + (self._inside(ref).number_of(step) if ref.height else 0)

    def numbers_of(self, first: int, last: int) -> range:
        """Those of the pages that have those steps, or would have them."""
        return range(self.number_of(first), self.number_of(last) + 1) if self.refs else range(0)

    def where(self, test: Callable[[PageRef], object] = bool) -> Iterator[tuple[int, PageRef]]:
        """In order, with their numbers. A volume must pass the test if any of its pages does."""
        for start, ref in zip(self._starts, self.refs, strict=False):
            if test(ref):
                inner = self._inside(ref).where(test) if ref.height else [(0, ref)]
                yield from ((start + number, page) for number, page in inner)

    def with_parts(self, first: int, last: int) -> Iterator[tuple[int, PageRef]]:
        """Those that may have more than light steps from `first` to `last`."""
        return self.where(lambda ref: ref.tally.parts and ref.first <= last and first <= ref.last)

    def _inside(self, ref: PageRef) -> "Pages":
        return Pages(self._blobs, read_volume(self._blobs, ref.key).pages)


@lru_cache(maxsize=32)
def read_volume(blobs: Blobs, key: str) -> Volume:
    return documents.read(blobs, key, Volume)


def opened(blobs: Blobs, manifest: Manifest) -> Manifest:
    """With the pages of every volume in its place."""
    checkpoints = dict(manifest.diagnosed.checkpoints)

    def pages_of(refs: Iterable[PageRef]) -> Iterator[PageRef]:
        for ref in refs:
            if ref.height:
                checkpoints.pop(ref.place, None)
                checkpoints.update((volume := read_volume(blobs, ref.key)).checkpoints)
                yield from pages_of(volume.pages)
            else:
                yield ref

    attempts = [replace(ref, abandoned=list(pages_of(ref.abandoned))) for ref in manifest.attempts]
    manifest = replace(manifest, pages=list(pages_of(manifest.pages)), attempts=attempts)
    return replace(manifest, diagnosed=replace(manifest.diagnosed, checkpoints=checkpoints))


def all_index_keys(blobs: Blobs, manifest: Manifest) -> set[str]:
    """The objects in `index/` that it names, itself or through volumes."""
    keys, waiting = manifest.index_keys, manifest.all_pages
    while waiting:
        if (ref := waiting.pop()).height:
            keys |= (volume := read_volume(blobs, ref.key)).index_keys
            waiting += volume.pages
    return keys
