"""Right answers over the whole fault zoo, beside `msprobe overflow_check` on the same msprobe dumps."""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import dumpline
from benchmarks.measuring import Row, at_most, note
from tests.frameworks.zoo import golden, jobs, mindspore_answers
from tests.frameworks.zoo.cases import PROBED, Answer, all_cases, mistake

COLUMNS = ("MindSpore", "Recorder", "msprobe", "overflow_check")
Blamed = dict[str, list[tuple[int, str]] | None]


def run() -> Iterator[Row]:
    pairs = [(way, case) for case in all_cases().values() for way in case.ways]
    scores: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    false_faults, changed, reviewed = 0, 0, json.loads(golden.VERDICTS.read_text())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        jobs.dump(folder, pairs)
        mindspore_answers.dump(folder, list(mindspore_answers.ANSWERS))
        dumps = [
            (case.row, COLUMNS[1 + (way in PROBED)], case.folder(folder, way), case.answer_for(folder, way))
            for way, case in pairs
        ] + [
            (each.partition("-")[0], COLUMNS[0], folder / way / each, mindspore_answers.answer_for(each, way))
            for each in mindspore_answers.ANSWERS
            for way in mindspore_answers.WAYS
        ]
        blamed = _overflow_check(folder, [dump for _, column, dump, _ in dumps if column == "msprobe"])
        for row, column, dump, answer in dumps:
            with tempfile.TemporaryDirectory() as store:
                verdict = dumpline.analyze(dump, store=store, concurrency=1).verdict
            if wrong := mistake(answer, verdict):
                note(f"{dump.relative_to(folder)}: {wrong}")
            name = str(dump.relative_to(folder))
            changed += golden.of_verdict(name, verdict.to_dict()) != reviewed.get(name)
            scores[row][column].append(not wrong)
            false_faults += verdict.status == "fault" and answer.status != "fault"
            if column == "msprobe" and answer.kind in ("", "non_finite"):
                scores[row]["overflow_check"].append(_is_right(answer, dump, blamed))

    rows = sorted(scores, key=lambda row: ("FQI".index(row[0]), int(row[1:])))
    scores["All"] = {column: [each for row in rows for each in scores[row][column]] for column in COLUMNS}
    for row in [*rows, "All"]:
        cells = (f"{sum(each)} of {len(each)}" if (each := scores[row][column]) else "" for column in COLUMNS)
        note(" | ".join([row, *cells]))
    ours = [each for column in COLUMNS[:3] for each in scores["All"][column]]
    yield at_most(f"Wrong answers on {len(ours)} dumps", ours.count(False), 0)
    yield at_most("False faults", false_faults, 0)
    yield at_most("Verdicts that differ from the golden ones", changed, 0)


def _overflow_check(folder: Path, dumps: list[Path]) -> Blamed:
    file, job = folder / "steps.json", Path(__file__).with_name("overflow_check_job.py")
    file.write_text(json.dumps([str(step) for dump in dumps for step in dump.glob("step*")]))
    subprocess.run([sys.executable, "-P", job, file], check=True, capture_output=True)
    return json.loads(file.read_text())


def _is_right(answer: Answer, dump: Path, blamed: Blamed) -> bool:
    """It is told the step of a fault, and may name others beside the cause. Failing counts as noticing missing data."""
    steps = [blamed[str(step)] for step in dump.glob("step*")]
    if not answer.kind:
        return None in steps if answer.status == "incomplete" else all(each == [] for each in steps)
    steps = steps if answer.step is None else [blamed[str(dump / f"step{answer.step}")]]
    named = (each for step in steps for each in step or ())
    return any(answer.rank in (None, rank) and re.search(answer.node, name, re.IGNORECASE) for rank, name in named)
