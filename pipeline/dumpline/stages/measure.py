"""The measure stage: the statistics of one part of a rank's step."""

import contextlib
from dataclasses import replace

import pyarrow as pa

from dumpline import kernel
from dumpline.diagnosis.rows import Rows
from dumpline.diagnosis.summaries import summarize_all
from dumpline.errors import BadFile, MissingObject
from dumpline.formats.failures import problem_of
from dumpline.formats.readers import step_reader
from dumpline.model.jobs import Job
from dumpline.model.tensors import Batch, Caveat, Chunks, Overflows, Record, Reported
from dumpline.model.totals import Totals
from dumpline.model.verdict import Problem
from dumpline.query.step_facts import StepFacts
from dumpline.results import inbox
from dumpline.results.layout import Keys
from dumpline.results.parquet import from_parquet
from dumpline.results.records import Measured, Outcome, Part
from dumpline.results.segments import SCHEMA, Row, batch_segment, build_segment, encode_segment
from dumpline.stages.context import Context
from dumpline.stages.row_matching import match_rows
from dumpline.stages.summaries import still_unread, summary_of


def measure(context: Context, job: Job) -> list[Job]:
    blobs, keys = context.store.blobs, Keys(job.run)
    artifact, source = context.artifact(job)
    facts = StepFacts(blobs, keys, artifact.format, artifact.graphs)
    flows = facts.graphs
    rows: list[Row] = []
    tables: list[pa.Table] = []
    problems: list[Problem] = []
    caveats: list[str] = []
    overflows: list[str] | None = None
    totals: Totals | None = None
    for item in step_reader(artifact)(artifact, source, flows):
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
            tables.append(batch_segment(job.rank, job.step, item.columns))
            rows = []
        elif isinstance(item, Overflows):
            overflows = [*(overflows or ()), *item.nodes]
        elif isinstance(item, Caveat):
            caveats.append(item.text)
        elif isinstance(item, Totals):
            totals = item
        elif isinstance(item, Problem):
            problems.append(item)

    tables += [build_segment(job.rank, job.step, rows)] if rows else []
    table, part = pa.concat_tables(tables or [SCHEMA.empty_table()]), Part(job.digest, job.stamp)
    key = keys.segment(job.step, job.rank, part)
    with contextlib.suppress(MissingObject):  # it is there only if this job has run before
        earlier = from_parquet(blobs.get(key), key).cast(SCHEMA)
        table, problems = _no_less(earlier, table), still_unread(problems, earlier)
    table = table.combine_chunks()
    if table.num_rows:
        blobs.put(key, encode_segment(table))
    summary = summary_of(table, problems)
    retry = summary.retry or len(flows) < len(artifact.graphs)
    rules = summarize_all(Rows(table, facts)) if table.num_rows else {}
    summary = replace(summary, caveats=caveats, retry=retry, overflows=overflows, rules=rules, totals=totals)
    part = replace(part, summary=summary)
    inbox.post(blobs, keys, Outcome(measured=Measured(job.step, job.rank, part), attempt=job.attempt))
    return [Job(job.run, "commit")]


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
