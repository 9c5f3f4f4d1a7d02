"""Dropping a run's uploaded files, except those around its findings and those that a job may still read."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from dumpline.blobs.contract import Blobs
from dumpline.blobs.packs import pruned_key
from dumpline.errors import BadArgument, MissingObject
from dumpline.model.spans import to_numbers
from dumpline.query.parallel import in_parallel
from dumpline.results.descriptors import read_descriptor
from dumpline.results.latest import latest
from dumpline.results.layout import Keys
from dumpline.results.records import Catalog, Page, Part
from dumpline.results.revision import Revision
from dumpline.results.tallies import Quorum, quorum_of, tally_of

BATCH = 256


@dataclass(frozen=True, slots=True)
class Pruning:
    """What `prune` did, or would do. A step can be in both lists, for different ranks."""

    run: str
    pruned_steps: list[int]
    kept_steps: list[int]
    """Those that still have uploaded files."""
    freed_bytes: int


class _Upload(NamedTuple):
    step: int
    rank: int
    pack: str
    part: Part


def prune_run(blobs: Blobs, keys: Keys, name: str, keep: int, dry_run: bool) -> Pruning:
    if keep < 0:
        raise BadArgument("The number of steps to keep cannot be negative.")
    dropped, kept = latest(blobs, keys, partial(_divide, set(blobs.keys(keys.raw)), keep))

    def mark(upload: _Upload) -> int:
        try:
            pack = read_descriptor(blobs, keys, upload.part).pack
        except MissingObject:
            return 0  # superseded meanwhile
        if pack and not dry_run:
            blobs.put(pruned_key(pack.key), b"")
        return sum(pack.lengths) if pack else 0

    freed = 0
    for start in range(0, len(dropped), BATCH):
        batch = dropped[start : start + BATCH]
        freed += sum(in_parallel(mark, batch))  # first, so that a pack is never gone with no word of why
        if not dry_run:
            blobs.delete({each.pack for each in batch})
    return Pruning(name, sorted({each.step for each in dropped}), sorted({each.step for each in kept}), freed)


def _divide(packs: set[str], keep: int, revision: Revision) -> tuple[list[_Upload], list[_Upload]]:
    """The uploads to drop, and those to keep. A step's number counts alike in every attempt."""
    snapshot, catalog, last_attempt = revision.snapshot, revision.catalog, revision.attempts[-1:]
    quorums = {
        each.name: quorum_of(revision.roster(each.name), catalog, is_latest=each in last_attempt)
        for each in revision.attempts
    }
    uploads: list[_Upload] = []
    steps: defaultdict[int, set[int]] = defaultdict(set)
    undiagnosed = (spans for page in snapshot.manifest.undiagnosed_pages for _, spans in page.tally.coverage)
    pending = {step for spans in undiagnosed for step in to_numbers(spans)}
    ends: dict[int, list[int]] = {}
    for name, number in revision.pages():
        page = revision.page(name, number)
        pending.update(_pending(catalog, quorums[name], page, revision.stored_page(name, number)))
        for entry in (each for ranks in page.steps.values() for each in ranks.values()):
            if entry.rows:
                steps[entry.rank].add(entry.step)
                if name == last_attempt[0].name:
                    ends.setdefault(entry.rank, []).append(entry.step)
            for part in entry.parts:
                if (pack := snapshot.keys.pack_of(entry.step, part)) in packs:
                    uploads.append(
                        _Upload(entry.step, entry.rank, pack, Part(part.digest, part.stamp, batch=part.batch))
                    )

    # A change watchpoint reads a step with the one before it, and the job's next step may bring a finding.
    findings, linked = {each.step for each in snapshot.manifest.findings}, "values" in catalog.groups.values()
    last = max(keep * any(not each.finished for each in quorums.values()), linked)
    near: set[tuple[int, int]] = set()
    for rank, numbers in steps.items():
        own, newest = sorted(numbers), sorted(ends.get(rank, ()), reverse=True)[:last]
        around = itertools.chain(_around(own, findings, keep), _around(own, pending, max(keep, 1)), newest)
        near.update((step, rank) for step in around)
    uploads = list(dict.fromkeys(uploads))  # two editions of a step can share a part
    wanted = {each.pack for each in uploads if each.step in pending or each.step in findings or each[:2] in near}
    return [each for each in uploads if each.pack not in wanted], [each for each in uploads if each.pack in wanted]


def _pending(catalog: Catalog, quorum: Quorum, page: Page, folded: Page) -> Iterator[int]:
    """The steps on which the last word has not been said."""
    yield from (step for step, _ in tally_of(page, quorum).to_close)
    raw = {group for group, reach in catalog.groups.items() if reach == "values"}
    for step, ranks in page.steps.items():
        checks, parts = page.checks.get(step, []), [part for each in ranks.values() for part in each.parts]
        needed = {(group, rank) for rank, each in ranks.items() if each.rows for group in raw}
        if (
            (ranks, checks, page.closed.get(step))
            != (folded.steps.get(step), folded.checks.get(step, []), folded.closed.get(step))
            or 0 < len(ranks) < quorum.awaited
            or any(each.pending for each in ranks.values())
            or any(not part.summary or part.summary.retry for part in parts)
            or any(each.is_open for each in checks)
            or not needed <= {each.place for each in checks}
        ):
            yield step


def _around(steps: list[int], anchors: set[int], reach: int) -> Iterator[int]:
    for anchor in anchors:
        yield from steps[max(0, bisect.bisect_left(steps, anchor) - reach) : bisect.bisect_right(steps, anchor) + reach]
