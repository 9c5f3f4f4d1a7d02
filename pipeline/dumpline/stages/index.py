"""The index stage: parse one graph."""

import contextlib

from dumpline.errors import BadFile, StoreError
from dumpline.formats.failures import problem_of
from dumpline.formats.readers import read_graph
from dumpline.graph.model import Graph
from dumpline.model.jobs import Job
from dumpline.results import inbox
from dumpline.results.graphs import decode_graph, encode_graph
from dumpline.results.layout import Keys
from dumpline.results.notes import Outcome
from dumpline.results.records import Indexed
from dumpline.stages.context import Context


def index(context: Context, job: Job) -> list[Job]:
    blobs, keys = context.store.blobs, Keys(job.run)
    artifact, source = context.artifact_of(job)
    try:
        graph = _stored(context, job) or read_graph(artifact, source)
    except BadFile as error:
        graph = Graph("", problems=[str(error)])
    except OSError as error:
        reason = problem_of("", error).reason
        inbox.post(blobs, keys, Outcome(indexed=Indexed(job.digest, reasons=[reason], retry=True)))
        return [Job(job.run, "commit")]
    blobs.put(keys.graph(job.digest), encode_graph(graph))
    inbox.post(blobs, keys, Outcome(indexed=Indexed(job.digest, len(graph), graph.problems)))
    return [Job(job.run, "commit")]


def _stored(context: Context, job: Job) -> Graph | None:
    """What this job gave if it has run before. Since then, another job may have written over the file."""
    key = Keys(job.run).graph(job.digest)
    with contextlib.suppress(StoreError):
        return decode_graph(context.store.blobs.get(key), key)
    return None
