"""A segment in brief, as its page holds it."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.formats.failures import UNREADABLE
from dumpline.model.tensors import is_float
from dumpline.model.verdict import Problem
from dumpline.results.records import Summary
from dumpline.results.segments import layout_digest, non_finite_kinds

MAX_PROBLEMS = 1_000


def summary_of(table: pa.Table, problems: list[Problem], unmeasured: str | None = "") -> Summary:
    """`table` is in one chunk, and may be empty. `problems` are those met in reading it.

    `unmeasured` is the reader's word on why tensors lack statistics, or None if they need none.
    """
    summary = Summary()
    if table.num_rows:
        kinds = non_finite_kinds(table)
        problems = problems + ([] if unmeasured is None else _unknown(table, kinds == 0, unmeasured))
        summary = Summary(table.num_rows, layout_digest(table), int(np.count_nonzero(kinds)))
    listed, unlisted = problems[:MAX_PROBLEMS], len(problems[MAX_PROBLEMS:])
    return replace(summary, problems=listed, unlisted_problems=unlisted, retry=any(map(may_pass, problems)))


def may_pass(problem: Problem) -> bool:
    """Whether its cause lies outside the file, so that another try can succeed."""
    return problem.reason.startswith(UNREADABLE)


def still_unread(problems: list[Problem], measured: pa.Table) -> list[Problem]:
    """Without those that only say that a file whose rows the run has is out of reach."""
    paths = set(measured["path"].to_pylist())
    return [problem for problem in problems if not (may_pass(problem) and problem.path in paths)]


def _unknown(table: pa.Table, unflagged: NDArray[np.bool_], cause: str) -> list[Problem]:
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
    path = rows[0]["path"] or f"rank {table['rank'][0]}, step {table['step'][0]}"
    cause = cause or "Add max and min to statistic_category" * path.lower().endswith(".csv")
    return [Problem(path, f"{reason}. {cause}" if cause else reason)]
