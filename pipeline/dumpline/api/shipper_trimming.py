"""Under a `Dumper`'s `max_bytes`, its shipper removes the oldest raw steps that the run has measured and diagnosed."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path

from dumpline.api.watch_link import Link
from dumpline.blobs.source import LocalSource
from dumpline.capture.earlier_starts import replace_file
from dumpline.capture.mindspore_usage import REST, Usage, free_bytes
from dumpline.errors import DumplineError
from dumpline.formats.mindspore.entries import MAPPING
from dumpline.formats.mindspore.metadata import ORDER
from dumpline.formats.mindspore.undumped import REMOVED, read_removed
from dumpline.model.codec import encode
from dumpline.model.spans import NEVER, holds, to_numbers, united
from dumpline.results.descriptors import read_descriptor
from dumpline.results.layout import Keys
from dumpline.results.records import RankStep
from dumpline.results.snapshot import Snapshot, read_roster

FILL = 0.95
"""It frees a little more than the next step needs, so that the job seldom has to count its folder or wait."""
STEPS_AROUND = 1
"""This many dumped steps stay on each side of a fault's."""

log = logging.getLogger("dumpline")


class Trimmer:
    """It removes a file only if the run has measured that very file, with the size and time that it now has."""

    def __init__(self, link: Link, rank_folder: str, rank: int, ranks: int, max_bytes: int, reserve: int) -> None:
        self._link, self._rank, self._ranks, self._max_bytes, self._reserve = link, rank, ranks, max_bytes, reserve
        self._usage, self._has_removed = Usage(rank_folder), False
        self._spent: set[str] = set()
        """The pages that have nothing left to remove."""
        self._removed: set[int] = set()
        """The stamps of the steps that have gone from a folder which another start's files keep."""
        self._stuck_at: int | None = None
        self._next_count = 0.0

    def trim(self) -> None:
        """Makes room for one more step. Whatever goes wrong, the files stay, and the next call tries again."""
        if (began := time.monotonic()) < self._next_count:
            return
        self._usage.count_all()
        self._next_count = began + REST * (time.monotonic() - began)
        if not self._is_short():
            return
        with contextlib.suppress(DumplineError, OSError):
            snapshot = Snapshot(self._link.store.blobs, Keys(self._link.run.id))
            if snapshot.manifest.revision == self._stuck_at:
                return
            for entry in self._removable(snapshot):
                self._remove(entry, snapshot)
                if not self._is_short():
                    return
            self._stuck_at = snapshot.manifest.revision

    def _is_short(self) -> bool:
        usage, free = self._usage, free_bytes(self._usage.rank_folder)
        is_disk_short = free is not None and free - usage.largest_step * self._ranks < self._reserve
        return is_disk_short or usage.used + usage.largest_step > self._max_bytes * FILL

    def _removable(self, snapshot: Snapshot) -> Iterator[RankStep]:
        """The earliest attempt's first, and each one's in order."""
        manifest = snapshot.manifest
        for number, ref in enumerate(manifest.attempts):
            kept = _around_faults(snapshot, number)
            view, is_latest = snapshot.of_attempt(number), number == len(manifest.attempts) - 1
            if not manifest.diagnosed.is_whole or not (is_latest or ref.conclusion):
                continue
            reached = _reached_by_all(view, ref.roster) if is_latest else NEVER
            for at, page_ref in view.pages.where(lambda page: page.tally.parts and page.key not in self._spent):
                page, is_spent = view.page(at), True
                for step, ranks in sorted(page.steps.items()):
                    entry = ranks.get(self._rank)
                    if not entry or entry.stamp in self._removed or not os.path.isdir(entry.location):
                        continue
                    is_spent = False
                    # A watchpoint may read a step's files, and the step before it, until its checks have run.
                    is_seen = not is_latest or holds(manifest.diagnosed.steps, step)
                    is_seen &= not (page_ref.tally.to_check or manifest.is_unplanned)
                    is_seen &= step <= reached and all(other.measured for other in ranks.values() if other.parts)
                    if is_seen and step not in kept and _is_measured(entry):
                        yield entry
                self._spent.update([page_ref.key] * is_spent)

    def _remove(self, entry: RankStep, snapshot: Snapshot) -> None:
        folders, own = {entry.location, *entry.folders}, self._usage.rank_folder
        if not all(folder.startswith(f"{own}/") for folder in folders):
            return
        descriptors = [read_descriptor(snapshot.blobs, snapshot.keys, part) for part in entry.parts]
        # The note comes first, so that no scan takes the step for lost.
        numbers = [int(name) for name in map(os.path.basename, folders) if name.isdecimal()]
        removed = united([*read_removed(LocalSource(), f"{own}/{ORDER}"), *zip(numbers, numbers, strict=True)])
        os.makedirs(f"{own}/{ORDER}", exist_ok=True)
        replace_file(Path(own, ORDER, REMOVED), encode(removed))
        if not self._has_removed:
            self._has_removed = True
            log.warning("%s is out of room. From now on, its oldest measured steps make room for new ones", own)
        for files in (descriptor.artifact.files for descriptor in descriptors):
            for path, size, stamp in zip(files.paths, files.sizes, files.times, strict=True):
                with contextlib.suppress(FileNotFoundError):
                    status = os.stat(path)
                    if os.path.dirname(path) in folders and (status.st_size, status.st_mtime_ns) == (size, stamp):
                        os.unlink(path)
                        self._usage.used -= size
        for folder in folders:
            with contextlib.suppress(OSError):  # it holds another start's files too
                if os.listdir(folder) == [MAPPING]:
                    os.unlink(f"{folder}/{MAPPING}")
                os.rmdir(folder)
        self._removed.update([entry.stamp] * os.path.isdir(entry.location))


def _is_measured(entry: RankStep) -> bool:
    has_problems = any(summary.problems or summary.retry or summary.buried for summary in entry.summaries)
    return entry.measured and not entry.pending and not has_problems


def _reached_by_all(view: Snapshot, roster: str) -> int:
    """A rank that lags may yet bring a fault in the steps after this one."""
    last = dict.fromkeys(read_roster(view.blobs, roster).all_ranks, -1)
    for ranks, steps in (pair for page in view.manifest.pages for pair in page.tally.coverage):
        last |= {rank: max(last.get(rank, -1), steps[-1][1]) for rank in to_numbers(ranks)}
    return min(last.values(), default=-1)


def _around_faults(snapshot: Snapshot, attempt: int) -> set[int]:
    """On every rank, since a fault can come from another. A config may select only every hundredth step."""
    manifest = snapshot.manifest
    findings = [*manifest.findings, *(fault for ref in manifest.attempts[attempt:] for fault in ref.faults)]
    faults = (finding for finding in findings if finding.severity == "fault")
    kept = {fault.step for fault in faults if fault.evidence.get("attempt", attempt) >= attempt}
    dumped = united(span for page in manifest.all_pages for _, steps in page.tally.coverage for span in steps)
    for _ in range(STEPS_AROUND):
        for step in list(kept):
            before = max((min(last, step - 1) for first, last in dumped if first < step), default=step)
            after = min((max(first, step + 1) for first, last in dumped if last > step), default=step)
            kept |= {before, after}
    return kept
