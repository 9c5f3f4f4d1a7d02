"""Sending the light steps that a run lacks, in windows that many ranks share."""

import heapq
import itertools
from collections.abc import Iterator

from dumpline.formats.contract import FoundRank
from dumpline.model.spans import Spans, to_spans, united, without
from dumpline.model.totals import Totals
from dumpline.results.notes import Window
from dumpline.submit.holdings import Holdings
from dumpline.submit.sending import Sent

WINDOW_ROWS = 16_384


def windows_of(starts: list[tuple[FoundRank, str]], holdings: Holdings, sent: Sent) -> Iterator[Window]:
    """Each start comes with its attempt's name. They go by step, so that a page of the run is written few times."""
    for attempt in dict.fromkeys(name for found, name in starts if found.windows):
        ranks = [found for found, name in starts if name == attempt]
        rows = heapq.merge(*(_lacking(found, attempt, holdings, sent) for found in ranks), key=lambda row: row[:2])
        blocks = {found.rank: found.blocks for found in ranks}
        while taken := list(itertools.islice(rows, WINDOW_ROWS)):
            steps: dict[int, list[int]] = {}
            for step, rank, _ in taken:
                steps.setdefault(rank, []).append(step)
            for rank, own in steps.items():
                _add(holdings.light, (attempt, rank), to_spans(own))
                _add(sent.light, (attempt, rank), to_spans(own))
            yield Window(attempt, {rank: blocks[rank] for rank in steps}, *map(list, zip(*taken, strict=True)))


def _lacking(found: FoundRank, attempt: str, holdings: Holdings, sent: Sent) -> Iterator[tuple[int, int, Totals]]:
    held = holdings.light.get((attempt, found.rank), [])
    _add(sent.light_seen, (attempt, found.rank), [span for window in found.windows for span in window.steps])
    for window in found.windows:
        if wanted := without(window.steps, held):
            yield from ((step, found.rank, totals) for step, totals in window.read(wanted))


def _add(steps: dict[tuple[str, int], Spans], place: tuple[str, int], more: Spans) -> None:
    steps[place] = united([*steps.get(place, ()), *more])
