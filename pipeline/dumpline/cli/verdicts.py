"""`analyze` and `diagnose`."""

import shlex
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

import dumpline
from dumpline.cli import statistics
from dumpline.cli.options import Attempt, Broker, Concurrency, Json, RunName, Store, Tags, Upload, Watchpoints
from dumpline.cli.output import say, say_gaps, say_json, say_table
from dumpline.cli.sweeps import outcome_of, say_outcomes
from dumpline.model.kinds import STALLS
from dumpline.model.phrases import counted, describe_spread
from dumpline.model.spans import describe, to_spans
from dumpline.model.tags import parse_tags

if TYPE_CHECKING:
    from dumpline.model.verdict import Finding, Verdict

EXIT_STATUS = {"healthy": 0, "fault": 1, "incomplete": 3}
COULD_NOT_RUN = 2
MAX_INPUTS = 8
_COLORS = {"healthy": "green", "fault": "red", "incomplete": "yellow", "warning": "yellow"}


class FailOn(StrEnum):
    FAULT = "fault"
    WARNING = "warning"


FailOnOption = Annotated[FailOn, typer.Option(help="The least severe finding that gives exit status 1.")]


def analyze(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH", help="A dump, a folder of dumps, one rank, one step, or saved graphs."),
    ],
    run: Annotated[str | None, typer.Option(metavar="NAME", help="The run's name. [default: the folder's]")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Begin the run anew, and drop all that it had.")] = False,
    tags: Tags = None,
    watchpoints: Watchpoints = None,
    config: Annotated[str | None, typer.Option(metavar="FILE", help="Read only what this dump config selects.")] = None,
    fail_on: FailOnOption = FailOn.FAULT,
    store: Store = None,
    broker: Broker = None,
    upload: Upload = None,
    concurrency: Concurrency = None,
    as_json: Json = False,
) -> None:
    """Read a dump and say where it first went wrong. Several dumps give several runs, and a table.

    Exits with 0 if there is no fault, 1 on a fault, 2 if it could not run, and 3 if the data is incomplete.
    """
    analyses = dumpline.analyze_all(
        paths,
        run=run,
        watchpoints=watchpoints,
        config=config,
        store=store,
        broker=broker,
        upload=upload,
        concurrency=concurrency,
        progress=True,
        replace=replace,
        tags=parse_tags(tags or ()),
    )
    if len(paths) == len(analyses) == 1:
        if error := analyses[0].error:
            raise error
        assert analyses[0].run
        answer(analyses[0].run.verdict, as_json, fail_on)
    outcomes = list(map(outcome_of, analyses))
    say_outcomes(outcomes, as_json)
    statuses = (COULD_NOT_RUN if outcome.error else _exit_status(outcome.verdict, fail_on) for outcome in outcomes)
    raise typer.Exit(min(statuses, key=lambda status: (not status, status)))


def diagnose(
    run: RunName,
    attempt: Attempt = None,
    fail_on: FailOnOption = FailOn.FAULT,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Print a stored run's verdict.

    Exits with 0 if there is no fault, 1 on a fault, 2 if it could not run, and 3 if the data is incomplete.
    """
    answer(dumpline.open_run(run, store=store).attempt(attempt).verdict, as_json, fail_on)


def answer(verdict: "Verdict", as_json: bool, fail_on: FailOn = FailOn.FAULT) -> None:
    if as_json:
        say_json(verdict)
    else:
        say_verdict(verdict)
    raise typer.Exit(_exit_status(verdict, fail_on))


def _exit_status(verdict: "Verdict", fail_on: FailOn) -> int:
    return EXIT_STATUS["fault" if fail_on is FailOn.WARNING and verdict.warnings else verdict.status]


def say_status(verdict: "Verdict", suffix: str = "") -> None:
    tone = "warning" if verdict.status == "healthy" and verdict.warnings else verdict.status
    say(f"{verdict.run}: {verdict.status_text}{suffix}", color=_COLORS[tone], bold=True)


def say_verdict(verdict: "Verdict") -> None:
    say_status(verdict)
    reach = [describe("rank", to_spans(verdict.ranks)), describe("step", to_spans(verdict.steps))]
    reach += [counted(len(verdict.attempts), "attempt")] if len(verdict.attempts) > 1 else []
    so_far = "" if verdict.finished else " so far; the run has not finished"
    say("; ".join([counted(verdict.tensors, "tensor"), *reach * bool(verdict.steps)]) + so_far)
    for finding in verdict.findings:
        say()
        _say_finding(finding, has_step=bool(finding.step or verdict.steps))
    say_gaps(verdict.problems, verdict.caveats)
    if verdict.unchecked:
        say(f"\n{verdict.unchecked_text}")
    for first in (first for first in verdict.findings[:1] if first.kind not in STALLS):
        if first.severity == "fault" or (first.severity == "warning" and first.evidence.get("abandoned")):
            say(f"\nNext: {_history_command(verdict, first)}")


def _history_command(verdict: "Verdict", finding: "Finding") -> str:
    names, number = [verdict.run, finding.node], finding.evidence["attempt"]
    left = verdict.attempts[number].abandoned_from
    flags = ["--attempt", str(number)] if left is not None and finding.step >= left else []
    return shlex.join(["dumpline", "history", *flags, *["--"] * any(each[:1] == "-" for each in names), *names])


def _say_finding(finding: "Finding", *, has_step: bool) -> None:
    step = f", step {finding.step}" if has_step else ""
    title = f"{finding.severity.capitalize()} at rank {finding.rank}{step}: {finding.summary}"
    say(title, color=_COLORS.get(finding.severity), bold=finding.severity != "note")
    evidence = finding.evidence
    turn = f", occurrence {evidence['occurrence']}" if evidence.get("occurrence") else ""
    facts = {"node": finding.node + turn, "source": finding.source}
    if finding.severity != "note":
        facts |= {"weight": evidence.get("weight"), "spread": describe_spread(evidence.get("spread"))}
        facts |= {"try": evidence.get("advice"), "rerun": evidence.get("to_settle")}
        if finding.kind in STALLS and evidence.get("certain") is False:
            facts["note"] = "This is the likeliest cause, but what was recorded leaves room for another"
    for name, fact in facts.items():
        if fact:
            say(f"  {name:<7} {fact}")
    if finding.severity != "note" and evidence.get("inputs"):
        tensors = [(f"input {each['slot']}", each) for each in evidence["inputs"][:MAX_INPUTS]]
        tensors.append((f"output {evidence['tensor']['slot']}", evidence["tensor"]))
        say()
        rows = (
            [name, *statistics.cells_of(each), "" if each is evidence["tensor"] else each["node"] or ""]
            for name, each in tensors
        )
        say_table(("tensor", *statistics.HEADER, "from"), rows, indent="  ")
