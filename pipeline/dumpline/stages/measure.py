"""The measure stage: the statistics of one part of a rank's step."""

import numpy as np
import pyarrow as pa

from dumpline import kernel
from dumpline.diagnosis.trends.vitals import vitals_of
from dumpline.errors import BadFile
from dumpline.formats.failures import UNREADABLE, problem_of
from dumpline.formats.readers import step_reader
from dumpline.model.codec import digest
from dumpline.model.jobs import Job
from dumpline.model.tensors import NEG_INF, Batch, Caveat, Chunks, Overflows, Record, Reported, is_float
from dumpline.model.verdict import Problem
from dumpline.query.objects import read_flows
from dumpline.results import inbox
from dumpline.results.layout import Keys
from dumpline.results.records import Measured, Outcome, Part, Summary
from dumpline.results.segments import Row, batch_segment, build_segment, encode_segment, kinds_of, layout_digest
from dumpline.stages.context import Context

MAX_PROBLEMS = 1_000


def measure(context: Context, job: Job) -> list[Job]:
    blobs, keys = context.store.blobs, Keys(job.run)
    artifact, source = context.artifact(job)
    flows = read_flows(blobs, keys, artifact.graphs)
    rows: list[Row] = []
    tables: list[pa.Table] = []
    problems: list[Problem] = []
    caveats: list[str] = []
    overflows: list[str] | None = None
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
        elif isinstance(item, Problem):
            problems.append(item)

    layout, pattern, non_finite, vitals = "", "", 0, None
    tables += [build_segment(job.rank, job.step, rows)] if rows else []
    if count := sum(each.num_rows for each in tables):
        table = pa.concat_tables(tables).combine_chunks()
        blobs.put(keys.segment(job.step, job.rank, job.digest, job.stamp), encode_segment(table))
        kinds, layout = kinds_of(table), layout_digest(table)
        if non_finite := int(np.count_nonzero(kinds)):
            pattern = digest(layout, kinds.tobytes())
        problems += _unknown(table, kinds == 0)
        vitals = vitals_of(table, layout, spoilt=bool(non_finite and kinds.max() > NEG_INF))
    retry = len(flows) < len(artifact.graphs) or any(each.reason.startswith(UNREADABLE) for each in problems)
    listed, unlisted = problems[:MAX_PROBLEMS], len(problems[MAX_PROBLEMS:])
    summary = Summary(
        count, layout, non_finite, pattern, listed, unlisted, caveats, retry, overflows=overflows, vitals=vitals
    )
    inbox.post(blobs, keys, Outcome(measured=Measured(job.step, job.rank, Part(job.digest, job.stamp, summary))))
    return [Job(job.run, "diagnose")]


def _measure_other(dtype: str, values: memoryview | Chunks | Reported) -> bytes | Reported:
    if isinstance(values, Reported):
        return values
    if isinstance(values, memoryview):
        return kernel.measure(dtype, values)
    accumulator = kernel.Accumulator(dtype, values.elements)
    for chunk in values.chunks:
        accumulator.update(chunk)
    return accumulator.finish()


def _unknown(table: pa.Table, unflagged: np.ndarray) -> list[Problem]:
    """A reported tensor with neither counts nor a max and min may hold anything."""
    silent = [table[name].is_null().to_numpy() for name in ("has_nan", "has_pos_inf", "has_neg_inf")]
    doubtful = np.logical_or.reduce(silent) & unflagged
    listed = table.select(["path", "node", "dtype", "count"]).filter(doubtful).to_pylist() if doubtful.any() else []
    rows = [row for row in listed if row["count"] and is_float(row["dtype"])]
    if not rows:
        return []
    reason = (
        f"gives neither NaN and Inf counts nor a max and min for {len(rows):,} float tensors, such as one of "
        f"{rows[0]['node']}"
    )
    advice = ". Add max and min to statistic_category" * rows[0]["path"].lower().endswith(".csv")
    return [Problem(rows[0]["path"], reason + advice)]
