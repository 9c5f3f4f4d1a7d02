"""Recording in the store that a job was given up, so that the verdict says so with no ledger at hand."""

import contextlib
from dataclasses import replace

from dumpline.errors import StoreError
from dumpline.model.jobs import Job
from dumpline.model.verdict import Problem
from dumpline.results import inbox
from dumpline.results.latest import latest
from dumpline.results.layout import Keys
from dumpline.results.notes import Measured, Outcome
from dumpline.results.records import Closed, Indexed, Part, Summary
from dumpline.results.revision import Revision
from dumpline.results.snapshot import Snapshot
from dumpline.stages.compact import failed
from dumpline.stages.context import Context
from dumpline.stages.link import given_up
from dumpline.stages.merge import unmerged


def is_obsolete(context: Context, job: Job) -> bool:
    """Whether the files that a job was to measure have since been replaced."""

    def is_named(revision: Revision) -> bool:
        entry = revision.entry(job.attempt, job.step, job.rank)
        parts = [part for version in entry.versions for part in version.parts] if entry else []
        return any((part.digest, part.stamp) == (job.digest, job.stamp) for part in parts)

    if job.is_batch:
        return not split(context, job)
    return job.stage == "measure" and not latest(context.store.blobs, Keys(job.run), is_named)


def split(context: Context, job: Job) -> list[Job]:
    """A job for each part of a batch that keeps failing, so that only the part at fault is given up."""

    def read(revision: Revision) -> list[Job]:
        versions = (
            version for entry in revision.rank_steps(lambda ref: ref.tally.waiting) for version in entry.versions
        )
        return [
            replace(job, digest=part.digest, stamp=part.stamp, step=version.step, rank=version.rank)
            for version in versions
            for part in version.parts
            if part.batch == job.batch and not part.summary
        ]

    return latest(context.store.blobs, Keys(job.run), read)


def bury(context: Context, job: Job, cause: str) -> list[Job]:
    """Raises RunNotFound, so as to leave nothing in a store that doesn't hold the run."""
    snapshot = Snapshot(context.store.blobs, Keys(job.run))
    reason = f"was given up: {cause}"
    if job.stage == "index":
        outcome = Outcome(indexed=Indexed(job.digest, reasons=[reason], retry=True))
    elif job.stage == "close":
        outcome = Outcome(closed=Closed(job.step, job.digest, failure=cause))
    elif job.stage == "link":
        outcome = Outcome(linked=given_up(snapshot, job, cause))
    elif job.stage == "merge":
        outcome = Outcome(merged=unmerged(snapshot, job, cause))
    elif job.stage == "compact":
        outcome = Outcome(compacted=failed(snapshot, job, cause))
    elif job.stage == "measure":
        path = f"rank {job.rank}, step {job.step}"
        with contextlib.suppress(StoreError):
            paths = context.artifact_of(job)[0].files.paths
            path = paths[0] if len(paths) == 1 else paths[0].rpartition("/")[0]
        summary = Summary(problems=[Problem(path, reason)], retry=True, buried=True)
        outcome = Outcome(measured=Measured(job.step, job.rank, Part(job.digest, job.stamp, summary, batch=job.batch)))
    else:
        return []  # the notes that it didn't fold in keep the run incomplete
    inbox.post(context.store.blobs, Keys(job.run), replace(outcome, attempt=job.attempt))
    return [Job(job.run, "commit")]
