"""How far a watcher has sent each rank, and whether a scan of the newest steps shows only that the rank has gone on."""

from collections.abc import Callable

from dumpline.formats.contract import FoundRank, FoundStep
from dumpline.model.spans import NEVER
from dumpline.model.verdict import NOT_CLOSED
from dumpline.results.records import Rank
from dumpline.submit.holdings import Holdings


class Reach:
    def __init__(self, holdings: Holdings, is_settled: Callable[[int, FoundStep], bool]) -> None:
        self._holdings, self._is_settled = holdings, is_settled
        self._attempts: dict[int, str] = {}
        self._last: dict[int, FoundStep] = {}
        """By rank, the step up to which all of its last start is settled."""

    def begin(self, found: FoundRank, attempt: str) -> None:
        """After a whole scan of the rank's last start has been sent."""
        self._attempts[found.rank] = attempt
        self._last.pop(found.rank, None)
        self.advance(found)

    def advance(self, found: FoundRank) -> None:
        last = self._last.get(found.rank)
        end = min((step for step in found.held_back if not last or step > last.step), default=NEVER)
        for step in self._later(found):
            if step.step > end or not self._is_settled(found.rank, step):
                return
            self._last[found.rank] = step

    def new_steps(self, found: FoundRank) -> list[FoundStep]:
        return [step for step in self._later(found) if not self._is_settled(found.rank, step)]

    def has_only_grown(self, found: FoundRank, attempt: str) -> bool:
        """True if its last settled step is as it was, and all after that are new to the run."""
        holdings, last = self._holdings, self._last.get(found.rank)
        record = holdings.roster(attempt).ranks.get(found.rank)
        if not record or self._attempts.get(found.rank) != attempt or not _fits(record, found):
            return False
        if last and (last.step, last.digest) not in {(step.step, step.digest) for step in found.steps}:
            return False
        held, numbers = holdings.steps(attempt, found.rank), (step.step for step in self.new_steps(found))
        return not any(step in held if found.origin else holdings.entries(found.rank, step) for step in numbers)

    def _later(self, found: FoundRank) -> list[FoundStep]:
        last = self._last.get(found.rank)
        return [step for step in found.steps if not last or step.step > last.step]


def _fits(record: Rank, found: FoundRank) -> bool:
    """True if the rank's record needs no change."""
    known, problems = {each.problem for each in record.problems}, set(found.problems)
    has_closed = any(problem.reason == NOT_CLOSED for problem in known - problems)
    has_graphs = {graph.hash for graph in found.graphs} <= {file.hash for file in record.graphs}
    is_same = found.origin in (None, record.origin) and found.halt == record.halt
    return is_same and problems <= known and has_graphs and not has_closed
