"""The jobs that a run's records call for."""

from collections.abc import Iterable
from dataclasses import replace

from dumpline.blobs.contract import Blobs
from dumpline.formats.contract import FoundStep
from dumpline.model.codec import digest
from dumpline.model.jobs import Job
from dumpline.results.checks import Check, Reach
from dumpline.results.descriptors import Member
from dumpline.results.latest import latest
from dumpline.results.layout import Keys
from dumpline.results.manifest import PageRef
from dumpline.results.records import Catalog, Page, Part, RankStep
from dumpline.results.revision import Revision
from dumpline.results.snapshot import Snapshot, read_page
from dumpline.results.tiling import Lane, Tile
from dumpline.results.volumes import Pages

MEASURE_VERSION = 1
"""Raise it when the same files would give other rows: they are then measured again when next offered."""
MAX_STEP_JOBS = 256
"""Of the close or merge jobs that one job asks for."""
STEPS_PER_JOB: dict[Reach, int] = {"statistics": 32, "values": 1, "ranks": 1}
"""Of a link job. One job at a time follows a rank's history."""


def pending_jobs(blobs: Blobs, keys: Keys) -> list[Job]:
    """The jobs that a run still needs, from the store alone: those with no result, and those worth another try."""

    def read(revision: Revision) -> list[Job]:
        catalog = revision.catalog
        hashes = {each for attempt in revision.attempts for each in revision.roster(attempt.name).graph_hashes}
        unread = [each for each in sorted(hashes) if each not in catalog.graphs or catalog.graphs[each].retry]
        graph_jobs = {each: Job(keys.run, "index", each) for each in unread}
        jobs = list(graph_jobs.values())
        entries = filter(_has_work, revision.rank_steps(_may_have_work))
        for entry in sorted(entries, key=lambda each: (each.step, each.rank)):
            for version in entry.versions:
                jobs += measure_jobs(keys.run, version, list(filter(_may_do_better, version.parts)), graph_jobs)
        for name, number in revision.pages(_may_have_work):
            page = revision.page(name, number)
            failed = (each for each in page.closed.values() if each.failure)
            jobs += [Job(keys.run, "close", each.digest, step=each.step, attempt=name) for each in failed]
            jobs += link_jobs(keys.run, name, page, catalog, again=True)
        jobs += [
            compact_job(keys.run, lane, each) for lane in revision.snapshot.manifest.lanes for each in lane.planned
        ]
        has_merges = any(page.tally.to_merge for page in revision.snapshot.manifest.all_pages)
        return [*once_each(jobs), Job(keys.run, "diagnose" if has_merges else "commit")]

    return latest(blobs, keys, read)


def digest_of(step: FoundStep) -> str:
    return digest(step.digest, MEASURE_VERSION)


def measure_jobs(run: str, entry: RankStep, parts: list[Part], graph_jobs: dict[str, Job]) -> list[Job]:
    after = tuple(graph_jobs[each].id for each in sorted(graph_jobs.keys() & entry.graphs.values()))
    return [
        Job(run, "measure", after=after, attempt=entry.attempt, batch=part.batch)
        if part.batch and not part.summary
        else Job(run, "measure", part.digest, part.stamp, entry.step, entry.rank, after, entry.attempt, part.batch)
        for part in parts
    ]


def member_jobs(job: Job, members: list[Member]) -> list[Job]:
    """Those that would each measure one member of the job's batch."""
    return [replace(job, digest=each.digest, stamp=each.stamp, step=each.step, rank=each.rank) for each in members]


def once_each(jobs: Iterable[Job]) -> list[Job]:
    """A batch's job waits for all that any member's does. It stands where it was last asked for, after those."""
    found: dict[str, Job] = {}
    for job in jobs:
        earlier = found.pop(job.id, None) if job.is_batch or job.serial else None
        found[job.id] = replace(job, after=tuple(sorted({*earlier.after, *job.after}))) if earlier else job
    return list(found.values())


def merge_job(run: str, attempt: str, step: int, rank: int, stamp: int) -> Job:
    return Job(run, "merge", "", stamp, step, rank, attempt=attempt)


def compact_job(run: str, lane: Lane, plan: Tile) -> Job:
    return Job(run, "compact", lane.kind, plan.revision, plan.first, lane.block)


def link_jobs(run: str, attempt: str, page: Page, catalog: Catalog, *, again: bool = False) -> list[Job]:
    """A job's first step is the same however much of its work is ready, so that asking twice makes one job.

    `again` includes the checks that were given up.
    """
    groups, steps = catalog.groups, sorted(page.steps)
    jobs: dict[Job, None] = {}
    for at, step in enumerate(steps):
        for check in page.checks.get(step, ()):
            if check.group in groups and (check.is_open if again else check.result is None):
                size = STEPS_PER_JOB.get(groups[check.group])
                first = steps[at - at % size] if size else 0
                jobs[Job(run, "link", check.group, step=first, rank=check.rank, attempt=attempt)] = None
    return list(jobs)


def checks_of(snapshot: Snapshot, job: Job) -> list[Check]:
    """Those that a link job has yet to make."""
    if job.digest not in snapshot.catalog.groups:
        return []
    own, has_failed = (
        Pages(snapshot.blobs, snapshot.whole.own_pages.get(job.attempt, [])),
        snapshot.whole.unread_watchpoints,
    )
    if size := STEPS_PER_JOB.get(snapshot.catalog.groups[job.digest]):
        refs = [own[own.number_of(job.step)]] if own else []
    else:
        refs = [ref for _, ref in own.where(lambda ref: ref.tally.to_check or (has_failed and ref.tally.may_improve))]
    pages = [read_page(snapshot.blobs, ref.key) for ref in refs]
    steps = [(page, step) for page in pages for step in sorted(page.steps) if step >= job.step][:size]
    checks = (each for page, step in steps for each in page.checks.get(step, ()))
    return [each for each in checks if each.place == (job.digest, job.rank) and each.is_open]


def _may_have_work(ref: PageRef) -> bool:
    return bool(ref.tally.queued or ref.tally.may_improve)


def _has_work(entry: RankStep) -> bool:
    return any(_may_do_better(part) for version in entry.versions for part in version.parts)


def _may_do_better(part: Part) -> bool:
    return not part.trimmed and (not part.summary or part.summary.retry)
