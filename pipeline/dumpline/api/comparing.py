"""Comparing two runs."""

import math
import os
from collections.abc import Mapping

from dumpline.api.run import Run, open_run
from dumpline.api.stores import Location
from dumpline.comparison.answer import Comparison
from dumpline.comparison.coverage import coverage_of
from dumpline.comparison.judging import Options
from dumpline.comparison.ports.name_map import load_map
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
    map: str | os.PathLike[str] | Mapping[str, str] | None = None,
) -> Comparison:
    """The first operator at which two runs part, and how the error grows from there.

    `store` is where names are looked up; two Runs may lie in different stores. `tolerance` replaces the relative error
    that each tensor's type allows, and 0 asks for equal values. With `statistics`, no tensor file is read.
    `map` is a dict or a YAML or JSON file, from the names of `run`'s modules and weights to `other`'s.
    Raises RunNotFound, and BadArgument if the runs share no rank and step, or if the map has a mistake.
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise BadArgument(f"The tolerance must be finite and not negative, but it is {tolerance}.")
    options = Options(tolerance, statistics, None if map is None else load_map(map))
    ours, theirs = (each if isinstance(each, Run) else open_run(each, store=store) for each in (run, other))

    def between(a: Snapshot, b: Snapshot) -> Comparison:
        if a.keys == b.keys:
            a, b = a.titled(), b.titled()
        return compare_runs(a, b, coverage_of(a, b, step, rank), options)

    return ours._read(lambda a: theirs._read(lambda b: between(a, b)))
