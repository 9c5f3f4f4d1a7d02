"""The notes that a `Dumper` leaves of the steps that it left out or removed, and the problems that they amount to."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from dumpline.blobs.source import Source
from dumpline.formats.failures import problem_of
from dumpline.formats.mindspore.launches import Visit
from dumpline.graph.facts import USE_RECORDER
from dumpline.model.codec import decode
from dumpline.model.spans import Spans, describe, to_spans, united, without
from dumpline.model.verdict import Problem

SKIPPED, REMOVED = "dumpline_skipped_steps.json", "dumpline_removed_steps.json"
"""They lie in `execution_order`. The job writes the first, a list of `Skip`, and its shipper the second, of spans."""
BETWEEN_STEPS = 2**31 - 1
"""The config never selects this iteration number."""

Shortage = Literal["disk", "max_bytes"]

_MAX_BYTES = 64 << 20
_WHY = {"disk": "the disk was nearly full", "max_bytes": "the dump had reached max_bytes"}


@dataclass(slots=True)
class Skip:
    """The steps that one start of the job did not dump, or not whole, for one reason. Times are in microseconds."""

    shortage: Shortage
    job_began: int
    noted: int
    steps: Spans


def read_skips(source: Source, folder: str) -> tuple[list[Skip], list[Problem]]:
    path = f"{folder}/{SKIPPED}"
    try:
        return decode(list[Skip], source.read(path, _MAX_BYTES)), []
    except (FileNotFoundError, NotADirectoryError):
        return [], []
    except OSError as error:
        return [], [problem_of(path, error)]
    except ValueError:
        return [], [Problem(path, "is damaged. It listed steps that were not dumped for lack of room")]


def read_removed(source: Source, folder: str) -> Spans:
    """Without it, the steps read as missing."""
    with contextlib.suppress(OSError, ValueError):
        return united(decode(Spans, source.read(f"{folder}/{REMOVED}", _MAX_BYTES)))
    return []


def skipped_problem(path: str, skip: Skip, visits: Iterable[Visit], is_running: bool) -> dict[Problem, int]:
    """It comes with its first step. There is none if a later start has dumped them all."""
    again = to_spans({visit.folder.number for visit in visits if visit.start > skip.noted})
    if not (steps := without(skip.steps, again)):
        return {}
    reason = f"lacks {_named(steps, is_running)}: the Dumper stopped dumping, since {_WHY[skip.shortage]}"
    return {Problem(path, reason): steps[0][0]}


def empty_problem(path: str, steps: Iterable[int], is_running: bool) -> Problem:
    named = _named(to_spans(steps), is_running)
    return Problem(path, f"has no tensors for {named}, which the job ran with no compiled code. {USE_RECORDER}")


def _named(steps: Spans, is_running: bool) -> str:
    """A watcher tells a problem only once it has stood for a while, so its words must not change with each step."""
    return f"step {steps[0][0]} and perhaps later ones" if is_running else describe("step", steps)
