"""The close stage: compare one step across its ranks."""

from dumpline.model.jobs import Job
from dumpline.results import inbox
from dumpline.results.agreements import encode_agreement
from dumpline.results.layout import Keys
from dumpline.results.notes import Outcome
from dumpline.results.records import Closed
from dumpline.results.revision import closing_digest
from dumpline.results.snapshot import Snapshot, consistently
from dumpline.stages.agreement import compare_ranks
from dumpline.stages.context import Context


def close(context: Context, job: Job) -> list[Job]:
    blobs, keys = context.store.blobs, Keys(job.run)

    def compare(snapshot: Snapshot) -> list[Job]:
        snapshot = snapshot.up_to(job.attempt)
        page = snapshot.page_at(job.step)
        done = page.closed.get(job.step)
        if closing_digest(page.steps.get(job.step, {})) != job.digest:
            return []  # the step has changed since, and will be closed by another job
        if done and done.digest == job.digest and not done.failure:
            return []
        entries = snapshot.ranks_at(job.step)
        columns, pattern = compare_ranks(blobs, keys, entries)
        blobs.put(keys.agreement(job.step, job.digest), encode_agreement(columns, [each.rank for each in entries]))
        inbox.post(blobs, keys, Outcome(closed=Closed(job.step, job.digest, pattern), attempt=job.attempt))
        return [Job(job.run, "commit")]

    return consistently(blobs, keys, compare)
