"""The objects that one commit adds to a run's index, and the volumes that it opens and seals."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from dumpline.model.codec import digest
from dumpline.results import documents
from dumpline.results.manifest import CheckpointRef, Diagnosed, PageRef
from dumpline.results.snapshot import Snapshot
from dumpline.results.tallies import tally_of_all
from dumpline.results.volumes import Volume, read_volume

VOLUME_PAGES = 16
RECENT_PAGES = 8
"""An attempt's last pages go into no volume, since they may well change."""


class IndexWriter:
    def __init__(self, snapshot: Snapshot, diagnosed: Diagnosed) -> None:
        self._blobs, self._keys, self._frontier = snapshot.blobs, snapshot.keys, diagnosed.frontier
        self.written: list[str] = []
        self.uncovered: set[str] = set()
        """The keys that the opened volumes named."""
        self._checkpoints = dict(diagnosed.checkpoints)

    def write(self, kind: str, record: object) -> str:
        self.written.append(self._keys.new_index(kind))
        documents.write(self._blobs, self.written[-1], record)
        return self.written[-1]

    def write_table(self, kind: str, data: bytes) -> str:
        self.written.append(self._keys.new_index(kind, "parquet"))
        self._blobs.put(self.written[-1], data)
        return self.written[-1]

    def checkpoints(self, refs: Sequence[PageRef]) -> dict[str, CheckpointRef]:
        return {ref.place: self._checkpoints[ref.place] for ref in refs if ref.place in self._checkpoints}

    def is_frontier(self, ref: PageRef) -> bool:
        return bool(self._frontier and self._frontier[0] == ref.attempt and ref.first <= self._frontier[1] <= ref.last)

    def open(self, ref: PageRef) -> list[PageRef]:
        volume = read_volume(self._blobs, ref.key)
        self.uncovered |= volume.index_keys
        self._checkpoints |= volume.checkpoints
        return volume.pages

    def sealed(self, refs: Sequence[PageRef], kept_open: Collection[int]) -> list[PageRef]:
        """The same pages, with runs of the older ones in volumes. Work goes on from the steps in `kept_open`."""
        done, run, open_until = list[PageRef](), list[PageRef](), 0
        for at, ref in enumerate(refs):
            if self.is_frontier(ref) or any(ref.first <= step <= ref.last for step in kept_open):
                open_until = at + VOLUME_PAGES
            if ref.tally.queued or ref.tally.patient_until or not open_until <= at < len(refs) - RECENT_PAGES:
                done += [*run, ref]
                run = []
                continue
            if run and run[-1].attempt != ref.attempt:
                done, run = done + run, []
            run.append(ref)
            # Low ones that are left between higher ones go in too, and the last few wait for others of their height.
            while len(last := run[-VOLUME_PAGES:]) == VOLUME_PAGES and last[-1].height == max(
                one.height for one in last
            ):
                run[-VOLUME_PAGES:] = [self._seal(last)]
        return done + run

    def _seal(self, refs: list[PageRef]) -> PageRef:
        checkpoints, last = self.checkpoints(refs), refs[-1]
        key, tally = self.write("volume", Volume(refs, checkpoints)), tally_of_all([ref.tally for ref in refs])
        count = sum(ref.count for ref in refs)
        sealed = PageRef(refs[0].first, key, last.checkpoint, tally, last.attempt, height=last.height + 1, count=count)
        chain = list(checkpoints.values())
        self._checkpoints.pop(sealed.place, None)
        if [link.page for link in chain] == [ref.key for ref in refs] and all(
            (link.before, link.rules) == (follows(earlier.inputs), earlier.rules) for earlier, link in pairwise(chain)
        ):
            self._checkpoints[sealed.place] = replace(chain[-1], page=key, before=chain[0].before)
        return sealed


def follows(inputs: str, regrouped: bool = False) -> str:
    """A checkpoint's `before`, from the `inputs` of the one before it."""
    return digest(inputs, regrouped)
