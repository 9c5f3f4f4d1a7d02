"""The measure stage: the statistics of one part of a rank's step, or of a batch of small ones."""

import contextlib
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from dumpline import kernel
from dumpline.blobs.contract import Blobs
from dumpline.blobs.source import Source
from dumpline.diagnosis.rows import Rows
from dumpline.diagnosis.summaries import summarize_all
from dumpline.errors import BadFile, MissingObject
from dumpline.formats.failures import problem_of
from dumpline.formats.readers import step_reader
from dumpline.model.artifacts import Artifact
from dumpline.model.jobs import Job
from dumpline.model.tensors import Batch, Caveat, Chunks, Failures, Overflows, Record, Reported, Unmeasured
from dumpline.model.totals import Totals
from dumpline.model.verdict import Problem
from dumpline.query.step_facts import StepFacts
from dumpline.results import inbox
from dumpline.results.descriptors import read_batch
from dumpline.results.layout import Keys
from dumpline.results.notes import Measured, Outcome
from dumpline.results.parquet import from_parquet
from dumpline.results.records import Part, Summary
from dumpline.results.segments import SCHEMA, BatchSegment, Row, build_segment, encode_segment, segment_of_columns
from dumpline.stages.context import Context
from dumpline.stages.curve_points import point_of
from dumpline.stages.row_matching import match_rows
from dumpline.stages.summaries import still_unread, summary_of
from dumpline.submit.jobs import member_jobs


class _Reading(NamedTuple):
    table: pa.Table
    summary: Summary


def measure(context: Context, job: Job) -> list[Job]:
    if job.is_batch:
        return _measure_batch(context, job)
    blobs, keys, part = context.store.blobs, Keys(job.run), Part(job.digest, job.stamp, batch=job.batch)
    artifact, source = context.artifact(job.run, part)
    key = keys.segment(job.step, job.rank, part)
    earlier = _stored(blobs, key) or (job.batch and _stored(blobs, keys.batch_segment(job.batch)))
    earlier = BatchSegment(earlier).rows(job.step, job.rank) if earlier else None
    table, summary = _read(StepFacts(blobs, keys, artifact.format, artifact.graphs), job, artifact, source, earlier)
    if table.num_rows:
        blobs.put(key, encode_segment(table))
    measured = Measured(job.step, job.rank, replace(part, summary=summary))
    inbox.post(blobs, keys, Outcome(measured=measured, attempt=job.attempt))
    return [Job(job.run, "commit")]


def _measure_batch(context: Context, job: Job) -> list[Job]:
    blobs, keys = context.store.blobs, Keys(job.run)
    batch, key = read_batch(blobs, keys, job.batch), keys.batch_segment(job.batch)
    earlier = BatchSegment(stored) if (stored := _stored(blobs, key)) else None
    tables, results = [], []
    for step in dict.fromkeys(member.step for member in batch.members):
        members = batch.of_step(step)
        paths = [path for member in members for path in member.descriptor.artifact.files.paths]
        source = context.source(paths, batch.packs.get(step))
        for member, own in zip(members, member_jobs(job, members), strict=True):
            artifact = member.descriptor.artifact
            facts = StepFacts(blobs, keys, artifact.format, artifact.graphs)
            table, summary = _read(facts, own, artifact, source, earlier and earlier.rows(step, member.rank))
            tables.append(table)
            part = Part(member.digest, member.stamp, replace(summary, in_batch=True), batch=job.batch)
            results.append(Measured(step, member.rank, part))
    if table := pa.concat_tables(tables).combine_chunks():
        blobs.put(key, encode_segment(table))
    inbox.post(blobs, keys, Outcome(batch=results, attempt=job.attempt))
    return [Job(job.run, "commit")]


def _stored(blobs: Blobs, key: str) -> pa.Table | None:
    """A segment is there only if its job has run before."""
    with contextlib.suppress(MissingObject):
        return from_parquet(blobs.get(key), key).cast(SCHEMA)
    return None


def _read(facts: StepFacts, job: Job, artifact: Artifact, source: Source, earlier: pa.Table | None) -> _Reading:
    rows: list[Row] = []
    tables: list[pa.Table] = []
    problems: list[Problem] = []
    caveats: list[str] = []
    overflows: list[str] | None = None
    failed: list[str] = []
    unmeasured: str | None = ""
    totals: Totals | None = None
    for item in step_reader(artifact)(artifact, source, facts.graphs):
        if type(item) is Record:
            identity, path, (dtype, shape, values), details = item
            try:
                result = kernel.measure(dtype, values) if type(values) is memoryview else _measure_other(dtype, values)
            except (BadFile, OSError) as error:
                problems.append(problem_of(path, error))
            else:
                rows.append((identity, path, dtype, shape, result, details))
        elif isinstance(item, Batch):
            tables += [build_segment(job.rank, job.step, rows)] if rows else []
            tables.append(segment_of_columns(job.rank, job.step, item.columns))
            rows = []
        elif isinstance(item, Overflows):
            overflows = [*(overflows or ()), *item.nodes]
            unmeasured = None if item.in_place_of_values else unmeasured
        elif isinstance(item, Failures):
            failed += item.nodes
        elif isinstance(item, Unmeasured):
            unmeasured = item.cause
        elif isinstance(item, Caveat):
            caveats.append(item.text)
        elif isinstance(item, Totals):
            totals = item
        elif isinstance(item, Problem):
            problems.append(item)

    tables += [build_segment(job.rank, job.step, rows)] if rows else []
    table = pa.concat_tables(tables or [SCHEMA.empty_table()])
    if earlier:
        table, problems = _no_less(earlier, table), still_unread(problems, earlier)
    table = table.combine_chunks()
    summary = replace(summary_of(table, problems, unmeasured), failed=failed)
    retry = summary.retry or len(facts.graphs) < len(artifact.graphs)
    if table.num_rows:
        measured = Rows(table, facts)
        summary = replace(summary, rules=summarize_all(measured), point=point_of(measured, has_totals=bool(totals)))
    return _Reading(table, replace(summary, caveats=caveats, retry=retry, overflows=overflows, totals=totals))


def _no_less(earlier: pa.Table, table: pa.Table) -> pa.Table:
    """The files may have gone since, or have been written again by another attempt."""
    gone, changed, added = match_rows(earlier, table)
    return pa.concat_tables([earlier, table.filter(added)]) if gone or changed else table


def _measure_other(dtype: str, values: memoryview | Chunks | Reported) -> bytes | Reported:
    if isinstance(values, Reported):
        return values
    if isinstance(values, memoryview):
        return kernel.measure(dtype, values)
    accumulator = kernel.Accumulator(dtype, values.elements)
    for chunk in values.chunks:
        accumulator.update(chunk)
    return accumulator.finish()
