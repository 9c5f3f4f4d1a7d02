"""The link stage: check a group of watchpoints on measured steps, alone or against other steps and ranks."""

from dataclasses import replace

from dumpline.model.jobs import Job
from dumpline.results import inbox
from dumpline.results.checks import Checked, Linked
from dumpline.results.layout import Keys
from dumpline.results.notes import Outcome
from dumpline.results.snapshot import Snapshot, consistently
from dumpline.stages.context import Context
from dumpline.submit.jobs import checks_of


def link(context: Context, job: Job) -> list[Job]:
    from dumpline.stages.checker import Checker  # the conditions are slow to import, and most runs have none

    def check(snapshot: Snapshot) -> Linked | None:
        checks = checks_of(snapshot, job)
        return Checker(context, snapshot.up_to(job.attempt), job).run(checks) if checks else None

    if linked := consistently(context.store.blobs, Keys(job.run), check):
        inbox.post(context.store.blobs, Keys(job.run), Outcome(linked=linked, attempt=job.attempt))
    return [Job(job.run, "commit")]  # even so: this job may have been asked for again while it ran


def given_up(snapshot: Snapshot, job: Job, cause: str) -> Linked:
    return Linked([replace(each, result=Checked(failure=cause)) for each in checks_of(snapshot, job)])
