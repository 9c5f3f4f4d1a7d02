"""The jobs that a run's records call for."""

from dumpline.blobs.contract import Blobs
from dumpline.formats.contract import FoundStep
from dumpline.model.codec import digest
from dumpline.model.jobs import Job
from dumpline.results.layout import Keys
from dumpline.results.records import Part, RankStep
from dumpline.results.revision import Revision, latest

MEASURE_VERSION = 1
"""Raise it when the same files would give other rows: they are then measured again when next offered."""


def pending_jobs(blobs: Blobs, keys: Keys) -> list[Job]:
    """The jobs that a run still needs, from the store alone: those with no result, and those worth another try."""

    def read(revision: Revision) -> list[Job]:
        catalog = revision.catalog
        hashes = sorted({file.hash for rank in catalog.ranks.values() for file in rank.graphs})
        unread = [each for each in hashes if each not in catalog.graphs or catalog.graphs[each].retry]
        graph_jobs = {each: Job(keys.run, "index", each) for each in unread}
        jobs = list(graph_jobs.values())
        for entry in revision.rank_steps():
            parts = [part for part in entry.parts if not part.summary or part.summary.retry]
            jobs += measure_jobs(keys.run, entry, parts, graph_jobs)
        for number in range(revision.page_count):
            failed = (each for each in revision.page(number).closed.values() if each.failure)
            jobs += [Job(keys.run, "close", each.digest, step=each.step) for each in failed]
        return [*jobs, Job(keys.run, "diagnose")]

    return latest(blobs, keys, read)


def digest_of(step: FoundStep) -> str:
    return digest(step.digest, MEASURE_VERSION)


def measure_jobs(run: str, entry: RankStep, parts: list[Part], graph_jobs: dict[str, Job]) -> list[Job]:
    after = tuple(graph_jobs[each].id for each in sorted(graph_jobs.keys() & entry.graphs.values()))
    return [Job(run, "measure", part.digest, part.stamp, entry.step, entry.rank, after) for part in parts]
