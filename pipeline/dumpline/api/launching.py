"""The verdict on a job that `dumpline run` has run."""

import os

from dumpline.api.analysis import analyze
from dumpline.api.run import Run
from dumpline.api.stores import open_for_writing
from dumpline.model.verdict import Verdict
from dumpline.submit.naming import recorded_run


def verdict_of(path: str, run: str | None, store: str, broker: str | None) -> Verdict:
    """It reads what the job's shipper has not sent. With workers it doesn't, as other hosts may not have ended."""
    opened = open_for_writing(store)
    entry = recorded_run(opened, path, run)
    if entry and (broker or os.environ.get("DUMPLINE_BROKER")):
        return Run(opened, entry).verdict
    return analyze(path, run=entry.name if entry else run, store=store, broker=broker).verdict
