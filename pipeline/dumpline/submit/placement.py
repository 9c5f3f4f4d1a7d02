"""Which attempt a rank's steps belong to. Producers on many hosts come to the same answer without asking each other."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from dumpline.formats.contract import FoundRank
from dumpline.model.codec import digest
from dumpline.model.origins import Origin
from dumpline.results.attempts import Attempt
from dumpline.submit.holdings import Holdings
from dumpline.submit.rewriting import Restart
from dumpline.submit.sightings import Sighting, times_of


class Placement:
    """`declare` is given each attempt that is new, or of which something new is known."""

    def __init__(self, holdings: Holdings, declare: Callable[[Attempt], None]) -> None:
        self._holdings, self._declare = holdings, declare

    def of_origin(self, found: FoundRank, origin: Origin, previous: Attempt | None) -> Attempt:
        """`previous` is that of the start before it in the rank's folder."""
        holdings, own = self._holdings, self._holdings.attempts_of(found.rank)
        for attempt in own:
            rank = holdings.roster(attempt.name).ranks.get(found.rank)
            if rank and rank.origin and rank.origin.id == origin.id:
                return self._declared(replace(attempt, afresh=origin.afresh))
        holdings.refresh()
        previous = previous or next((each for each in reversed(own) if each.began <= origin.began), None)
        alike = [each for each in holdings.attempts if each.setting == origin.setting]
        joined = holdings.attempt(origin.token) if origin.token else self._nearest(found, origin.began, alike, previous)
        if joined:
            return self._declared(replace(joined, afresh=origin.afresh))
        name, began = origin.token or digest(repr(origin.setting), len(alike)), _after(origin.began, previous)
        return self._declared(Attempt(name, began, origin.first_step, origin.afresh, origin.setting))

    def of_start(self, found: FoundRank, sightings: list[Sighting], previous: Attempt | None) -> Attempt | None:
        """For a start that has left no record. None if it is the rank's last, and nothing but its files can tell."""
        holdings, own = self._holdings, self._holdings.attempts_of(found.rank)
        is_copy = found.later_starts and not any(each.differs for each in sightings)
        shared = [each.entry for each in sightings if each.entry and (is_copy or each.change != "rewritten")]
        if shared and (found.later_starts or previous):
            return holdings.attempt(shared[-1].attempt)
        if own and not previous and not found.later_starts:
            return None
        if own and own[-1] != previous and not any(each.entry for each in sightings):
            return own[-1]  # the steps that the run has of it have all been deleted
        if previous or own:
            holdings.refresh()
        previous, first_step = previous or (own[-1] if own else None), sightings[0].step if sightings else 0
        unrecorded = [each for each in holdings.attempts if each.setting is None]
        if joined := self._nearest(found, found.began, unrecorded, previous):
            return joined
        if not previous and not holdings.attempt(""):
            # It may be older than the attempts that have left a record.
            return self._declared(Attempt("", found.began if not holdings.attempts else 0, first_step))
        return self.again(found.began, first_step)

    def restart(self, restart: Restart) -> None:
        """Another host may have seen it first."""
        self._holdings.refresh()
        *earlier, last = self._holdings.attempts
        if earlier and last.setting is None and not any(last in self._holdings.attempts_of(at) for at in restart.ranks):
            self._declared(replace(last, first_step=restart.first_step))
        else:
            self.again(restart.began, restart.first_step)

    def again(self, began: int, first_step: int) -> Attempt:
        """A new attempt, after all others."""
        attempts = self._holdings.attempts
        return self._declared(Attempt(f"again-{len(attempts)}", _after(began, attempts[-1]), first_step))

    def of_one_start(self, sightings: Iterable[Sighting], attempt: Attempt) -> Iterator[tuple[Sighting, Attempt]]:
        """Once the first steps of two starts are deleted, a scan may take the rest for one."""
        for sighting in sightings:
            held = sighting.entry and sighting.change != "rewritten" and self._holdings.attempt(sighting.entry.attempt)
            yield sighting, held or attempt

    def of_steps(self, rank: int, sightings: Iterable[Sighting]) -> Iterator[tuple[Sighting, Attempt]]:
        """A folder that was written again holds steps of several attempts. Each is to be sent before the next comes."""
        step: int | None = None
        owner: Attempt | None = None
        for sighting in sightings:
            step, owner = sighting.step, self._owner(rank, sighting, step, owner)
            yield sighting, owner

    def _owner(self, rank: int, sighting: Sighting, step_before: int | None, owner_before: Attempt | None) -> Attempt:
        """In doubt it is the latest attempt, where a fault stays a fault. Files are copied in any order."""
        holdings = self._holdings
        *earlier, last = holdings.attempts
        holder = holdings.attempt(sighting.entry.attempt) if sighting.entry else None
        if holder and (sighting.is_known or sighting.is_certain or holder is last):
            return holder
        own = [each for each in holdings.attempts_of(rank) if each is not last]
        if not earlier or not own:
            return last
        if sighting.step >= last.first_step:
            written = max(sighting.times)
            if written >= last.began or (owner_before and owner_before.name == last.name):
                return last
            # A rank's first step of an attempt can be a little older than the files that showed the restart.
            steps = holdings.steps(own[-1].name, rank)
            last_seen = max(times_of(steps[max(steps)], holdings)) if steps else 0
            is_first = step_before is None or step_before < last.first_step
            if written > last_seen and (holder or (is_first and 2 * written > last_seen + last.began)):
                return last
        return holder or next((each for each in reversed(own) if each.first_step <= sighting.step), own[0])

    def _nearest(self, found: FoundRank, began: int, alike: list[Attempt], previous: Attempt | None) -> Attempt | None:
        """Of those that lack the rank, leaving some for its later starts. With no time, the last."""
        holdings = self._holdings
        later = holdings.attempts[holdings.attempts.index(previous) + 1 :] if previous else holdings.attempts
        own = holdings.attempts_of(found.rank)
        vacant = [each for each in alike if each in later and each not in own]
        vacant = vacant[: max(1, len(vacant) - found.later_starts)]
        return min(reversed(vacant), key=lambda each: abs(each.began - began) if began else 0, default=None)

    def _declared(self, attempt: Attempt) -> Attempt:
        before = self._holdings.attempt(attempt.name)
        if (joined := (before or attempt).joined(attempt)) != before:
            self._holdings.add_attempts([joined])
            self._declare(joined)
        return joined


def _after(began: int, previous: Attempt | None) -> int:
    """A clock may have been set back, or be another host's."""
    return max(began, previous.began + 1) if previous else began
