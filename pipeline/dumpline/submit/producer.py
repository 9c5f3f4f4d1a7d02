"""Adding a dump to a run: only what is new, changed or unfinished becomes a job, and nothing ever leaves the run."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from dumpline.blobs.contract import Blobs
from dumpline.blobs.source import Source
from dumpline.errors import AnotherJob
from dumpline.formats.contract import FoundRank, FoundStep
from dumpline.model.jobs import Job
from dumpline.model.spans import NEVER, describe, to_numbers, to_spans
from dumpline.model.verdict import PARTLY_SENT
from dumpline.results.attempts import Attempt
from dumpline.results.layout import Keys
from dumpline.results.notes import Announcement
from dumpline.results.records import Rank, RankProblem, RankStep, RunEntry
from dumpline.submit.gate import QUIET_SECONDS
from dumpline.submit.holdings import Holdings
from dumpline.submit.light import WINDOW_ROWS, windows_of
from dumpline.submit.notices import Notices
from dumpline.submit.outbox import Enqueue, Outbox
from dumpline.submit.placement import Placement
from dumpline.submit.ranks import rank_of, with_status_of
from dumpline.submit.reach import Reach
from dumpline.submit.rewriting import find_restart, is_below, is_recompiled
from dumpline.submit.sending import Sender
from dumpline.submit.sightings import Sighting, renumbered, sight
from dumpline.submit.tagging import Tagging


@dataclass(frozen=True, slots=True)
class _Scan:
    expected: Collection[int]
    others: Collection[int]
    ended: bool


class Producer:
    """After `Unavailable`, offering the same things again carries on from where it stopped."""

    def __init__(
        self,
        blobs: Blobs,
        run: RunEntry,
        source: Source,
        path: str,
        enqueue: Enqueue,
        upload: bool,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        keys, self._run, self._source, self._path = Keys(run.id), run, source, path
        self._outbox = Outbox(blobs, keys, enqueue)
        self._outbox.jobs.append(Job(run.id, "commit"))  # an earlier producer may have stopped short of this
        self.holdings = Holdings(blobs, keys)
        self.sender = Sender(blobs, keys, source, self._outbox, self.holdings)
        self.sender.upload = upload
        self._placement = Placement(self.holdings, self._declare)
        self._settled: dict[tuple[int, str], tuple[str, bool]] = {}
        """By rank and digest, each step that needs nothing more: its attempt, and whether files of it have gone."""
        self._doubted: dict[tuple[int, str], float] = {}
        self._starts: list[tuple[FoundRank, str]] = []
        """Those of this scan that have light steps, each with its attempt."""
        self._reach = Reach(self.holdings, self.is_settled)
        self._notices, self._tagging = Notices(), Tagging(self.holdings, tags or {})
        self.watcher = ""
        """The id of the watcher that it serves, if any."""

    def add(
        self, ranks: Iterable[FoundRank], expected: Collection[int], others: Collection[int] = (), *, ended: bool
    ) -> None:
        """Leaves what other producers sent as it is. Raises AnotherJob.

        `expected` are the ranks that this dump shows the job to have, and `others` any more that it is known to have.
        `ended` says that the ranks which are present will write no more.
        """
        scan, holdings = _Scan(expected, others, ended), self.holdings
        holdings.is_fresh, self._starts = False, []
        unsure: list[tuple[FoundRank, list[Sighting]]] = []
        previous: dict[int, Attempt] = {}
        for found in ranks:
            if not holdings.knows(found.rank):  # the ranks below a host's first are other hosts'
                holdings.recall({found.rank, *(each for each in expected if each > found.rank)})
            self._tagging.see(found)
            before = previous.get(found.rank) and holdings.attempt(previous[found.rank].name)
            if found.lost_status and (held := holdings.rank_at(found.rank, found.location)):
                found, attempt = with_status_of(held, found), holdings.attempt(held.attempt)
                sightings = self._sightings(found, [attempt] if attempt else [])
            elif found.origin:
                attempt = self._placement.of_origin(found, found.origin, before)
                sightings = self._sightings(found, [attempt])
            elif before and not found.steps and not found.windows:
                continue  # only its steps can show which attempt it is
            else:
                found = renumbered(found, holdings)
                later = holdings.attempts[holdings.attempts.index(before) + 1 :] if before else holdings.attempts
                sightings = self._sightings(found, later)
                attempt = self._placement.of_start(found, sightings, before)
            if attempt:
                previous[found.rank] = attempt
                self._offer(found, self._placement.of_one_start(_consumed(sightings), attempt), attempt, scan)
            else:
                unsure.append((found, sightings))
        if unsure:
            self._offer_together(unsure, scan)
        self._outbox.notes += self._tagging.notes()
        self._send_all()

    def add_recent(self, ranks: Iterable[FoundRank]) -> bool:
        """For a scan that leaves out older steps. If more has come than new steps, it sends nothing and is False."""
        attempt = self.holdings.attempts[-1].name
        latest = [
            found if found.origin else renumbered(found, self.holdings) for found in ranks if not found.later_starts
        ]
        if not all(self._reach.has_only_grown(found, attempt) for found in latest):
            return False
        for found in latest:
            for step in self._reach.new_steps(found):
                self.sender.step(found.rank, Sighting(step), attempt)
                self._settled[found.rank, step.digest] = attempt, False
            self._reach.advance(found)
        self._starts = [(found, attempt) for found in latest]
        self._send_all()
        return True

    def is_settled(self, rank: int, step: FoundStep) -> bool:
        return (rank, step.digest) in self._settled

    def finish(self) -> None:
        """Declares that the job has ended, whichever ranks have come."""
        if not self.holdings.catalog.declared_finished:
            self._outbox.notes.append(Announcement(self.holdings.next_stamp(), finishes=True))
            self._outbox.send()

    def refuse_another_dump(self, ranks: list[FoundRank]) -> None:
        """Raises AnotherJob, as `add` would after it had sent the ranks before."""
        self.holdings.recall({found.rank for found in ranks})
        for found in ranks:
            for step in found.steps:
                self._refuse_another_dump(found, step, self.holdings.entries(found.rank, step.step))

    def _send_all(self) -> None:
        """The ranks' records go last, so that the run is not healthy if this producer dies."""
        for window in windows_of(self._starts, self.holdings, self.sender.sent):
            self._outbox.notes.append(window)
            if len(window.steps) == WINDOW_ROWS:
                self._outbox.send_notes()
        self.sender.flush()
        self._outbox.send()

    def _sightings(self, found: FoundRank, attempts: list[Attempt]) -> list[Sighting]:
        """`attempts` are those that it may belong to."""
        holdings, sightings, names = self.holdings, [], {attempt.name for attempt in attempts}
        for step in found.steps:
            if settled := self._settled.get((found.rank, step.digest)):
                entry = holdings.steps(settled[0], found.rank).get(step.step)
                sightings.append(Sighting(step, "less" if settled[1] else "same", entry))
                continue
            entries = holdings.entries(found.rank, step.step)
            self._refuse_another_dump(found, step, entries)
            holder = None if found.origin else holdings.holder_of(found.rank, step)
            if holder and holder in entries:
                sighting = sight(step, [holder], holdings, self._source)
                sighting.change, sighting.is_certain = sighting.change if sighting.is_known else "more", True
            else:
                sighting = sight(step, [each for each in entries if each.attempt in names], holdings, self._source)
            sightings.append(sighting)
        return sightings

    def _refuse_another_dump(self, found: FoundRank, step: FoundStep, entries: list[RankStep]) -> None:
        for entry in [] if found.shipped_by else entries:  # a job that ships its own steps has been told its run
            owner = self.holdings.roster(entry.attempt).ranks.get(found.rank)
            if found.origin and not (owner and owner.origin and owner.origin.id == found.origin.id):
                continue  # the job's earlier attempt may have had this rank on another host
            if entry.location != step.location and not is_below(entry.location, self._path):
                raise AnotherJob(
                    f"The run {self._run.name!r} has rank {found.rank}, step {step.step} from {entry.location}, "
                    f"so it cannot take {step.location}. Choose another name, or delete that run first."
                )

    def _offer_together(self, ranks: list[tuple[FoundRank, list[Sighting]]], scan: _Scan) -> None:
        """Whether a job was started again shows only in all of its ranks together."""
        attempt = None
        if restart := find_restart({found.rank: sightings for found, sightings in ranks}, self.holdings):
            self._placement.restart(restart)
        elif any(is_recompiled(found, self.holdings) for found, _ in ranks):
            attempt = self._placement.again(0, 0)
        for found, sightings in ranks:
            self._offer(found, self._placement.of_steps(found.rank, _consumed(sightings)), attempt, scan)

    def _offer(
        self, found: FoundRank, steps: Iterable[tuple[Sighting, Attempt]], attempt: Attempt | None, scan: _Scan
    ) -> None:
        """With no `attempt`, the rank's record goes to the last one in which it has a part."""
        for graph in found.graphs:
            self.sender.graph(graph)
        placed, partly_sent = dict.fromkeys(found.held_back, ("", False)), set()
        for sighting, owner in steps:
            key = found.rank, sighting.found.digest
            if key not in self._settled and not self._is_doubtful(key, sighting, owner, scan):
                if self._outbox.is_due():
                    self._announce_part(found, owner, scan)
                    partly_sent.add(owner.name)
                    self.sender.flush()
                    self._outbox.send()
                self.sender.step(found.rank, sighting, owner.name)
                self._settled[key] = owner.name, sighting.change == "less"
            placed[sighting.step] = self._settled.get(key, (owner.name, False))
        attempt = attempt or self.holdings.attempts_of(found.rank)[-1]
        for name in partly_sent - {attempt.name}:
            rank = self.holdings.roster(name).ranks[found.rank]
            self._announce(replace(rank, problems=[each for each in rank.problems if each.reason != PARTLY_SENT]))
        self._expect(found, attempt, scan)
        self._starts += [(replace(found, steps=[]), attempt.name)] if found.windows else []
        if self.watcher and not found.later_starts:
            self._reach.begin(found, attempt.name)
        ended = scan.ended or found.later_starts > 0
        watcher, rank = "" if ended else self.watcher, rank_of(found, attempt.name, placed, self.holdings, self._path)
        self._announce(replace(rank, finished=ended, watched=bool(watcher), watcher=watcher))
        if scan.ended and not found.rotated:
            self._mention_gone(self.holdings.steps(attempt.name, found.rank).values(), placed)

    def _mention_gone(self, held: Iterable[RankStep], found: Collection[int]) -> None:
        gone = (entry.step for entry in held if entry.step not in found and is_below(entry.location, self._path))
        if kept := to_spans(gone):
            text = f"The run keeps {describe('step', kept)}, though not found now. analyze --replace begins it anew"
            self._notices.say("kept", text)

    def _is_doubtful(self, key: tuple[int, str], sighting: Sighting, owner: Attempt, scan: _Scan) -> bool:
        """A running job that writes over its files has been started again, which a few more files will show."""
        if scan.ended or not self.watcher or sighting.change not in ("edited", "rewritten"):
            return False
        if sighting.change == "rewritten" and sighting.entry and sighting.entry.attempt != owner.name:
            return False
        return time.monotonic() - self._doubted.setdefault(key, time.monotonic()) < QUIET_SECONDS

    def _expect(self, found: FoundRank, attempt: Attempt, scan: _Scan) -> None:
        """A dump shows the ranks of all its attempts together, of which a restart may have dropped some."""
        ranks = {*scan.expected, *scan.others}
        if size := found.origin.ranks if found.origin else 0:
            ranks = set(range(size)) if scan.others else {each for each in ranks if each < size}
        elif found.later_starts or len(self.holdings.attempts) > 1:
            is_latest = not found.later_starts and attempt.name == self.holdings.attempts[-1].name
            ranks = {each for each in ranks if each < found.rank}.union(scan.others if is_latest else ())
        roster = self.holdings.roster(attempt.name)
        if not ranks <= (before := set(to_numbers(roster.expected))):
            roster.expected = to_spans(before | ranks)
            note = Announcement(self.holdings.next_stamp(), expected=to_spans(ranks), attempt=attempt)
            self._outbox.notes.append(note)

    def _declare(self, attempt: Attempt) -> None:
        self._outbox.notes.append(Announcement(self.holdings.next_stamp(), attempt=attempt))

    def _announce_part(self, found: FoundRank, attempt: Attempt, scan: _Scan) -> None:
        """So that the run is not healthy if this producer dies."""
        self._expect(found, attempt, scan)
        rank = self.holdings.roster(attempt.name).ranks.get(found.rank)
        rank = rank or rank_of(replace(found, problems=[]), attempt.name, {}, self.holdings, self._path)
        problems = [*dict.fromkeys([*rank.problems, RankProblem(self._path, PARTLY_SENT, NEVER)])]
        self._announce(replace(rank, problems=problems, finished=False))

    def _announce(self, rank: Rank) -> None:
        ranks = self.holdings.roster(rank.attempt).ranks
        if rank.rank not in ranks or replace(ranks[rank.rank], stamp=rank.stamp) != rank:
            ranks[rank.rank] = replace(rank, stamp=self.holdings.next_stamp())
            self._outbox.ranks.append(ranks[rank.rank])


def _consumed(sightings: list[Sighting]) -> Iterator[Sighting]:
    """Each is let go of once it has been sent, with the lists of its files."""
    sightings.reverse()
    while sightings:
        yield sightings.pop()
