"""The compact stage: build one planned tile."""

from dataclasses import replace

import pyarrow as pa

from dumpline.model.jobs import Job
from dumpline.results import inbox
from dumpline.results.layout import Keys
from dumpline.results.notes import Outcome
from dumpline.results.snapshot import Snapshot, consistently
from dumpline.results.tiling import Compacted, Lane, Tile
from dumpline.stages.context import Context
from dumpline.submit.jobs import compact_job


def compact(context: Context, job: Job) -> list[Job]:
    from dumpline.stages.tile_building import build_tile  # pyarrow's compute functions are slow to import

    def build(snapshot: Snapshot) -> Compacted | None:
        for lane, plan in _plans(snapshot, job):
            return Compacted(lane.kind, lane.block, replace(plan, built=build_tile(snapshot, lane, plan), failure=""))
        return None

    if compacted := consistently(context.store.blobs, Keys(job.run), build):
        inbox.post(context.store.blobs, Keys(job.run), Outcome(compacted=compacted))
    pa.default_memory_pool().release_unused()  # or the process would stay as large as this job made it
    return [Job(job.run, "commit")] * bool(compacted)


def failed(snapshot: Snapshot, job: Job, cause: str) -> Compacted | None:
    """Queries go on reading what the tile would have replaced."""
    for lane, plan in _plans(snapshot, job):
        return Compacted(lane.kind, lane.block, replace(plan, failure=cause))
    return None


def _plans(snapshot: Snapshot, job: Job) -> list[tuple[Lane, Tile]]:
    lanes = snapshot.manifest.lanes
    return [(lane, plan) for lane in lanes for plan in lane.planned if compact_job(job.run, lane, plan) == job]
