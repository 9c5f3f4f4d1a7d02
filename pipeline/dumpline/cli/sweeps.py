"""The verdicts of several dumps, as a table or a list."""

from dataclasses import asdict
from typing import TYPE_CHECKING, NamedTuple

from dumpline.cli.output import say, say_json, say_table
from dumpline.errors import DumplineError
from dumpline.model.phrases import counted

if TYPE_CHECKING:
    from dumpline.api.analysis import Analysis
    from dumpline.model.verdict import Verdict

MAX_SUMMARY = 100


class Outcome(NamedTuple):
    path: str
    verdict: "Verdict"
    error: str | None = None


def outcome_of(analysis: "Analysis") -> Outcome:
    """A dump that could not be analyzed gets an empty verdict, so that every item has the same fields."""
    from dumpline.model.verdict import Problem, Verdict  # pydantic is slow to import

    error = analysis.error
    try:
        if analysis.run:
            return Outcome(analysis.path, analysis.run.verdict)
    except DumplineError as failure:
        error = failure
    is_bug = not isinstance(error, DumplineError | OSError)
    text = f"{type(error).__name__}: {error}. This is a bug in Dumpline." if is_bug else str(error)
    problem = Problem(analysis.path, f"could not be analyzed: {text}")
    return Outcome(analysis.path, Verdict("", "incomplete", False, [], [], 0, [], [problem], []), text)


def say_outcomes(outcomes: list[Outcome], as_json: bool) -> None:
    for path, _, error in outcomes:
        if error:
            say(f"Error: {error}" if path in error else f"Error: {path}: {error}", err=True)
    if as_json:
        say_json(
            [
                asdict(verdict) | {"run": verdict.run or None, "path": path, "error": error}
                for path, verdict, error in outcomes
            ]
        )
        return
    say_table(("run", "status", "steps", "rank", "step", "first finding"), map(_cells, outcomes))
    statuses = ["failed" if outcome.error else outcome.verdict.status for outcome in outcomes]
    words = {"fault": "with a fault", "failed": "not analyzed", "incomplete": "incomplete", "healthy": "with no fault"}
    counts = [f"{statuses.count(status):,} {text}" for status, text in words.items() if status in statuses]
    say(f"\n{counted(len(outcomes), 'dump')}: {', '.join(counts)}. dumpline diagnose RUN gives a whole verdict.")


def _cells(outcome: Outcome) -> list[object]:
    verdict = outcome.verdict
    if outcome.error:
        return [outcome.path, "not analyzed", None, None, None, ""]
    first = next((finding for finding in verdict.findings if finding.severity != "note"), None)
    text = first.summary if first else next((f"{one.path} {one.reason}" for one in verdict.problems), "")
    text = text if len(text) <= MAX_SUMMARY else f"{text[: MAX_SUMMARY - 3]}..."
    return [verdict.run, verdict.status_text, len(verdict.steps), first and first.rank, first and first.step, text]
