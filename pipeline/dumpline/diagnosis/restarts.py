"""What a run's restarts add to its verdict: the faults of abandoned steps, and which steps the answer covers."""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dumpline.diagnosis.ignoring import ignored_caveat, split_ignored
from dumpline.diagnosis.ranking import with_abandoned
from dumpline.model.kinds import STALLS
from dumpline.model.spans import Spans, describe, to_spans, united
from dumpline.model.verdict import Finding
from dumpline.results.ignoring import IgnoreEntry
from dumpline.results.manifest import AttemptRef, Conclusion, PageRef

MAX_ABANDONED_FAULTS = 20
MAX_NAMED = 5
"""The most attempts that one caveat names."""


def with_attempts(
    findings: list[Finding], pages: Sequence[PageRef], numbers: Mapping[str, int], last: int
) -> list[Finding]:
    """Each names the attempt that ran its step. `pages` are those that were diagnosed. A stall is the `last` one's."""
    firsts = [page.first for page in pages]

    def attempt_of(finding: Finding) -> int:
        if finding.kind in STALLS:
            return last
        return numbers[pages[max(0, bisect.bisect_right(firsts, finding.step) - 1)].attempt]

    return [in_attempt(finding, attempt_of(finding)) for finding in findings]


def in_attempt(finding: Finding, number: int) -> Finding:
    return replace(finding, evidence=finding.evidence | {"attempt": number})


def with_abandoned_faults(
    said: Conclusion, attempts: Sequence[AttemptRef], entries: Sequence[IgnoreEntry]
) -> Conclusion:
    """Adds the earlier attempts' faults that the history doesn't have, unless `entries` turn them off.

    One that came again is told once, for the last attempt that met it.
    """
    told, abandoned = {_cause(finding) for finding in said.findings + said.ignored_faults}, list[Finding]()
    afresh: set[str] = set()
    for ref in reversed(attempts):
        faults = [fault for fault in ref.faults if _cause(fault) not in told]
        told.update(map(_cause, faults))
        abandoned[:0] = [_abandoned(fault, ref, bool(afresh - {ref.attempt.id})) for fault in faults]
        afresh.update([ref.attempt.id] if ref.attempt.afresh else ())
    abandoned, ignored = split_ignored(abandoned, entries)
    findings = with_abandoned(said.findings, abandoned[-MAX_ABANDONED_FAULTS:])  # the latest matter most
    return replace(
        said, findings=findings, caveats=said.caveats + ignored_caveat(ignored, entries, "abandoned finding")
    )


def caveats_of(attempts: Sequence[AttemptRef]) -> list[str]:
    left = [(number, ref) for number, ref in enumerate(attempts) if ref.abandoned or ref.unread]
    caveats = []
    for number, ref in left[-MAX_NAMED:]:
        steps = describe("step", steps_of(ref.abandoned)) if ref.abandoned else "the last steps"
        what = f"Files of {steps} were changed after they were measured" if ref.attempt.edition else ""
        what = what or f"The job was started again, which abandoned {steps} of attempt {number}"
        text = f"{what}. To see what was measured before, give --attempt {number}."
        caveats.append(text + "".join(f" There, {each.path} {each.reason}" for each in ref.unread))
    if earlier := [number for number, _ in left[:-MAX_NAMED]]:
        caveats.insert(0, f"Steps of {describe('attempt', to_spans(earlier))} were abandoned too.")
    return caveats


def rotation_caveat(removed: Spans, pages: Sequence[PageRef]) -> list[str]:
    if not removed:
        return []
    kept = describe("step", steps_of(pages)) if any(page.tally.coverage for page in pages) else "no step"
    lost = f"The recorder removed {describe('step', removed)} to stay within max_bytes, before the run had read them"
    return [f"{lost} on every rank. The verdict is of what is kept: {kept}."]


def steps_of(pages: Sequence[PageRef]) -> Spans:
    return united(span for page in pages for _, spans in page.tally.coverage for span in spans)


def _cause(finding: Finding) -> tuple[object, ...]:
    return finding.kind, finding.rank, finding.step, finding.node, finding.evidence.get("watchpoint")


def _abandoned(fault: Finding, ref: AttemptRef, afresh: bool) -> Finding:
    fate = "before the job was begun afresh" if afresh else "in a step that a restart abandoned"
    fate = "before its files were changed" if ref.attempt.edition and not afresh else fate
    summary = f"In attempt {fault.evidence['attempt']}, {fate}: {fault.summary}"
    evidence = fault.evidence | {"abandoned": True}
    return replace(fault, severity="note" if afresh else "warning", summary=summary, evidence=evidence)
