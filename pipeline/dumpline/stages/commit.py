"""The commit stage: fold the inbox into the run's pages, and replace the manifest. It runs no rule."""

from dumpline.errors import MissingObject
from dumpline.model.codec import encode
from dumpline.model.jobs import Job
from dumpline.results import inbox
from dumpline.results.layout import Keys
from dumpline.results.manifest import Manifest
from dumpline.results.retrying import Tries
from dumpline.results.revision import Revision
from dumpline.results.snapshot import Snapshot, consistently, read_page
from dumpline.results.tallies import has_overdue_steps
from dumpline.results.volumes import all_index_keys
from dumpline.stages.context import Context
from dumpline.stages.diagnose import needs_diagnosis
from dumpline.stages.manifest_writer import ManifestWriter
from dumpline.stages.paging import can_plan
from dumpline.submit.jobs import MAX_STEP_JOBS, compact_job, link_jobs

MAX_OUTCOMES = 5_000
MAX_LIGHT_STEPS = 65_536
MAX_LINK_JOBS = 1_024


def commit(context: Context, job: Job) -> list[Job]:
    blobs, keys = context.store.blobs, Keys(job.run)
    tries = Tries(blobs, "replace a run's manifest")
    while (done := consistently(blobs, keys, _advance)) is None:
        tries.failed()  # another writer came first
    manifest, more = done
    context.publish(job.run, manifest)
    pages, jobs = manifest.all_pages, list[Job]()
    for page in pages:
        jobs += [Job(job.run, "close", digest, step=step, attempt=page.attempt) for step, digest in page.tally.to_close]
    del jobs[MAX_STEP_JOBS:]
    if any(page.tally.to_check for page in pages):
        jobs += consistently(blobs, keys, _links)
    jobs += [compact_job(job.run, lane, tile) for lane in manifest.lanes for tile in lane.planned if not tile.failure]
    if needs_diagnosis(manifest):
        jobs.append(Job(job.run, "diagnose"))
    return [*jobs, job] if more or _has_more_to_plan(manifest) else jobs


def _has_more_to_plan(manifest: Manifest) -> bool:
    return manifest.is_unplanned and can_plan(manifest)


def _named(now: Snapshot, ours: Manifest) -> set[str]:
    """The keys that the run may have taken from `ours`."""
    has_lost = now.manifest.revision == ours.revision and now.stored != encode(ours)
    return set() if has_lost else all_index_keys(now.blobs, now.manifest)


def _links(snapshot: Snapshot) -> list[Job]:
    jobs: list[Job] = []
    for ref in snapshot.manifest.all_pages:
        if ref.tally.to_check and len(jobs) < MAX_LINK_JOBS:
            jobs += link_jobs(snapshot.keys.run, ref.attempt, read_page(snapshot.blobs, ref.key), snapshot.catalog)
    return jobs


def _advance(snapshot: Snapshot) -> tuple[Manifest, bool] | None:
    """The new manifest, and whether notes are left."""
    blobs, keys, old = snapshot.blobs, snapshot.keys, snapshot.manifest
    notes = inbox.collect(blobs, keys, MAX_OUTCOMES, MAX_LIGHT_STEPS)
    if not notes.keys and not has_overdue_steps(old) and not _has_more_to_plan(old):
        return old, False
    writer = ManifestWriter(Revision(snapshot, notes))
    try:
        manifest = writer.manifest()
    except MissingObject:
        blobs.delete(writer.written)
        raise
    if not blobs.swap(keys.manifest, snapshot.stored, encode(manifest)):
        # A swap that was sent twice reports failure after it has succeeded, so only unnamed objects may go.
        blobs.delete(set(writer.written) - consistently(blobs, keys, lambda now: _named(now, manifest)))
        return None
    retired = [*old.retired, *manifest.retired]
    blobs.delete([*notes.keys, *(key for each in retired for key in (blobs.keys(each) if each[-1] == "/" else [each]))])
    return manifest, notes.more
