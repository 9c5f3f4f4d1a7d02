"""Comparing two runs."""

import math

from dumpline.api.run import Run, open_run
from dumpline.api.stores import Location
from dumpline.comparison.answer import Comparison
from dumpline.comparison.coverage import coverage_of
from dumpline.comparison.judging import Options
from dumpline.comparison.runs import compare_runs
from dumpline.errors import BadArgument
from dumpline.results.snapshot import Snapshot

__all__ = ["Comparison", "compare"]


def compare(
    run: str | Run,
    other: str | Run,
    *,
    store: Location | None = None,
    step: int | None = None,
    rank: int | None = None,
    tolerance: float | None = None,
    statistics: bool = False,
) -> Comparison:
    """The first operator at which two runs part, and how the error grows from there.

    `store` is where names are looked up; two Runs may lie in different stores. `tolerance` replaces the relative error
    that each tensor's type allows, and 0 asks for equal values. With `statistics`, no tensor file is read.
    Raises RunNotFound, and BadArgument if the runs share no rank and step.
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise BadArgument(f"The tolerance must be finite and not negative, but it is {tolerance}.")
    ours, theirs = (each if isinstance(each, Run) else open_run(each, store=store) for each in (run, other))

    def between(a: Snapshot, b: Snapshot) -> Comparison:
        if a.keys == b.keys:
            a, b = a.titled(), b.titled()
        return compare_runs(a, b, coverage_of(a, b, step, rank), Options(tolerance, statistics))

    return ours._read(lambda a: theirs._read(lambda b: between(a, b)))
