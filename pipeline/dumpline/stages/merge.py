"""The merge stage: hold a later version of a rank's step against the rows that the run has, and lose none of them."""

from dataclasses import replace

from dumpline.model.jobs import Job
from dumpline.model.verdict import Problem
from dumpline.query.objects import read_rows
from dumpline.results import inbox
from dumpline.results.descriptors import read_descriptor
from dumpline.results.layout import Keys
from dumpline.results.notes import Merged, Outcome
from dumpline.results.records import Part, RankStep, Summary
from dumpline.results.segments import encode_segment
from dumpline.results.snapshot import Snapshot, consistently
from dumpline.stages.context import Context
from dumpline.stages.row_matching import match_rows
from dumpline.stages.summaries import may_pass, still_unread, summary_of


def merge(context: Context, job: Job) -> list[Job]:
    def read(snapshot: Snapshot) -> Merged | None:
        entry = _waiting(snapshot, job)
        return _merged(snapshot, entry, entry.pending[0]) if entry else None

    if merged := consistently(context.store.blobs, Keys(job.run), read):
        inbox.post(context.store.blobs, Keys(job.run), Outcome(merged=merged, attempt=job.attempt))
    return [Job(job.run, "commit")]


def unmerged(snapshot: Snapshot, job: Job, cause: str) -> Merged | None:
    """The step keeps its rows. The next scan offers its files again."""
    if not (entry := _waiting(snapshot, job)):
        return None
    summary = Summary(problems=[Problem(entry.location, f"has changed, and was given up: {cause}")], retry=True)
    mark = replace(entry.pending[0].parts[-1], summary=summary, trimmed=True)
    return Merged(job.step, job.rank, job.stamp, [*entry.parts, mark])


def _waiting(snapshot: Snapshot, job: Job) -> RankStep | None:
    entries = snapshot.up_to(job.attempt).ranks_at(job.step)
    entry = next((each for each in entries if (each.rank, each.attempt) == (job.rank, job.attempt)), None)
    return entry if entry and entry.can_merge and entry.pending[0].stamp == job.stamp else None


def _merged(snapshot: Snapshot, old: RankStep, new: RankStep) -> Merged:
    before, now = (read_rows(snapshot.blobs, snapshot.keys, each).drop_columns("order") for each in (old, new))
    gone, changed, added = match_rows(before, now)
    if changed or not gone:
        return Merged(old.step, old.rank, new.stamp, new.parts, changed)

    # Neither has all of the other's rows: the old parts stay, and of the new only what adds to them.
    read = set(now["path"].to_pylist())
    parts = [_without_problems_of(part, read) for part in old.parts if _rows(part) or not part.trimmed]
    known, start = {problem for part in parts if part.summary for problem in part.summary.problems}, 0
    for part in new.parts:
        rows = slice(start, start := start + _rows(part))
        if part not in old.parts:
            table = now[rows].filter(added[rows]).combine_chunks()
            problems = [each for each in still_unread(_file_problems(snapshot, part), before) if each not in known]
            if table.num_rows or problems:
                parts.append(replace(part, summary=summary_of(table, problems), trimmed=True))
            if table.num_rows:
                snapshot.blobs.put(snapshot.keys.segment(old.step, old.rank, parts[-1]), encode_segment(table))
    return Merged(old.step, old.rank, new.stamp, parts)


def _rows(part: Part) -> int:
    return part.summary.rows if part.summary else 0


def _file_problems(snapshot: Snapshot, part: Part) -> list[Problem]:
    """Not those that say what the part lacks, which the old rows make up for."""
    if not part.summary or not part.summary.problems:
        return []
    descriptor = read_descriptor(snapshot.blobs, snapshot.keys, part)
    paths = set(descriptor.artifact.files.paths)
    return [problem for problem in part.summary.problems if part.summary.buried or problem.path in paths]


def _without_problems_of(part: Part, read: set[str]) -> Part:
    """A file that was out of reach has now been read."""
    assert part.summary
    problems = [problem for problem in part.summary.problems if not (may_pass(problem) and problem.path in read)]
    if problems == part.summary.problems:
        return part
    return replace(part, summary=replace(part.summary, problems=problems, retry=any(map(may_pass, problems))))
