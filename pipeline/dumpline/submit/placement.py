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
        self._entered: dict[tuple[str, int], int] = {}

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
        shared = [each.entry for each in sightings if each.entry and each.change != "rewritten"]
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
        return self._again(found.began, first_step)

    def restart(self, restart: Restart) -> None:
        """Another host may have seen it first."""
        self._holdings.refresh()
        *earlier, last = self._holdings.attempts
        if earlier and last.setting is None and not any(last in self._holdings.attempts_of(at) for at in restart.ranks):
            self._declared(replace(last, first_step=restart.first_step))
        else:
            self._again(restart.began, restart.first_step)

    def of_one_start(self, sightings: Iterable[Sighting], attempt: Attempt) -> Iterator[tuple[Sighting, Attempt]]:
        """Once the first steps of two starts are deleted, a scan may take the rest for one."""
        for sighting in sightings:
            held = sighting.entry and sighting.change != "rewritten" and self._holdings.attempt(sighting.entry.attempt)
            yield sighting, held or attempt

    def of_steps(self, rank: int, sightings: Iterable[Sighting]) -> Iterator[tuple[Sighting, Attempt]]:
        """A folder that was written again holds steps of several attempts. Each is to be sent before the next comes."""
        for sighting in sightings:
            yield sighting, self._owner(rank, sighting)

    def _owner(self, rank: int, sighting: Sighting) -> Attempt:
        *earlier, last = self._holdings.attempts
        holder = self._holdings.attempt(sighting.entry.attempt) if sighting.entry else None
        if holder and (sighting.is_known or holder is last):
            return holder
        if not earlier or (sighting.step >= last.first_step and self._is_in(last, rank, sighting)):
            return last
        own = [each for each in self._holdings.attempts_of(rank) if each is not last] or [last]
        return holder or next((each for each in reversed(own) if each.first_step <= sighting.step), own[0])

    def _is_in(self, attempt: Attempt, rank: int, sighting: Sighting) -> bool:
        """Whether its files were written since that attempt began. A rank's own times decide, where they can."""
        holdings, written = self._holdings, max(sighting.times)
        if own := holdings.steps(attempt.name, rank):
            if (attempt.name, rank) not in self._entered:
                self._entered[attempt.name, rank] = min(times_of(own[min(own)], holdings))
            return written >= self._entered[attempt.name, rank]
        earlier = [steps for each in holdings.attempts_of(rank) if (steps := holdings.steps(each.name, rank))]
        last_seen = max(times_of(earlier[-1][max(earlier[-1])], holdings)) if earlier else 0
        return written > last_seen and (sighting.entry is not None or 2 * written > last_seen + attempt.began)

    def _nearest(self, found: FoundRank, began: int, alike: list[Attempt], previous: Attempt | None) -> Attempt | None:
        """Of those that lack the rank, leaving some for its later starts. With no time, the last."""
        holdings = self._holdings
        later = holdings.attempts[holdings.attempts.index(previous) + 1 :] if previous else holdings.attempts
        own = holdings.attempts_of(found.rank)
        vacant = [each for each in alike if each in later and each not in own]
        vacant = vacant[: max(1, len(vacant) - found.later_starts)]
        return min(reversed(vacant), key=lambda each: abs(each.began - began) if began else 0, default=None)

    def _again(self, began: int, first_step: int) -> Attempt:
        attempts = self._holdings.attempts
        return self._declared(Attempt(f"again-{len(attempts)}", _after(began, attempts[-1]), first_step))

    def _declared(self, attempt: Attempt) -> Attempt:
        before = self._holdings.attempt(attempt.name)
        if (joined := (before or attempt).joined(attempt)) != before:
            self._holdings.add_attempts([joined])
            self._declare(joined)
        return joined


def _after(began: int, previous: Attempt | None) -> int:
    """A clock may have been set back, or be another host's."""
    return max(began, previous.began + 1) if previous else began
